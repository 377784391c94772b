"""One estimate of the noise for a whole picture, made from patches that are spread over it.

Every part of the picture is then mapped with that one estimate, so no part decides for itself whether it is clean.
These functions work on batches and do not branch on values, so training and the ONNX graph use them too.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.pixels import as_signed
from ttc_tools.tasks.denoise.estimator import MULTIPLE, MapEstimator, patch_mean
from ttc_tools.tasks.denoise.levels import Levels, masked_quantile, measure_levels
from ttc_tools.transport.tiling import round_up

_PATCH = 128  # This is the side of a patch, in training too.
_VOTING_PATCH = 256  # A patch that judges alone needs to see more, or it takes texture for noise.
_JUDGED_WHOLE = 640  # A picture with no longer side than this is one such patch.
FAINTEST = 0.25  # Noise below this share of the finest detail is not worth removing, and is mostly texture.
_MOST_SAMPLED = 2**21  # These pixels are enough for the estimate of any picture to be steady.
_NOISIER = 0.75  # Cameras smooth some parts of a photo, so the patch at this quantile of the noise speaks for it.
_BLIND, _AGREEING = 1.5, 0.2  # A patch whose log σ is so far below that patch's sees no noise, or sees the same.
_VOTING = 0.7  # An estimator of format version 2 has only this one bound, between those two.
_BARE = 3  # Noise of so many times a patch's finest detail is soft grain with nothing under it, which texture is not.
_BARE_WEIGHT = 100  # A few such patches outweigh all the others.
_GOLDEN_RATIO = 0.618034


class Profile(NamedTuple):
    """Holds what is known about the noise of each of N pictures as a whole."""

    levels: Levels
    summary: Tensor  # (N, 2, 128), for the estimator.
    log_sigma: Tensor  # (N, 1): the level of the noisier patches, in the picture's unit.
    share: Tensor  # (N, 1): their noise over their finest detail.

    @property
    def is_noisy(self) -> Tensor:
        """This is true, as (N, 1), for the pictures whose noise is worth removing."""
        return self.share > FAINTEST


def _is_one(count: int) -> int:
    """Return 1 if a positive count is 1, and else 0.

    A trace would fix the outcome of an `if`, and ONNX Runtime turns `x * (1 // count)` into `x // count`.
    """
    return 2 // (count + 1)


def _grid(length: int, most: int) -> Tensor:
    """Return the pixel indices of patches that cover an axis, as (patches, side). They are mirrored past its end."""
    padded = round_up(length, MULTIPLE)
    count = (padded + most - 1) // most
    side = most + (padded - most) * _is_one(count)  # A lone patch is the whole axis.
    starts = torch.arange(count) * ((padded - side) // MULTIPLE) // (count - 1 + _is_one(count)) * MULTIPLE
    places = (starts[:, None] + torch.arange(side)) % (2 * length)
    return places.minimum(2 * length - 1 - places)


def _patch_side(estimator: MapEstimator, height: int, width: int) -> int:
    """Return the longest side that a picture's patches may have."""
    if estimator.learned_pooling:
        return _PATCH
    # A few votes are easily swung by one texture, so a small picture is judged whole.
    squares = round_up(height, _JUDGED_WHOLE) * round_up(width, _JUDGED_WHOLE) // _JUDGED_WHOLE**2
    return _VOTING_PATCH + (_JUDGED_WHOLE - _VOTING_PATCH) * _is_one(squares)


