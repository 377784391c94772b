"""Converting between users' pixels (HWC, any number type) and the critics' tensors (NCHW, about −1 to 1)."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ttc_tools.errors import TtcError

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32}
_BAND_VALUES = 2**22


def as_tensor(array: np.ndarray | Tensor) -> Tensor:
    """Return an array as a tensor. It shares the array's memory wherever torch can, so it must not be written to."""
    if isinstance(array, Tensor):
        return array
    dtype = np.dtype(float) if array.dtype.type is np.longdouble else array.dtype.newbyteorder("=")
    if (
        array.dtype != dtype
        or not array.flags.aligned
        or any(step < 0 or step % array.itemsize for step in array.strides)
    ):
        array = np.array(array, dtype, order="C")
    return torch.from_dlpack(array)


def to_float(pixels: Tensor) -> Tensor:
    """Return a copy in float32, or in float64 if that is needed to hold the values exactly.

    torch has little arithmetic for unsigned types.
    """
    wide = pixels.itemsize > (4 if pixels.is_floating_point() else 2)
    return pixels.to(torch.float64 if wide else torch.float32, copy=True, memory_format=torch.contiguous_format)


def as_signed(pixels: Tensor) -> Tensor:
    """Return a view of the same bits in a type that torch can gather and select, which unsigned ones are not."""
    return pixels.view(_SIGNED[pixels.dtype]) if pixels.dtype in _SIGNED else pixels


def min_max(pixels: Tensor) -> tuple[float, float]:
    """Return the least and the greatest value. It works by bands of rows, so that no large copy is made."""
    bands = pixels.split(_BAND_VALUES * len(pixels) // pixels.numel() + 1)
    low, high = torch.stack([end for band in bands for end in to_float(band).aminmax()]).aminmax()
    return low.item(), high.item()


def store_rounded(out: Tensor, values: Tensor) -> None:
    """Copy floats into `out`. If that holds integers, `values` are first rounded and clipped in place."""
    if not out.is_floating_point():
        limits = torch.iinfo(out.dtype)
        values.round_().clamp_(limits.min, limits.max)
    out.copy_(values)


@dataclass(frozen=True)
class Scale:
    """Maps stored values to the critics' units: `centre` becomes 0, and `centre + radius` becomes 1."""

    centre: float
    radius: float

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        """Return the scale that maps `low` to −1 and `high` to 1."""
        return cls((low + high) / 2, (high - low) / 2)

    def check(self, pixels: Tensor) -> None:
        """Raise TtcError if much of an HWC plane lies far outside this scale, where critics give nonsense."""
        sample = pixels[::8, ::8]
        if (self.tensor(sample).abs() > 4).float().mean() > 0.05:
            expected = f"{self.centre - self.radius:g} to {self.centre + self.radius:g}"
            found = "{:g} to {:g}".format(*min_max(sample))
            raise TtcError(f"the bundle expects values from {expected}, not {found}; set --value-range")

    def tensor(self, pixels: np.ndarray | Tensor) -> Tensor:
        """Return an HWC plane as a (1, C, H, W) float32 tensor in the critics' units.

        Values that are not finite become 0, so that they do not spread.
        """
        pixels = as_tensor(pixels)
        x = to_float(pixels).sub_(self.centre).mul_(1 / self.radius).float()[None].permute(0, 3, 1, 2)
        return x.nan_to_num_(0, 0, 0) if pixels.is_floating_point() else x

    def add_change(self, pixels: np.ndarray | Tensor, change: Tensor, out: Tensor | None = None) -> Tensor:
        """Return HWC `pixels` plus a CHW `change` in the critics' units, in `out` or else in their own type.

        Adding only the change keeps whatever precision the pixels have beyond float32's.
        """
        pixels = as_tensor(pixels)
        out = torch.empty_like(pixels) if out is None else out
        values = to_float(pixels)
        store_rounded(out, values.add_(change.movedim(0, -1).to(values.device), alpha=self.radius))
        return out


def ramp(x: Tensor, bounds: tuple[float, float]) -> Tensor:
    """Return values that rise in a straight line from 0 to 1 as those of `x` pass from one bound to the other."""
    return ((x - bounds[0]) / (bounds[1] - bounds[0])).clamp_(0, 1)


def mean_channel(x: Tensor) -> Tensor:
    """Average the channels of NCHW images. With channels last, a sum of them is many times quicker than `mean`."""
    return reduce(torch.add, x.split(1, 1)) / x.shape[1]


def with_channels(x: Tensor, channels: int) -> Tensor:
    """Return NCHW images with so many channels: grey is repeated as three, and colour is averaged into one."""
    if x.shape[1] == channels:
        return x
    return x.mean(1, keepdim=True) if channels == 1 else x.expand(-1, channels, -1, -1)


def concatenate(images: list[Tensor]) -> Tensor:
    """Join batches along their first axis. A single one is returned as it is, with no copy."""
    return images[0] if len(images) == 1 else torch.cat(images)
