"""Applying a denoising stack to planes of any size, in bounded memory."""

import math
from collections.abc import Sequence
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor

from ttc_tools.transport.filters import mirrored
from ttc_tools.transport.judge import BLOCK, REGION, WORKING_NOISE, Judge
from ttc_tools.transport.pixels import Scale, with_channels
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.tiling import tiles

_MOST_REGIONS = 48
_TILES_ACROSS = 6  # a section this many tiles wide is turned into floats at a time


def _regions(planes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Squares spread evenly over equally sized planes."""
    planes = planes[:: math.ceil(len(planes) / 12)]
    height, width = planes[0].shape[:2]
    pitch = max(REGION * 0.75, math.sqrt(height * width * len(planes) / _MOST_REGIONS))
    tops, lefts = (
        np.linspace(0, max(side - REGION, 0), min(math.ceil(side / pitch), _MOST_REGIONS)).astype(int)
        for side in (height, width)
    )
    return [plane[top : top + REGION, left : left + REGION] for plane, top, left in product(planes, tops, lefts)]


def judge_noise(
    judge: Judge, planes: Sequence[np.ndarray], sigma: float | None, strength: float
) -> tuple[Scale, Tensor] | None:
    """The scale that brings the planes' noise to the working level, and its conditions. None if there is no noise.

    `sigma`, in the planes' own units, stands for white noise of that deviation.
    """
    regions = _regions(planes)
    sample = np.concatenate([region[::3, ::3].ravel() for region in regions]).astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size or sigma == 0:
        return None
    centre, channels, device = float(np.median(sample)), len(judge.spectrum.colours), judge["bias0"].device
    if sigma is None:
        spread = np.abs(sample - centre)
        rough = Scale(centre, float(np.quantile(spread, 0.9) or spread.max() or 1))
        x = with_channels(torch.cat([rough.tensor(region) for region in regions]), channels)
        x = mirrored(x, 0, max(BLOCK - x.shape[2], 0), 0, max(BLOCK - x.shape[3], 0))
        verdict = judge.verdict(x.to(device))
        if verdict is None or not verdict.isfinite().all():
            return None
        sigma = rough.radius * math.exp(verdict[0])
    else:
        white = torch.randn(1, planes[0].shape[2], REGION, REGION, generator=torch.Generator().manual_seed(0))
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
