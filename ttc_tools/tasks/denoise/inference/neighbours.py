"""Averaging planes with their neighbours in time or depth, wherever they show the same thing.

All images here are NCHW, with sides that are multiples of 16, and with equal noise in their channels.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import binomial_blur, gaussian_blur, wide_blur
from ttc_tools.ops.flow import estimate_flow, warp, warp_sharply
from ttc_tools.ops.layout import downsample
from ttc_tools.ops.pixels import mean_channel, ramp

_WHITE_SHARES = (0.0976, 0.02, 0.0048)  # So much of white noise's variance is left at each level of the pyramid.
_MOST_COARSENESS = 3  # Demosaicking and codecs leave up to so many times that.
_NEAR, _WIDE = 3.5, 1.25  # times the noise's energy: what chance gives in a small place, and over a wide one
_STRICT_NEAR, _STRICT_WIDE = 1.0, 1.5  # doubt for each time beyond that
_MOVING = (1.03, 1.09)  # A flow is trusted as the ratio of the differences without and with it rises so.
_EVENT = (11, 20)  # A spot is the plane's own as its energy rises so over the noise's: from 3.3 to 4.5 deviations.
_OWN_BLUR = 2.5  # Whatever outlasts a Gaussian blur of so many pixels is the plane's own, however faint.
_MERGED = (0.5, 0.85)  # That is seen to as the share of the variance which merging took away rises so.


class Frames(NamedTuple):
    """Holds planes, with what is worked out once about each for all that it will help."""

    detail: Tensor  # These lack their broadest changes of brightness, which may be flicker or bleaching.
    grey: Tensor  # This is a blurred copy at half size, in which motion is sought.
    variance: Tensor  # This is the noise's, in one channel at half size.


def prepare_frames(noisy: Tensor, variance: Tensor) -> Frames:
    """Return planes and the half-size variance of their noise, ready to be merged."""
    return Frames(noisy - wide_blur(noisy, 16), binomial_blur(mean_channel(downsample(noisy))), variance)


def measure_motion(earlier: Frames, later: Frames) -> Tensor:
    """Return the flow that warps each later plane onto the earlier one, as if both were an eighth of their size."""
    flow = estimate_flow(earlier.grey, later.grey, earlier.variance.mean((1, 2, 3)) / 4)
    return binomial_blur(F.avg_pool2d(flow, 4)) / 4


def chain_motion(total: Tensor, distances: Tensor) -> Tensor:
    """Return the flow from each plane to one so many later or earlier, given the `total` of the flows between them.

    Each of those should be read where the scene has got to by then. Reading their sum half way is nearly the same.
    """
    return warp(total, total * ((distances - 1) / (2 * distances))[:, None, None, None], "bilinear")


def _enlarge(x: Tensor, factor: int) -> Tensor:
    return x if factor == 1 else F.interpolate(x, scale_factor=factor, mode="bilinear")


def _energies(x: Tensor, variance: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the energy of each of three levels of a Gaussian pyramid, over its noise's: at a point, and widely.

    The noise is taken to be white, of this half-size variance, unless even the quietest places show that it is coarser.
    """
    for depth, share in enumerate(_WHITE_SHARES):
        x, variance = downsample(binomial_blur(x)), downsample(variance) if depth else variance
        energy = mean_channel(x.square()) / (share * variance)
        wide = wide_blur(energy.clamp(max=9 * _MOST_COARSENESS), 4)
        quiet = wide[..., ::4, ::4].flatten(1).quantile(0.15, 1)[:, None, None, None]
        coarseness = (1.1 * quiet).clamp(1, _MOST_COARSENESS)
        yield energy / coarseness, wide / coarseness


