"""Averaging a plane with its neighbours in time or depth, wherever they show the same thing."""

import functools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import binomial_blur, wide_blur
from ttc_tools.ops.flow import estimate_flow, warp

_LEVELS = 3  # of the pyramid that differences are looked for in
_NEAR, _WIDE = 3.5, 1.4  # times the noise's energy: what chance gives in a small place, and over a wide one
_STRICT_NEAR, _STRICT_WIDE = 1.0, 1.5  # doubt for each time beyond that
_EVENT_RELIEF = 0.95  # An event is denoised for this share less of its variance, or a faint one would be flattened.


class Frames(NamedTuple):
    """Holds a plane, its first denoised version and its noise's variance, as NCHW in one unit."""

    noisy: Tensor
    pilot: Tensor  # each denoised alone
    variance: Tensor  # of the noise; one channel


def _reduce(x: Tensor) -> Tensor:
    return binomial_blur(F.avg_pool2d(x, 2, ceil_mode=True))


@functools.cache
def _white_shares() -> list[float]:
    """Return the share of white noise's variance that is left at each level of the pyramid."""
    x = torch.randn(1, 1, 512, 512, generator=torch.Generator().manual_seed(0))
    return [(x := _reduce(x))[..., 2:-2, 2:-2].square().mean().item() for _ in range(_LEVELS)]


def _coarseness(frames: Frames) -> Tensor:
    """Return how many times more of this noise than of white noise outlasts a small blur."""
    removed = frames.noisy - frames.pilot
    return (_reduce(removed).square().mean() / (removed.square().mean() * _white_shares()[0] + 1e-20)).clamp(min=1)


def _agreement(difference: Tensor, variance: Tensor, coarseness: Tensor) -> Tensor:
    """Return a weight from 1, where two planes differ by their noise alone, to 0, where they differ at any scale."""
    size = difference.shape[2:]
    excess = wide_blur(difference.square().mean(1, keepdim=True), 8) / wide_blur(variance, 8)
    doubt = _STRICT_WIDE * F.relu(excess - _WIDE)
    for level, share in enumerate(_white_shares(), 1):
        difference, variance = _reduce(difference), _reduce(variance)
        energy = difference.square().mean(1, keepdim=True) / (variance * share * coarseness)
        near, wide = binomial_blur(binomial_blur(energy)), wide_blur(energy.clamp(max=9), 4)
        here = _STRICT_NEAR * F.relu(near - _NEAR) + _STRICT_WIDE * F.relu(wide - _WIDE)
        doubt = doubt + F.interpolate(here, scale_factor=2**level, mode="bilinear")[..., : size[0], : size[1]]
    return 1 / (1 + doubt + doubt.square())


def _remove_slow_changes(difference: Tensor) -> Tensor:
    """Take the broad part out of a difference between planes, which is flicker or bleaching."""
    return difference - wide_blur(difference, 32)


def merge_neighbours(own: Frames, others: list[Frames]) -> tuple[Tensor, Tensor]:
    """Return a motion-compensated, weighted mean of planes, and the variance of the noise that is left in it.

    The mean keeps the total of `own`.
    """
    grey, coarseness = own.pilot.mean(1, keepdim=True), _coarseness(own)
    floor = 1e-3 * own.variance.mean() + 1e-12
    total, weights, variance = torch.zeros_like(own.noisy), torch.ones_like(own.variance), own.variance.clone()
    for other in others:
        both = own.variance + other.variance + floor
        # Motion that is sought in a still scene only aligns one plane's noise with the other's.
        disagreement = 1 - _agreement(_remove_slow_changes(other.noisy - own.noisy), both, coarseness)
        moving = (20 * wide_blur(disagreement, 16) - 0.5).clamp(0, 1)
        flow = moving * estimate_flow(grey, other.pilot.mean(1, keepdim=True), both.mean() / 2)
        difference, theirs = warp(other.noisy, flow, "bicubic") - own.noisy, warp(other.variance, flow, "bilinear")
        difference = _remove_slow_changes(difference)
        weight = _agreement(difference, own.variance + theirs + floor, coarseness)
        weight = weight * ((own.variance + floor) / (theirs + floor)).clamp(max=50)
        total, weights, variance = total + weight * difference, weights + weight, variance + weight.square() * theirs
    change = total / weights
    change = change - own.variance * (change.sum((2, 3), keepdim=True) / (own.variance.sum() + floor))
    # What shows in this plane alone, amid much that is shared, is an event: it is left noisier, and nearer its height.
    shared = (weights - 1) / len(others)
    event = (1.5 - 3 * shared).clamp(0, 1) * (5 * wide_blur(shared, 8) - 3).clamp(0, 1)
    return own.noisy + change, variance / weights.square() * (1 - _EVENT_RELIEF * event)
