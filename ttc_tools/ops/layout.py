"""Padding, rearranging and halving NCHW images, and the transposes that a gradient in closed form needs.

With few channels, torch's own functions for these take three to ten times as long as joining whole rows does. Joins can
also be exported to ONNX.
"""

import torch
from torch import Tensor


def pad_replicate(x: Tensor, padding: int) -> Tensor:
    """Pad each side by repeating its edge. Zeros around an image would look like an edge in it."""
    x = x.permute(0, 2, 3, 1)
    for axis in (2, 1) if padding else ():
        x = torch.cat([*[x.narrow(axis, 0, 1)] * padding, x, *[x.narrow(axis, x.shape[axis] - 1, 1)] * padding], axis)
    return x.permute(0, 3, 1, 2)


def pad_replicate_transpose(gradient: Tensor, padding: int) -> Tensor:
    """Add a gradient's padding into the edge that it repeats, and cut it off. The image must be at least 2 × 2."""
    x = gradient.permute(0, 2, 3, 1)
    for axis in (1, 2) if padding else ():
        first, middle, last = x.split([padding + 1, x.shape[axis] - 2 * padding - 2, padding + 1], axis)
        x = torch.cat([first.sum(axis, keepdim=True), middle, last.sum(axis, keepdim=True)], axis)
    return x.permute(0, 3, 1, 2)


def pixel_unshuffle(x: Tensor) -> Tensor:
    """Turn each 2×2 cell into channels: (N, C, H, W) becomes (N, 4C, H/2, W/2), with the colours innermost.

    Convolving the result with a kernel that is rearranged in the same way is convolving at stride 2.
    """
    count, channels, height, width = x.shape
    rows = x.permute(0, 2, 3, 1).reshape(count, height // 2, 2, width // 2, 2 * channels)
    return torch.cat(rows.unbind(2), 3).permute(0, 3, 1, 2)


def pixel_shuffle(x: Tensor, channels: int) -> Tensor:
    """Undo `pixel_unshuffle` for an image of so many `channels`, dropping any beyond the first 4 × `channels`."""
    count, held, height, width = x.shape
    upper, lower, _ = x.permute(0, 2, 3, 1).split([2 * channels, 2 * channels, held - 4 * channels], 3)
    return torch.stack([upper, lower], 2).reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def downsample(x: Tensor) -> Tensor:
    """Halve the sides, which must be even, by taking the mean of each 2×2 cell."""
    count, channels, height, width = x.shape
    rows = torch.add(*x.permute(0, 2, 3, 1).reshape(count, height // 2, 2, width // 2, 2, channels).unbind(2))
    return torch.add(*rows.unbind(3)).mul_(0.25).permute(0, 3, 1, 2)


def add_upsampled(fine: Tensor, coarse: Tensor, factor: int) -> Tensor:
    """Return `fine` plus `coarse`, each of whose pixels is repeated `factor` times in both directions."""
    count, channels, height, width = fine.shape
    rows = torch.stack([coarse.permute(0, 2, 3, 1)] * factor, 3).reshape(count, -1, 1, width, channels)
    total = fine.permute(0, 2, 3, 1).reshape(count, -1, factor, width, channels) + rows
    return total.reshape(count, height, width, channels).permute(0, 3, 1, 2)
