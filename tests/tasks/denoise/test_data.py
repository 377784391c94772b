import struct

import numpy as np
import pytest
import torch
from samples import folder, noisy, pieces

from ttc_tools import TtcError
from ttc_tools.ops.filters import gaussian_blur
from ttc_tools.tasks.denoise.training.degradations import LEVEL, parse_degradation
from ttc_tools.tasks.generate import datasets
from ttc_tools.tasks.stalling import stalled_after
from ttc_tools.tasks.survey import compare_folders
from ttc_tools.training import corpus as corpus_module
from ttc_tools.training.corpus import PatchSampling, load_corpus


def patches(images):
    return torch.from_numpy(np.stack(list(images))).movedim(-1, 1) / 127.5 - 1


def test_the_corpus_does_not_grow_with_the_folder(tmp_path):
    corpus = load_corpus(folder(tmp_path / "many", pieces(60, 40)), PatchSampling(32, 32, 24 * 32**2, 1e9), 0, print)
    assert (len(corpus.patches), len(corpus.held_out)) == (22, 2)


def test_large_folders_are_not_decoded_whole(tmp_path, monkeypatch):
    read, honest = [], corpus_module.read_picture
    monkeypatch.setattr(corpus_module, "read_picture", lambda file: read.append(file) or honest(file))
    corpus = load_corpus(
        folder(tmp_path / "many", pieces(60, 40)), PatchSampling(32, 32, 60 * 32**2, 20 * 40**2), 0, print
    )
    assert (len(read), len(corpus.patches) + len(corpus.held_out)) == (20, 60)


@pytest.mark.parametrize("spec", ["noise:25", "noise:5-50", "noise:camera", "noise:grain", "blur:2", "jpeg:30"])
def test_degradations_give_what_a_file_could_hold(spec):
    torch.manual_seed(0)
    spoiled, wanted = parse_degradation((spec,))(patches(pieces(4)))
    levels = (spoiled + 1) / LEVEL
    torch.testing.assert_close(levels, levels.round().clamp(0, 255), atol=1e-3, rtol=0)
    assert 0.005 < (spoiled - wanted).std() < 0.45


def test_the_survey_says_what_it_sees():
    clean, other = patches(pieces(30)), patches(pieces(30, seed=1))
    assert compare_folders(patches(noisy(piece, 10) for piece in pieces(30, seed=1)), clean)[0] == "denoise"
    assert compare_folders(other.flip(1), clean)[0] == "translate"
    assert "blurred" in compare_folders(gaussian_blur(other, 2), clean)[1]
    canvas = 0.3 * torch.randn_like(clean)
    assert "blurred" not in compare_folders(gaussian_blur(other, 0.7), canvas)[1]
    assert "hazy" in compare_folders(other * 0.5 + 0.35, clean)[1]


def test_a_stall_needs_both_measures():
    falling, noise = [0.2, 0.1, 0.05, 0.004, 0.003, 0.005, 0.002, 0.003], [0.2, 0.1, 0.04, 0.01, -0.01, 0, 0.01, -0.01]
    assert stalled_after(falling, noise) == 3
    assert stalled_after([0.2, *[0.03] * 7], noise) is None


@pytest.mark.parametrize(("name", "home"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")])
def test_idx_data_sets_load_through_torchvision(name, home, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "user_cache_path", lambda _: tmp_path)
    raw = tmp_path / "data" / home / "raw"
    raw.mkdir(parents=True)
    digits = np.random.default_rng(0).integers(0, 255, (5, 28, 28), np.uint8)
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 5, 28, 28) + digits.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 5) + bytes(5))
    corpus = datasets.load_examples(tmp_path.joinpath(name).relative_to(tmp_path), print)
    torch.testing.assert_close(corpus.patches[:, 0], torch.from_numpy(digits[:4]) / 127.5 - 1)


def test_cifar10_loads_through_torchvision(tmp_path, monkeypatch):
    import pickle

    monkeypatch.setattr(datasets, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(
        "torchvision.datasets.cifar.check_integrity", lambda *_: True
    )  # it knows the real files' hashes
    home = tmp_path / "data" / "cifar-10-batches-py"
    home.mkdir(parents=True)
    rows = np.random.default_rng(0).integers(0, 255, (2, 3072), np.uint8)
    for index in range(1, 6):
        (home / f"data_batch_{index}").write_bytes(pickle.dumps({"data": rows, "labels": [0, 0]}))
    (home / "batches.meta").write_bytes(pickle.dumps({"label_names": ["one"]}))
    corpus = datasets.load_examples(tmp_path.joinpath("cifar10").relative_to(tmp_path), print)
    torch.testing.assert_close(corpus.patches[1], torch.from_numpy(rows[1]).view(3, 32, 32) / 127.5 - 1)


def test_generation_refuses_mixed_sizes(tmp_path):
    with pytest.raises(TtcError, match="one size"):
        datasets.load_examples(folder(tmp_path / "f", [*pieces(2, 16), *pieces(2, 20)]), print)
