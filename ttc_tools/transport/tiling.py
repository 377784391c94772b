"""Cutting an image into tiles that give the same result as the whole."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.spectra import hann_window


class Tile(NamedTuple):
    """This is one tile: the rows and columns to `read`, the part of its result to `keep`, and where to `write` that."""

    read: tuple[slice, slice]
    keep: tuple[slice, slice]
    write: tuple[slice, slice]


def round_up(length: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is not below `length`."""
    return (length + multiple - 1) // multiple * multiple


def split_tiles(height: int, width: int, side: int, halo: int, grid: int) -> Iterator[Tile]:
    """Yield tiles of even size, at most about `side`, that cover an image.

    Each starts on a multiple of `grid`, and is read with a border of `halo` pixels wherever the image has them.
    """

    def spans(length: int) -> Iterator[tuple[slice, slice, slice]]:
        pitch = round_up(math.ceil(length / math.ceil(length / side)), grid)
        for start in range(0, length, pitch):
            first, end = max(start - halo, 0), min(start + pitch, length)
            yield slice(first, min(end + halo, length)), slice(start - first, end - first), slice(start, end)

    for rows, columns in product(spans(height), spans(width)):
        yield Tile(*zip(rows, columns, strict=True))


def apply_blended(function: Callable[[Tensor], Tensor], x: Tensor, size: tuple[int, int]) -> Tensor:
    """Apply a function that takes one size only to half-overlapping tiles, and fade each into the next."""
    if x.shape[2:] == size:
        return function(x)
    hops = [max(side // 2, 1) for side in size]
    extra = [
        round_up(max(have - side, 0), hop) + side - have
        for have, side, hop in zip(x.shape[2:], size, hops, strict=True)
    ]
    padded = F.pad(x, [0, extra[1], 0, extra[0]], mode="replicate")
    window = hann_window(size, x.device)
    total, weight = torch.zeros_like(padded), torch.zeros_like(padded[0, 0])
    starts = (range(0, have - side + 1, hop) for have, side, hop in zip(padded.shape[2:], size, hops, strict=True))
    for top, left in product(*starts):
        area = (..., slice(top, top + size[0]), slice(left, left + size[1]))
        total[area] += function(padded[area]) * window
        weight[area] += window
    return (total / weight)[..., : x.shape[2], : x.shape[3]]
