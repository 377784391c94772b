"""That training helps, and that the built-in bundles' weights are what makes them work."""

from pathlib import Path

import numpy as np
import pytest
import torch
from samples import folder, noisy, photo, pieces, psnr
from scipy import ndimage

import ttc_tools
from ttc_tools.evaluation.paired import evaluate_pairs

CAT = photo("chelsea")[40:168, 120:280]


@pytest.mark.parametrize(("spec", "gain"), [("noise:any", 2), ("blur:2", 0.3), ("jpeg:10", 0.15)])
def test_training_on_a_degradation_helps(spec, gain, folders):
    settings = {"steps": 2, "iterations": 10, "refine_iterations": 120, "crop_size": 32, "device": "cpu"}
    model = ttc_tools.train(target=folders.clean, degrade=spec, from_bundle="scratch", **settings)
    unseen = folder(Path("unseen"), [CAT, CAT[::-1, ::-1]])
    before, after = evaluate_pairs(model, None, unseen, (spec.replace("any", "25"),), [2]).rows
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
    """Monet's canvases have no black, and are rough where a sky is smooth; the subject stays."""
    night, sky = (model.apply(np.full((96, 96, 3), colour, np.uint8)) for colour in (0, (90, 140, 220)))
    outlines = (ndimage.gaussian_filter(image.mean(2), 3).ravel() for image in (CAT, model.apply(CAT)))
    return night.mean() > 10 and 3 < sky.std((0, 1)).mean() < 25 and np.corrcoef(*outlines)[0, 1] > 0.85


def draws(model):
    digits = model.sample(32)[:, 0]
    return digits[:, :2].abs().mean() < 0.02 and 0.08 < (digits > 0.5).float().mean() < 0.2


@pytest.mark.parametrize(("name", "works"), [("denoise", denoises), ("monet", paints), ("mnist", draws)])
def test_a_built_in_bundle_works_and_would_not_with_shuffled_weights(name, works):
    model = ttc_tools.load(name, "cpu")
    assert works(model)
    torch.manual_seed(0)
    for parameter in model.stack.parameters():
        parameter.copy_(parameter.flatten()[torch.randperm(parameter.numel())].view_as(parameter))
    assert not works(model)
