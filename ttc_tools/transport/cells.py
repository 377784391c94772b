"""Padding and rearranging NCHW images, and the transposes of that.

With few channels, torch's own functions for these take three to ten times as long as joining whole rows does. Joins
can also be exported to ONNX.
"""

import torch
from torch import Tensor


def edged(x: Tensor, padding: int) -> Tensor:
    """With the edge repeated, since zeros around an image would look like an edge in it."""
    x = x.movedim(1, -1)
    for axis in (2, 1) if padding else ():
        x = torch.cat([*[x.narrow(axis, 0, 1)] * padding, x, *[x.narrow(axis, x.shape[axis] - 1, 1)] * padding], axis)
    return x.movedim(-1, 1)


def unedged(gradient: Tensor, padding: int) -> Tensor:
    """The transpose of `edged`, for images of at least 2 × 2."""
    x = gradient.movedim(1, -1)
    for axis in (1, 2) if padding else ():
        first, middle, last = x.split([padding + 1, x.shape[axis] - 2 * padding - 2, padding + 1], axis)
        x = torch.cat([first.sum(axis, keepdim=True), middle, last.sum(axis, keepdim=True)], axis)
    return x.movedim(-1, 1)


def cells(x: Tensor) -> Tensor:
    """2×2 cells as channels. Convolving them with a kernel's cells is convolving at stride 2."""
    rows = x.movedim(1, -1).unflatten(2, (-1, 2)).flatten(3).unflatten(1, (-1, 2))
    return torch.cat(rows.unbind(2), 3).movedim(-1, 1)


def uncelled(x: Tensor, channels: int) -> Tensor:
    """The inverse of `cells`, and its transpose. Channels beyond those of a cell are dropped."""
    upper, lower, _ = x.movedim(1, -1).split([2 * channels, 2 * channels, x.shape[1] - 4 * channels], 3)
    return torch.stack([upper, lower], 2).flatten(1, 2).unflatten(3, (2, channels)).flatten(2, 3).movedim(-1, 1)


def halved(x: Tensor) -> Tensor:
    """The mean of each cell."""
    rows = torch.add(*x.movedim(1, -1).unflatten(1, (-1, 2)).unbind(2))
    return torch.add(*rows.unflatten(2, (-1, 2)).unbind(3)).mul_(0.25).movedim(-1, 1)


def plus_enlarged(fine: Tensor, coarse: Tensor, factor: int) -> Tensor:
    """With each pixel of `coarse` repeated to cover it."""
    rows = torch.stack([coarse.movedim(1, -1)] * factor, 3).flatten(2, 3)
    return (fine.movedim(1, -1).unflatten(1, (-1, factor)) + rows[:, :, None]).flatten(1, 2).movedim(-1, 1)
