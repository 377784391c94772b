"""The stage in which a style's critics are trained together."""

from pathlib import Path

import numpy as np
import pytest
import torch
from samples import Notes, StopAt, folder, photo, pieces
from scipy import ndimage

import ttc_tools
from ttc_tools import TtcError
from ttc_tools.ops.spectra import colour_basis
from ttc_tools.tasks.translate import discriminator, refining
from ttc_tools.tasks.translate.distance import grey_ssim
from ttc_tools.training import clock

BRIEF = {"task": "translate", "device": "cpu", "steps": 2, "iterations": 2, "batch_size": 2, "crop_size": 32}
QUICK = BRIEF | {"steps": 1, "batch_size": 4, "learning_rate": 0.03}


def hatched(image, seed):
    strokes = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(*image.shape[:2], 1)), (0.7, 4, 0))
    return (image + 25 * strokes / strokes.std()).clip(0, 255).astype(np.uint8)


@pytest.fixture
def paintings():
    return folder(Path("hatched"), (hatched(piece, seed) for seed, piece in enumerate(pieces(20, seed=3))))


def test_refinement_teaches_the_paintings_texture(folders, paintings, resnet):
    def texture(model):
        return model.apply(np.full((96, 96, 3), 128, np.uint8)).mean(2).std()

    smooth = folder(Path("smooth"), (ndimage.gaussian_filter(piece, (3, 3, 0)) for piece in pieces(20, seed=3)))
    rough, soft = (ttc_tools.train(folders.clean, each, refine_iterations=60, **QUICK) for each in (paintings, smooth))
    assert texture(rough) > 1.5 * texture(soft)
    assert rough.manifest.phases == ("transport", "refine")
    assert {name.split(".")[0] for name in rough._tensors} == {"critics", "palette"}


def test_a_faint_weave_stands_out_in_the_spectra_that_the_discriminator_sees():
    grain, at = 0.03 * torch.randn(1, 3, 96, 96, generator=torch.Generator().manual_seed(0)), torch.arange(96)
    woven = grain + 0.02 * torch.cos(2 * torch.pi * (at + at[:, None]) / 8)
    before, after = (discriminator._log_spectra(x, colour_basis(3)) for x in (grain, woven))
    rise = (after - before).mean((0, 2, 3))
    assert rise.max() > 3
    assert rise.abs().median() < 0.01


def test_the_photo_is_held_as_closely_as_the_constraint_says(folders, paintings, resnet, monkeypatch):
    def likeness(wanted):
        monkeypatch.setattr(refining, "_LIKENESS", wanted)
        model = ttc_tools.train(folders.clean, paintings, refine_iterations=60, **QUICK)
        cat = torch.from_numpy(photo("chelsea")[40:168, 120:280]).permute(2, 0, 1)[None] / 255
        return grey_ssim(2 * cat - 1, 2 * model.apply(cat) - 1)

    assert likeness(0.95) > likeness(0.1) + 0.1


def test_a_run_stopped_while_it_is_refined_ends_in_the_same_bundle(folders, paintings, resnet, monkeypatch):
    monkeypatch.setattr(clock, "CHECKPOINT_SECONDS", 0)

    def train(output, **options):
        return ttc_tools.train(folders.clean, paintings, output=output, refine_iterations=7, **BRIEF, **options)

    with pytest.raises(KeyboardInterrupt):
        train("broken", observer=StopAt("refining", 4))
    train("broken", resume=True)
    train("whole")
    assert Path("broken").read_bytes() == Path("whole").read_bytes()


def test_with_no_network_and_no_cached_resnet_training_says_so_first_and_goes_on(folders, paintings):
    model = ttc_tools.train(folders.clean, paintings, observer=(notes := Notes()), **BRIEF)
    assert "will not be refined" in notes[0]
    assert "timm/resnet18.a1_in1k" in notes[0]
    assert (model.manifest.phases, model.manifest.settings["refine_iterations"]) == (("transport",), 0)


def test_a_few_paintings_are_not_refined_against(folders, resnet):
    model = ttc_tools.train(folders.clean, folder(Path("few"), pieces(3)), observer=(notes := Notes()), **BRIEF)
    assert "at least 20 pictures" in notes[0]
    assert model.manifest.phases == ("transport",)


def test_a_run_that_is_only_refinement_is_refused_without_the_resnet(paintings):
    with pytest.raises(TtcError, match="cannot refine the style: cannot reach the Hub"):
        ttc_tools.train(target=paintings, from_bundle="monet", refine_iterations=3, device="cpu")


def test_a_starting_bundle_keeps_its_critics_and_gets_the_new_palette(resnet):
    blue = folder(Path("blue"), ((piece * [0.2, 0.5, 1]).astype(np.uint8) for piece in pieces(20)))
    model = ttc_tools.train(target=blue, from_bundle="monet", refine_iterations=1, batch_size=2, device="cpu")
    before = ttc_tools.load("monet", "cpu")._tensors
    for name in ("critics.0.filters0", "critics.5.weight2", "palette.table"):
        assert np.allclose(model._tensors[name], before[name], atol=0.01) == name.startswith("critics")


def test_a_grey_starting_bundle_is_refined(resnet):
    grey = folder(Path("grey"), (piece[..., 1] for piece in pieces(20)))
    ttc_tools.train(grey, grey, plain=True, output="start.safetensors", **BRIEF)
    model = ttc_tools.train(grey, grey, from_bundle="start.safetensors", refine_iterations=2, **BRIEF)
    assert (model.manifest.architecture.channels, model.manifest.settings["minibatches"]) == (1, 2)


@pytest.mark.parametrize("start", ["scratch", "monet"])
def test_refinement_can_be_left_out_of_any_style(start, paintings, resnet):
    settings = BRIEF | {"task": "auto", "from_bundle": start, "refine_iterations": 0}
    assert ttc_tools.train(target=paintings, **settings).manifest.settings["minibatches"] == 2 * 2


def test_plain_training_asks_for_no_resnet(folders, paintings):
    model = ttc_tools.train(folders.clean, paintings, plain=True, observer=(notes := Notes()), **BRIEF)
    assert not [note for note in notes if "refined" in note]
    assert model.manifest.phases == ("transport",)