def _agreement(difference: Tensor, variance: Tensor) -> Tensor:
    """Return half-size weights: 1 where planes differ by their noise alone, and 0 where they differ at any scale."""
    doubt = _STRICT_WIDE * F.relu(wide_blur(mean_channel(downsample(difference.square())) / variance, 4) - _WIDE)
    for depth, (energy, wide) in enumerate(_energies(difference, variance)):
        near = binomial_blur(binomial_blur(energy))
        doubt = doubt + _enlarge(_STRICT_NEAR * F.relu(near - _NEAR) + _STRICT_WIDE * F.relu(wide - _WIDE), 2**depth)
    return 1 / (1 + doubt + doubt.square())


def _align(own: Frames, other: Frames, flow: Tensor) -> Tensor:
    """Return a neighbour's detail, warped wherever that brings it clearly nearer. Elsewhere a flow follows noise."""
    flow = _enlarge(4 * flow, 4)
    differences = (each - own.grey for each in (other.grey, warp(other.grey, flow, "bicubic")))
    still, moved = (wide_blur((each - wide_blur(each, 8)).square(), 16) for each in differences)
    moving = ramp(still / (moved + 1e-20), _MOVING)
    return warp_sharply(other.detail, _enlarge(2 * moving * flow, 2)) if moving.any() else other.detail


class Merge(NamedTuple):
    """Holds what comes of merging planes with their neighbours."""

    change: Tensor  # This makes each plane the mean.
    left: Tensor  # This share of the noise's variance should be left in the mean. It is at half size.
    trend: Tensor  # This is the later neighbours less the earlier ones, scaled to have as much noise as a plane.


def merge_neighbours(own: Frames, others: Sequence[tuple[Frames, Tensor]]) -> Merge:
    """Take each plane towards a motion-compensated, weighted mean.

    Each of `others` has a neighbour of every plane, in order, and the flow that warps it.
    """
    own_mean = own.variance.mean((1, 2, 3), keepdim=True)
    variance = own.variance + 1e-3 * own_mean + 1e-12
    sums, weights, squares = [torch.zeros_like(own.detail) for _ in range(2)], [0 * variance] * 2, 0 * variance
    for number, (other, flow) in enumerate(others):
        ratio = (other.variance.mean((1, 2, 3), keepdim=True) / own_mean).clamp(min=0.02)
        difference, side = _align(own, other, flow) - own.detail, 2 * number // len(others)
        weight = _agreement(difference, variance * (1 + ratio)) / ratio
        sums[side].addcmul_(difference, F.interpolate(weight, scale_factor=2))
        weights[side], squares = weights[side] + weight, squares + weight.square() * ratio
    total, spread = 1 + weights[0] + weights[1], (squares + (weights[1] - weights[0]).square() + 1e-3).sqrt()
    change = (sums[1] + sums[0]).div_(F.interpolate(total, scale_factor=2))
    trend = sums[1].sub_(sums[0]).div_(F.interpolate(spread, scale_factor=2))
    return Merge(change, (1 + squares) / total.square(), trend)


def spare_events(merge: Merge, variance: Tensor) -> Tensor:
    """Return the change towards the mean, but for spots of any size that stand out of its noise, or of the trend's.

    Those are events that show in the plane, or begin or end near it. `variance` is the planes' own, at half size.
    """
    levels = zip(*(_energies(each, variance + 1e-12) for each in (merge.change, merge.trend)), strict=True)
    fine, *coarser = (
        _enlarge(binomial_blur(F.max_pool2d(ramp(torch.maximum(own, trend), _EVENT), 3, 1, 1)), 2 << depth)
        for depth, ((own, _), (trend, _)) in enumerate(levels)
    )
    blurred = binomial_blur(merge.change)
    return (merge.change - blurred) * (1 - fine) + blurred * (1 - torch.stack([fine, *coarser]).amax(0))


def spare_broad_content(change: Tensor, left: Tensor) -> Tensor:
    """Return a change without its broad part, so that an event which is too faint to be found keeps most of its height.

    Where nearly all of the noise was `left` by merging, the plane was denoised alone, and the change stays whole.
    """
    merged = _enlarge(ramp(1 - left, _MERGED), 2)[..., : change.shape[2], : change.shape[3]]
    return change - merged * gaussian_blur(change, _OWN_BLUR)