def sample_patches(estimator: MapEstimator, pictures: Tensor) -> Tensor:
    """Cut (N, count, H, W, C) patches from NHWC pictures of any type, evenly from the parts that are not blank."""
    values, side = as_signed(pictures), _patch_side(estimator, *pictures.shape[1:3])
    rows, columns = (_grid(length, side).to(pictures.device) for length in pictures.shape[1:3])
    probes = values[:, rows[:, None, ::8, None], columns[None, :, None, ::8]].flatten(1, 2).flatten(2, 3)
    running = ((probes != probes[:, :, :1]).flatten(2).any(2) + 1e-4).cumsum(1)
    turns = torch.arange(running.shape[1], device=pictures.device)[: 12 + running.shape[1] // 8][
        : _MOST_SAMPLED // side**2
    ]
    # Even steps through the grid could come down in the same column every time.
    marks = (turns + (0.5 + turns * _GOLDEN_RATIO) % 1) / turns.shape[0] * running[:, -1:]
    chosen = (running[:, None, :-1] < marks[..., None]).sum(2)
    picture = torch.arange(values.shape[0], device=pictures.device)[:, None, None, None]
    down, across = rows[chosen // columns.shape[0]], columns[chosen % columns.shape[0]]
    patches = values[picture, down[..., None], across[:, :, None]]
    return patches if values is pictures else patches.view(pictures.dtype)


def _patch_level(patches: Tensor, maps: Tensor) -> Tensor:
    """Return the upper quartile of each patch's map, as (N, 1). Blank parts, such as a canvas, are left out."""
    highest, negated_lowest = (F.max_pool2d(each, 10, stride=8, padding=1) for each in (patches, -patches))
    varies = (highest > -negated_lowest).any(1)
    return masked_quantile(maps[..., 2::4, 2::4].flatten(1), varies.flatten(1), _NOISIER)


def _above_zero(x: Tensor) -> Tensor:
    """Rise from 0 to 1 as a logarithm passes zero, smoothly so that a small change to a picture changes little."""
    return (8 * x).sigmoid()


def weigh_patches(patches: Tensor, own_maps: Tensor, detail: Tensor) -> Tensor:
    """Return the say that each patch has about its picture's noise, as (N, count), given the map that it makes alone.

    A patch that is blown, smoothed or busy finds no noise by itself. That is no sign that the picture has none, so it
    has no say. The noisier patches have by far the most if they show bare grain. Texture hides noise, so a patch with
    more `detail` than is typical counts by the inverse of its variance.
    """
    log_sigma, live = _patch_level(patches, own_maps).reshape(detail.shape), detail > 0
    excess = log_sigma - masked_quantile(log_sigma, live, _NOISIER)
    is_bare = _above_zero(excess + _AGREEING) * _above_zero(log_sigma - (_BARE * detail.clamp(min=1e-9)).log())
    return live * (_above_zero(excess + _BLIND) + _BARE_WEIGHT * is_bare) / detail.clamp(min=1).square()


def profile_noise(estimator: MapEstimator, patches: Tensor) -> Profile:
    """Estimate the noise of pictures from their (N, count, C, H, W) patches. Flat patches have no say."""
    count, patches = patches.shape[1], patches.flatten(0, 1)
    levels, detail = measure_levels(patches, count)
    live, each = detail > 0, levels.repeat(count)
    brightness = each.brightness(x := each.normalise(patches))
    features = estimator.encode(x, brightness)
    maps, summaries = estimator.decode(features, brightness)
    if estimator.learned_pooling and (torch.jit.is_tracing() or count > 1):  # A lone patch has none to share with.
        maps, summaries = estimator.decode(features, brightness, weights=weigh_patches(x, maps, detail))
    log_sigma = _patch_level(x, maps).reshape(detail.shape)
    level = masked_quantile(log_sigma, live, _NOISIER)
    # Pooled summaries are all the same by now. Of lone ones, only those that see about the picture's level count.
    weights = live * _above_zero(log_sigma - level + _VOTING)
    summary = patch_mean(summaries.flatten(1), weights).reshape(-1, *summaries.shape[1:])
    return Profile(levels, summary, level, masked_quantile(log_sigma.exp() / detail.clamp(min=1e-9), live, _NOISIER))


def map_noise(estimator: MapEstimator, images: Tensor, levels: Levels, summary: Tensor) -> Tensor:
    """Return log σ at half size, in their pictures' unit, for NCHW pictures or parts of them."""
    brightness = levels.brightness(x := levels.normalise(images))
    return estimator.decode(estimator.encode(x, brightness), brightness, summary=summary)[0]
