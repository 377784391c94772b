import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from samples import Notes, folder, noisy, photo, pieces, psnr, same_weights

import ttc_tools
from ttc_tools import TtcError
from ttc_tools.tasks.denoise.training import checks
from ttc_tools.training import ttc

TINY = {"device": "cpu", "steps": 2, "iterations": 3, "batch_size": 2, "crop_size": 32}


def test_the_same_seed_and_counts_give_the_same_bundle(folders):
    before = torch.get_rng_state()
    first, second, other = (
        ttc_tools.train(folders.noisy, folders.clean, task="translate", seed=seed, **TINY) for seed in (1, 1, 2)
    )
    assert first.manifest == second.manifest
    assert not same_weights(first, other)
    assert torch.equal(before, torch.get_rng_state())
    assert folders.clean.parent.name not in repr(first.manifest)


def test_twelve_bit_grey_folders_train_and_keep_their_scale(tmp_path):
    chance = np.random.default_rng(0)

    def shot(image, noise):
        signal = image[..., 1] * 12.0 + 200
        return np.rint(signal + noise * np.sqrt(signal) * chance.normal(size=signal.shape)).clip(0).astype(np.uint16)

    for name, noise in (("noisy", 6), ("clean", 0)):
        (tmp_path / name).mkdir()
        for index, piece in enumerate(pieces(seed=noise)):
            tifffile.imwrite(tmp_path / name / f"{index}.tif", shot(piece, noise))
    model = ttc_tools.train(
        "noisy",
        "clean",
        from_bundle="scratch",
        device="cpu",
        steps=2,
        iterations=10,
        refine_iterations=120,
        crop_size=32,
    )
    assert model.manifest.phases == ("harvest", "transport", "refine")
    assert model.manifest.intensity[1] < 4500 / 65535
    truth, given = shot(photo("chelsea"), 0), shot(photo("chelsea"), 6)
    result = model.apply(given)
    assert result.dtype == np.uint16
    assert psnr(result, truth) > psnr(given, truth) + 4
    assert result.mean() == pytest.approx(given.mean(), rel=1e-3)


def test_a_denoiser_that_does_harm_is_not_saved(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "denoise_patches", lambda stack, patches: patches * 0.3)
    with pytest.raises(TtcError, match=r"no bundle was written.*worse"):
        ttc_tools.train(
            target=folders.clean,
            degrade="noise:10",
            from_bundle="scratch",
            output="b.safetensors",
            refine_iterations=1,
            **TINY,
        )
    assert not (tmp_path / "b.safetensors").exists()
    (rejected,) = tmp_path.glob("b.rejected-*.safetensors")
    assert ttc_tools.load(rejected, "cpu").steps == TINY["steps"]


def test_divergence_keeps_the_good_critics(folders, monkeypatch):
    honest, calls = ttc.objective, iter(range(100))
    monkeypatch.setattr(ttc, "objective", lambda *given: honest(*given) * (1 if next(calls) < 4 else torch.nan))
    with pytest.raises(TtcError, match="diverged at step 2/2; the 1 good critics are in"):
        ttc_tools.train(folders.noisy, folders.clean, task="translate", output="b.safetensors", **TINY)
    assert ttc_tools.load("b.safetensors", "cpu").steps == 1


def test_an_absurd_learning_rate_is_reported(folders):
    with pytest.raises(TtcError, match="diverged"):
        ttc_tools.train(folders.noisy, folders.clean, task="translate", learning_rate=1e4, **TINY)


def test_mixed_folders_train_and_name_what_they_skip(folders, tmp_path):
    mixed = folder(tmp_path / "mixed" / "deep", pieces(3, 90), ".JPG").parent
    Image.fromarray(photo()[..., 0]).save(mixed / "grey.bmp")
    Image.fromarray(photo()[:8, :8]).save(mixed / "tiny.png")
    (mixed / "broken.png").write_bytes(b"not a picture")
    notes = Notes()
    assert ttc_tools.train(mixed, folders.clean, task="translate", observer=notes, **TINY).steps == 2
    assert sum("broken.png" in note or "tiny.png" in note for note in notes) == 2


@pytest.mark.parametrize("size", [(4, 4), (8, 256), (17, 5), (64, 48)])
def test_images_of_any_shape_are_generated(size):
    np.savez("examples.npz", train=np.random.default_rng(0).integers(0, 255, (20, *size), np.uint8))
    assert ttc_tools.train(None, "examples.npz", task="generate", **TINY).sample(3).shape == (3, 1, *size)


@pytest.mark.parametrize("task", ["denoise", "translate", "generate"])
def test_each_paper_preset_trains_and_applies(task, folders):
    np.savez("digits.npz", train=np.random.default_rng(0).integers(0, 255, (20, 28, 28), np.uint8))
    sides = (None, "digits.npz") if task == "generate" else (folders.noisy, folders.clean)
    notes, extra = Notes(), {"start_from": "generator"} if task == "generate" else {}
    model = ttc_tools.train(*sides, task=task, preset="paper", observer=notes, **TINY, **extra)
    assert model.manifest.architecture.kind == "paper"
    assert model.manifest.phases == ("transport",)
    assert any("will take about" in note for note in notes)
    if task == "generate":
        assert model.sample(3).shape == (3, 1, 32, 32)
    else:
        assert model.apply(noisy(photo()[:20, :45])).shape == (20, 45, 3)
