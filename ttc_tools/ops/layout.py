"""Padding and rearranging NCHW images, and the transposes of that.

With few channels, torch's own functions for these take three to ten times as long as joining whole rows does. Joins
can also be exported to ONNX.
"""

import torch
from torch import Tensor


def edged(x: Tensor, padding: int) -> Tensor:
    """With the edge repeated, since zeros around an image would look like an edge in it."""
    x = x.permute(0, 2, 3, 1)
    for axis in (2, 1) if padding else ():
        x = torch.cat([*[x.narrow(axis, 0, 1)] * padding, x, *[x.narrow(axis, x.shape[axis] - 1, 1)] * padding], axis)
    return x.permute(0, 3, 1, 2)


def unedged(gradient: Tensor, padding: int) -> Tensor:
    """The transpose of `edged`, for images of at least 2 × 2."""
    x = gradient.permute(0, 2, 3, 1)
    for axis in (1, 2) if padding else ():
        first, middle, last = x.split([padding + 1, x.shape[axis] - 2 * padding - 2, padding + 1], axis)
        x = torch.cat([first.sum(axis, keepdim=True), middle, last.sum(axis, keepdim=True)], axis)
    return x.permute(0, 3, 1, 2)


def cells(x: Tensor) -> Tensor:
    """2×2 cells as channels. Convolving them with a kernel's cells is convolving at stride 2."""
    count, channels, height, width = x.shape
    rows = x.permute(0, 2, 3, 1).reshape(count, height // 2, 2, width // 2, 2 * channels)
    return torch.cat(rows.unbind(2), 3).permute(0, 3, 1, 2)


def uncelled(x: Tensor, channels: int) -> Tensor:
    """The inverse of `cells`, and its transpose. Channels beyond those of a cell are dropped."""
    count, held, height, width = x.shape
    upper, lower, _ = x.permute(0, 2, 3, 1).split([2 * channels, 2 * channels, held - 4 * channels], 3)
    return torch.stack([upper, lower], 2).reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def halved(x: Tensor) -> Tensor:
    """The mean of each cell."""
    count, channels, height, width = x.shape
    rows = torch.add(*x.permute(0, 2, 3, 1).reshape(count, height // 2, 2, width // 2, 2, channels).unbind(2))
    return torch.add(*rows.unbind(3)).mul_(0.25).permute(0, 3, 1, 2)


def plus_enlarged(fine: Tensor, coarse: Tensor, factor: int) -> Tensor:
    """With each pixel of `coarse` repeated to cover it."""
    count, channels, height, width = fine.shape
    rows = torch.stack([coarse.permute(0, 2, 3, 1)] * factor, 3).reshape(count, -1, 1, width, channels)
    total = fine.permute(0, 2, 3, 1).reshape(count, -1, factor, width, channels) + rows
    return total.reshape(count, height, width, channels).permute(0, 3, 1, 2)
