"""From two views of a scene to pairs that differ by their noise alone."""

import torch
from torch import Tensor

from ttc_tools.ops.flow import flow_between, warped
from ttc_tools.tasks.denoise.adaptation.banding import column_offsets, row_offsets
from ttc_tools.tasks.denoise.patches import denoised
from ttc_tools.tasks.denoise.training.simulation.draws import blurred, grey
from ttc_tools.transport.stack import Stack

_MOST_MISFIT = 0.3  # of the difference between neighbouring frames may be taken for picture


def _power(x: Tensor) -> Tensor:
    return x.square().mean((1, 2, 3), keepdim=True) + 1e-20


def _levelled(other: Tensor, own: Tensor) -> Tensor:
    """A stack keeps local means, so what a tone curve or flicker has left of a difference in them must go."""
    return other + blurred(own - other, 8)


@torch.no_grad()
def matched(views: Tensor, stack: Stack, trusted: bool) -> Tensor:
    """Six-channel patches with their second side aligned to the first, without those in which the scene changed.

    Pairs that the user vouches for are `trusted`, and only those far worse than the rest are left out.
    """
    x, y = views.chunk(2, 1)
    if not trusted:  # a fixed pattern is in every frame
        y = y - column_offsets(y) - row_offsets(y)
    y = _levelled(y, x)
    own, other = denoised(stack, x), denoised(stack, y)
    flow = flow_between(grey(own), grey(other), _power(x - own))
    # Motion that is sought in a still scene only aligns one view's noise with the other's.
    moved = _power(warped(other, flow, "bicubic") - own) < 0.6 * _power(other - own)
    y, other = (torch.where(moved, warped(each, flow, "bicubic"), each) for each in (y, other))
    misfit = (_power(other - own) / _power(y - x)).flatten()
    size = (_power(y - x) / _power(x - own)).flatten()
    kept = size < 4 * size.median() if trusted else misfit < _MOST_MISFIT
    kept &= _power(y - x).flatten() > 1e-12  # a repeated frame is no second view
    return torch.cat([x, y], 1)[kept]


def own_share(x: Tensor, y: Tensor) -> float:
    """How much of the variance of x − y is x's noise, and not y's."""
    fine, difference = (each.diff(dim=2).diff(dim=3) for each in (x, x - y))
    return ((fine * difference).sum() / difference.square().sum()).clamp(0.3, 1).item()
