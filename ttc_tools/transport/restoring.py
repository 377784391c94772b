"""Applying a denoising stack to planes of any size, in bounded memory."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ttc_tools.transport.judge import BAG, BLOCK, WORKING_NOISE, Judge
from ttc_tools.transport.pixels import Scale, with_channels
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.tiling import tiles

_MOST_BAGS = 15
_PLASTIC_STEPS = np.array([0.7548776662, 0.5698402910])  # multiples of these cover a square evenly
_TILES_ACROSS = 5  # a section this many tiles wide is turned into floats at a time


def _blocks(planes: Sequence[np.ndarray]) -> np.ndarray:
    """Bags of blocks from all over equally sized planes, stacked as one tall HWC image. The places are fixed."""
    planes = planes[:: math.ceil(len(planes) / 16)]
    height, width, channels = planes[0].shape
    count = BAG * min(max(len(planes) * height * width // (BAG * BLOCK**2), 3), _MOST_BAGS)
    places = np.modf(np.arange(count)[:, None] * _PLASTIC_STEPS)[0]
    tops, lefts = (places * [max(height - BLOCK, 0) + 1, max(width - BLOCK, 0) + 1]).astype(int).T
    cut = np.empty((count, BLOCK, BLOCK, channels), planes[0].dtype)
    for index, plane in enumerate(planes):
        share = slice(index, None, len(planes))
        if min(height, width) < BLOCK:
            plane = np.pad(plane, [(0, max(BLOCK - height, 0)), (0, max(BLOCK - width, 0)), (0, 0)], "wrap")
        windows = np.lib.stride_tricks.sliding_window_view(plane, cut.shape[1:])
        cut[share] = windows[tops[share], lefts[share], 0]
    return cut.reshape(-1, BLOCK, channels)


def judge_noise(
    judge: Judge, planes: Sequence[np.ndarray], sigma: float | None, strength: float
) -> tuple[Scale, Tensor] | None:
    """The scale that brings the planes' noise to the working level, and its conditions. None if there is no noise.

    `sigma`, in the planes' own units, stands for white noise of that deviation.
    """
    cut = _blocks(planes)
    sample = cut[::7, ::5].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size or sigma == 0:
        return None
    centre, channels, device = float(np.median(sample)), len(judge.spectrum.colours), judge["bias0"].device
    if sigma is None:
        spread = np.abs(sample - centre)
        rough = Scale(centre, float(np.quantile(spread, 0.9) or spread.max() or 1))
        x = with_channels(rough.tensor(cut).to(device), channels)[0]
        verdict = judge.verdict(x.unflatten(1, (-1, BAG, BLOCK)).movedim(0, 2).contiguous())
        if verdict is None or not verdict.isfinite().all():
            return None
        sigma = rough.radius * math.exp(verdict[0])
    else:
        white = torch.randn(1, planes[0].shape[2], 128, 128, generator=torch.Generator().manual_seed(0))
        verdict = judge.describe(with_channels(white, channels).to(device))[0]
    return Scale(centre, sigma * strength / WORKING_NOISE), verdict[None, 1:]


def restore(
    stack: Stack,
    plane: np.ndarray,
    stops: Sequence[int],
    scale: Scale,
    conditions: Tensor | None,
    blend: float,
    tile: int,
) -> list[np.ndarray]:
    """An HWC plane after each number of steps in `stops`."""
    form, device = stack.architecture, next(stack.parameters()).device
    halo = 2 * max(form.size) if form.size else stack.halo * max(stops)
    grid = math.lcm(*form.size) if form.size else form.stride
    results = {stop: np.empty(plane.shape, plane.dtype) for stop in stops}
    for read, keep, write in tiles(plane.shape[0], plane.shape[1], max(_TILES_ACROSS * tile, 4 * halo), halo, grid):
        start = with_channels(scale.tensor(plane[read]).to(device), form.channels)
        for step, x in enumerate(islice(stack.path(start, conditions, tile), max(stops)), 1):
            if step in results:
                change = with_channels((x[..., *keep] - start[..., *keep]).mul_(blend), plane.shape[2])
                results[step][write] = scale.changed(plane[write], change)
    return [results[stop] for stop in stops]
