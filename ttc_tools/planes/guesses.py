"""Guesses about planes that are not ordinary pictures: labels, masks and undeclared colour mosaics."""

import math

import torch
from torch import Tensor

_SAMPLE = 2**17  # pixels
_BLOCK = 8  # cells of a mosaic


def sample_bands(plane: Tensor, hidden: Tensor | None, height: int, pixels: int = _SAMPLE) -> Tensor:
    """Return bands of rows from all over an HWC plane, as float64 (bands, height, W, C). Hidden samples are NaN."""

    def some(x: Tensor) -> Tensor:
        return x[: len(x) // height * height].unflatten(0, (-1, height))[:: max(x[..., 0].numel() // pixels, 1)]

    rows = some(plane).to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    return rows if hidden is None else rows.masked_fill_(some(hidden), torch.nan)


def is_flat_regions(plane: Tensor, hidden: Tensor | None = None) -> bool:
    """Return whether an HWC plane is labels, a mask or a dither, whose values are names that must not be averaged.

    In those, most values come in patches. In a noisy picture most do not, however large its blank parts.
    """
    if min(plane.shape[:2]) < 4:
        return False
    keys = sum(part * math.pi**power for power, part in enumerate(sample_bands(plane, hidden, 3).unbind(3)))
    assert isinstance(keys, Tensor)  # one number for each colour
    here = keys[:, :-1, :-1]
    shown, inside = here.isfinite(), (here == keys[:, :-1, 1:]) & (here == keys[:, 1:, :-1])
    here, inside = (here.flatten(), inside.flatten()) if hidden is None else (here[shown], inside[shown])
    if not len(here):
        return False
    low, high = here.aminmax()
    counts = torch.stack([(here == low).sum(), (here == high).sum()])
    if (counts.sum() == len(here)) & (high - low > 1) & (counts.min() > len(here) / 50):
        return True  # whereas 0 and 1, or a few specks, could be photons
    if (low == high) | (inside.sum() < len(here) / 4):
        return False
    _, which, counts = here.unique(return_inverse=True, return_counts=True)
    return bool((which.bincount(inside.double()) > counts / 2).double().mean() > 0.5)


def is_mosaic(plane: Tensor, hidden: Tensor | None = None) -> bool:
    """Return whether a grey HWC plane lies under a 2×2 colour filter.

    Then the differences within a cell keep their sign from cell to cell, which those of noise and detail do not.
    """
    side = 2 * _BLOCK
    if plane.shape[2] > 1 or min(plane.shape[:2]) < 2 * side:
        return False
    blocks = sample_bands(plane, hidden, side)[..., 0].unfold(2, side, side).transpose(1, 2).flatten(0, 1)
    blocks = blocks[blocks.sum((1, 2)).isfinite()]
    if not len(blocks):
        return False
    at = torch.arange(side, dtype=blocks.dtype, device=blocks.device)
    taper = ((at + 1) * math.pi / (side + 1)).sin().square()  # so that slopes count for nothing
    nearby = (math.pi * (1 - 2 / _BLOCK) * (at - (side - 1) / 2)).cos() * 2**0.5
    waves = torch.stack([torch.ones_like(at), 1 - 2 * (at % 2), nearby]) * taper
    energy = (waves @ (blocks - blocks.mean((1, 2), keepdim=True)) @ waves.T).square().mean(0)
    lead = 4 + 100 / len(blocks)
    striped = (energy[1, 0] > lead * energy[2, 0]) & (energy[0, 1] > lead * energy[0, 2])
    return bool(striped | (energy[1, 1] > lead * energy[1:, 1:].flatten()[1:].max()))
