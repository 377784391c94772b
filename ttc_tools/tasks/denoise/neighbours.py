"""Averaging a plane with its neighbours in time or depth, wherever they show the same thing."""

import functools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.tasks.denoise.estimator import softened

_COARSEST = 16  # pixels across the smallest level that motion is sought on
_STIFFNESS = 0.05  # of the noise's variance: gradients fainter than this move nothing
_LEVELS = 3  # of the pyramid that differences are looked for in
_NEAR, _WIDE = 3.5, 1.4  # times the noise's energy: what chance gives in a small place, and over a wide one
_STRICT_NEAR, _STRICT_WIDE = 1.0, 1.5  # doubt for each time beyond that
_EVENT_RELIEF = 0.95  # the share of its noise's variance that an event is not denoised for


class Frames(NamedTuple):
    """NCHW, in one unit."""

    noisy: Tensor
    pilot: Tensor  # each denoised alone
    variance: Tensor  # of the noise; one channel


def _smoothed(x: Tensor, scale: int) -> Tensor:
    """A wide blur, worked out at a small size."""
    small = softened(softened(F.avg_pool2d(x, scale, ceil_mode=True)))
    return F.interpolate(small, scale_factor=scale, mode="bilinear")[..., : x.shape[2], : x.shape[3]]


def warped(x: Tensor, flow: Tensor, mode: str) -> Tensor:
    """`x` read at each pixel plus its flow, which is (across, down) in pixels."""
    height, width = x.shape[2:]
    down, across = (torch.arange(side, device=x.device, dtype=x.dtype) for side in (height, width))
    grid = torch.stack([(2 * (flow[:, 0] + across) + 1) / width, (2 * (flow[:, 1] + down[:, None]) + 1) / height], -1)
    return F.grid_sample(x, grid - 1, mode, "border", align_corners=False)


def flow_between(own: Tensor, others: Tensor, variance: Tensor) -> Tensor:
    """Lucas and Kanade's, from coarse to fine, on grey images. `variance` is the noise's, for each image or all."""
    levels = [(own, others)]
    while len(levels) < 2 or min(levels[-1][0].shape[2:]) >= 2 * _COARSEST:
        here, there = (F.avg_pool2d(softened(x), 2, ceil_mode=True) for x in levels[-1])
        levels.append((here, there))
    flow = others.new_zeros(len(others), 2, 1, 1)
    for here, there in levels[:0:-1]:
        flow, window = 2 * F.interpolate(flow, here.shape[2:], mode="bilinear"), 8 if here is levels[1][0] else 4
        edged = F.pad(here, [1] * 4, mode="replicate")
        sideways, downwards = edged[..., 1:-1, 2:] - edged[..., 1:-1, :-2], edged[..., 2:, 1:-1] - edged[..., :-2, 1:-1]
        slope = torch.cat([sideways, downwards], 1) / 2
        xx, yy, xy = _smoothed(torch.cat([slope.square(), slope.prod(1, keepdim=True)], 1), window).unbind(1)
        xx, yy = (each + _STIFFNESS * variance.reshape(-1, 1, 1) for each in (xx, yy))
        for _ in range(3):
            error = here - warped(there, flow, "bilinear")
            along, down = _smoothed(slope * (error - _smoothed(error, 8)), window).unbind(1)
            step = torch.stack([yy * along - xy * down, xx * down - xy * along], 1) / (xx * yy - xy * xy)[:, None]
            flow = flow + step.nan_to_num(0).clamp(-1, 1)
    return 2 * F.interpolate(flow, own.shape[2:], mode="bilinear")


def _halved(x: Tensor) -> Tensor:
    return softened(F.avg_pool2d(x, 2, ceil_mode=True))


@functools.cache
def _white_shares() -> list[float]:
    """Of white noise's variance, what is left at each level."""
    x = torch.randn(1, 1, 512, 512, generator=torch.Generator().manual_seed(0))
    return [(x := _halved(x))[..., 2:-2, 2:-2].square().mean().item() for _ in range(_LEVELS)]


def _coarseness(frames: Frames) -> Tensor:
    """How many times more of this noise than of white noise outlasts a small blur."""
    removed = frames.noisy - frames.pilot
    return (_halved(removed).square().mean() / (removed.square().mean() * _white_shares()[0] + 1e-20)).clamp(min=1)


def _agreement(difference: Tensor, variance: Tensor, coarseness: Tensor) -> Tensor:
    """From 1 where two planes differ by their noise alone to 0 where they show different things, at any scale."""
    size = difference.shape[2:]
    excess = _smoothed(difference.square().mean(1, keepdim=True), 8) / _smoothed(variance, 8)
    doubt = _STRICT_WIDE * F.relu(excess - _WIDE)
    for level, share in enumerate(_white_shares(), 1):
        difference, variance = _halved(difference), _halved(variance)
        energy = difference.square().mean(1, keepdim=True) / (variance * share * coarseness)
        near, wide = softened(softened(energy)), _smoothed(energy.clamp(max=9), 4)
        here = _STRICT_NEAR * F.relu(near - _NEAR) + _STRICT_WIDE * F.relu(wide - _WIDE)
        doubt = doubt + F.interpolate(here, scale_factor=2**level, mode="bilinear")[..., : size[0], : size[1]]
    return 1 / (1 + doubt + doubt.square())


def _levelled(difference: Tensor) -> Tensor:
    """Without flicker and bleaching."""
    return difference - _smoothed(difference, 32)


def merged(own: Frames, others: list[Frames]) -> tuple[Tensor, Tensor]:
    """A weighted mean with the total of `own`, and the variance of the noise that is left in it."""
    grey, coarseness = own.pilot.mean(1, keepdim=True), _coarseness(own)
    floor = 1e-3 * own.variance.mean() + 1e-12
    total, weights, variance = torch.zeros_like(own.noisy), torch.ones_like(own.variance), own.variance.clone()
    for other in others:
        both = own.variance + other.variance + floor
        # Motion that is sought in a still scene only aligns one plane's noise with the other's.
        disagreement = 1 - _agreement(_levelled(other.noisy - own.noisy), both, coarseness)
        moving = (20 * _smoothed(disagreement, 16) - 0.5).clamp(0, 1)
        flow = moving * flow_between(grey, other.pilot.mean(1, keepdim=True), both.mean() / 2)
        difference, theirs = warped(other.noisy, flow, "bicubic") - own.noisy, warped(other.variance, flow, "bilinear")
        difference = _levelled(difference)
        weight = _agreement(difference, own.variance + theirs + floor, coarseness)
        weight = weight * ((own.variance + floor) / (theirs + floor)).clamp(max=50)
        total, weights, variance = total + weight * difference, weights + weight, variance + weight.square() * theirs
    change = total / weights
    change = change - own.variance * (change.sum((2, 3), keepdim=True) / (own.variance.sum() + floor))
    # What shows in this plane alone, amid much that is shared, is an event: it is left noisier, and nearer its height.
    shared = (weights - 1) / len(others)
    event = (1.5 - 3 * shared).clamp(0, 1) * (5 * _smoothed(shared, 8) - 3).clamp(0, 1)
    return own.noisy + change, variance / weights.square() * (1 - _EVENT_RELIEF * event)
