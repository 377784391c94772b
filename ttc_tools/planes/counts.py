"""Rounding results for images of few counts, where plain rounding would delete the signal."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.images.picture import Page, Picture
from ttc_tools.ops.pixels import as_tensor
from ttc_tools.planes.raster import Raster

_TOLERATED = 0.01  # of the signal, which is the mean above the least value
_BAND = 4  # rows that the error wanders across


def _signal(values: Tensor) -> Tensor:
    """Return the mean above the least value, which stands for a camera's offset."""
    return (values - values.min()).mean()


def has_few_counts(values: Tensor) -> bool:
    """Return whether these whole numbers are so low that rounding could matter.

    It moves a value by a quarter on average.
    """
    return bool((values.min().abs() < 2**16) & (_signal(values) < 0.25 / _TOLERATED))


def rounding_loses_signal(values: Tensor, exact: Tensor, limits: torch.iinfo) -> bool:
    """Return whether rounding `exact`, the result for `values`, changes its total by more than is tolerated."""
    error = exact.round().clamp_(limits.min, limits.max).sub_(exact).mean()
    return bool(error.abs() > _TOLERATED * _signal(values))


def _diffuse_error(values: Tensor, low: float, high: float) -> Tensor:
    """Round an HW plane and keep its total, by error diffusion: each pixel hands its fraction on, along a zigzag."""
    held = values.clamp(low, high)
    whole = held.floor()
    fractions = F.pad(held - whole, [0, 0, 0, -len(values) % _BAND]).unflatten(0, (-1, _BAND)).mT
    running = fractions.flatten().cumsum(0, dtype=torch.float64)
    share = (values - whole).sum() / running[-1].clamp(min=1e-9)  # less than 1, if clipping at black added some
    gained = running.mul_(share.clamp(0, 1)).add_(0.5).floor_().diff(prepend=running.new_zeros(1))
    return whole.add_(gained.view(fractions.shape).mT.flatten(0, 1)[: len(values)])


def round_to_own_type(result: Raster) -> Raster:
    """Return a result in the type that its page came in, with the rounding error diffused if it was left as floats."""
    if not result.gained_floats:
        return result
    pixels = torch.empty_like(result.pixels, dtype=as_tensor(result.page.pixels[:1, :1, :1]).dtype)
    for frame, sample in np.ndindex(len(pixels), pixels.shape[3]):
        pixels[frame, ..., sample] = _diffuse_error(result.pixels[frame, ..., sample], *result.page.value_range)
    return replace(result, pixels=pixels)


def settle_types(original: Picture, results: list[Page], floats: bool) -> list[Page]:
    """Return a file's results as float32 if any needs that and `floats` allows it, or else each in its own type."""
    pairs = list(zip(original.pages, results, strict=True))
    if all(before.pixels.dtype == after.pixels.dtype for before, after in pairs):
        return results
    # With alpha or a profile it is a picture to look at, and viewers take floats for shares of white.
    plain = all(
        before.pixels.itemsize <= 4 and not (before.has_alpha or before.icc or before.two_level) for before, _ in pairs
    )
    if floats and original.takes_floats and plain:
        note = "rounding would have lost some of its few counts, so it was written as float32"
        return [
            replace(page.with_pixels(page.pixels.astype(np.float32)), bits=None, notes=(*page.notes, note))
            for page in results
        ]
    return [
        round_to_own_type(Raster(new.with_pixels(old.pixels), as_tensor(new.pixels))).as_page() for old, new in pairs
    ]
