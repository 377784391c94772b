"""Turning two views of a scene into pairs that differ by their noise alone."""

import torch
from torch import Tensor

from ttc_tools.ops.flow import estimate_flow, warp
from ttc_tools.tasks.denoise.adaptation.banding import column_offsets, row_offsets
from ttc_tools.tasks.denoise.patches import denoise_patches
from ttc_tools.tasks.denoise.training.simulation.draws import blur, to_grey
from ttc_tools.transport.stack import Stack

_MOST_MISFIT = 0.3  # of the difference between neighbouring frames may be taken for picture


def _power(x: Tensor) -> Tensor:
    return x.square().mean((1, 2, 3), keepdim=True) + 1e-20


def _match_local_means(other: Tensor, own: Tensor) -> Tensor:
    """Give `other` the local means of `own`. A stack keeps those, so what a tone curve or flicker changed must go."""
    return other + blur(own - other, 8)


@torch.no_grad()
def align_views(views: Tensor, stack: Stack, trusted: bool) -> Tensor:
    """Return six-channel patches with their second view aligned to the first, leaving out those whose scene changed.

    Pairs that the user vouches for are `trusted`, and only those far worse than the rest are left out.
    """
    x, y = views.chunk(2, 1)
    if not trusted:  # a fixed pattern is in every frame
        y = y - column_offsets(y) - row_offsets(y)
    y = _match_local_means(y, x)
    own, other = denoise_patches(stack, x), denoise_patches(stack, y)
    flow = estimate_flow(to_grey(own), to_grey(other), _power(x - own))
    # Motion that is sought in a still scene only aligns one view's noise with the other's.
    moved = _power(warp(other, flow, "bicubic") - own) < 0.6 * _power(other - own)
    y, other = (torch.where(moved, warp(each, flow, "bicubic"), each) for each in (y, other))
    misfit = (_power(other - own) / _power(y - x)).flatten()
    size = (_power(y - x) / _power(x - own)).flatten()
    kept = size < 4 * size.median() if trusted else misfit < _MOST_MISFIT
    kept &= _power(y - x).flatten() > 1e-12  # a repeated frame is no second view
    return torch.cat([x, y], 1)[kept]


def own_share(x: Tensor, y: Tensor) -> float:
    """Return how much of the variance of x − y is x's noise, and not y's."""
    fine, difference = (each.diff(dim=2).diff(dim=3) for each in (x, x - y))
    return ((fine * difference).sum() / difference.square().sum()).clamp(0.3, 1).item()
