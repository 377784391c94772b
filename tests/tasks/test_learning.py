"""That training helps, and that the built-in bundles' weights are what makes them work."""

from pathlib import Path

import numpy as np
import pytest
import torch
from samples import folder, noisy, photo, pieces, psnr
from scipy import ndimage

import ttc_tools
from ttc_tools.bundles.names import built_in
from ttc_tools.evaluation.paired import evaluate_pairs

CAT = photo("chelsea")[40:168, 120:280]
STYLES = ("monet", "vangogh", "ukiyoe")


@pytest.mark.parametrize(("spec", "gain"), [("noise:15-35", 2), ("blur:2", 0.3), ("jpeg:10", 0.15)])
def test_training_on_a_degradation_helps(spec, gain, folders):
    settings = {"steps": 2, "iterations": 10, "refine_iterations": 120, "crop_size": 32, "device": "cpu"}
    model = ttc_tools.train(target=folders.clean, degrade=spec, from_bundle="scratch", **settings)
    unseen = folder(Path("unseen"), [CAT, CAT[::-1, ::-1]])
    before, after = evaluate_pairs(model, None, unseen, (spec,), [2]).rows
    assert after["psnr"] > before["psnr"] + gain


def test_a_translation_moves_towards_its_target(folders):
    def sepia(image):
        return (image.mean(2, keepdims=True) * [1, 0.8, 0.4]).astype(np.uint8)

    target = folder(Path("sepia"), map(sepia, pieces(seed=3)))
    model = ttc_tools.train(folders.clean, target, task="translate", steps=4, iterations=40, crop_size=32, device="cpu")

    def distance(image):
        """From the target's hue."""
        return np.abs(
            image / np.maximum(image.mean(2, keepdims=True), 20) * np.mean([1, 0.8, 0.4]) - [1, 0.8, 0.4]
        ).mean()

    unseen = list(pieces(3, seed=7))
    assert sum(distance(model.apply(image)) for image in unseen) < 0.85 * sum(map(distance, unseen))


def denoises(model):
    return psnr(model.apply(noisy(CAT)), CAT) > 29


def paints(model):
    """A smooth sky gets texture and stays blue; the subject stays."""
    sky = model.apply(np.full((96, 96, 3), (120, 160, 210), np.uint8))
    outlines = (ndimage.gaussian_filter(image.mean(2), 3).ravel() for image in (CAT, model.apply(CAT)))
    red, _, blue = sky.mean((0, 1))
    return 2 < sky.std((0, 1)).mean() < 30 and blue > red + 20 and np.corrcoef(*outlines)[0, 1] > 0.85


@pytest.mark.parametrize("name", STYLES)
def test_a_built_in_style_gives_flat_grounds_no_foreign_hue(name):
    model = ttc_tools.load(name, "cpu")
    white, grey, black, skin = (
        model.apply(np.full((96, 96, 3), colour, np.uint8)).mean((0, 1)) for colour in (255, 128, 0, (224, 172, 140))
    )
    assert all(min(red, blue) - green < 4 for red, green, blue in (white, grey, black))  # magenta
    assert (white.min() > 180, black.max() < 70, skin[0] > skin[1] > skin[2]) == (True, True, True)
    assert built_in()[name].stat().st_size < 4e6


def draws(model):
    digits = model.sample(32)[:, 0]
    return digits[:, :2].abs().mean() < 0.02 and 0.08 < (digits > 0.5).float().mean() < 0.2


@pytest.mark.parametrize(
    ("name", "works"), [("denoise", denoises), *((name, paints) for name in STYLES), ("mnist", draws)]
)
def test_a_built_in_bundle_works_and_would_not_with_shuffled_weights(name, works):
    model = ttc_tools.load(name, "cpu")
    assert works(model)
    torch.manual_seed(0)
    for parameter in model.stack.parameters():
        parameter.copy_(parameter.flatten()[torch.randperm(parameter.numel())].view_as(parameter))
    assert not works(model)
