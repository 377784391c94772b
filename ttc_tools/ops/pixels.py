"""Between users' pixels (HWC, any number type) and the critics' tensors (NCHW, about −1 to 1)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ttc_tools.errors import TtcError

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32}
_BAND_VALUES = 2**22


def as_tensor(array: np.ndarray | Tensor) -> Tensor:
    """Not to be written to: it shares the array's memory wherever torch can."""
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


def floats(pixels: Tensor) -> Tensor:
    """A copy in the narrowest type that holds them exactly. torch has little arithmetic for unsigned types."""
    wide = pixels.itemsize > (4 if pixels.is_floating_point() else 2)
    return pixels.to(torch.float64 if wide else torch.float32, copy=True, memory_format=torch.contiguous_format)


def as_signed(pixels: Tensor) -> Tensor:
    """The same bits, in a type that torch can gather and select."""
    return pixels.view(_SIGNED[pixels.dtype]) if pixels.dtype in _SIGNED else pixels


def extremes(pixels: Tensor) -> tuple[float, float]:
    bands = pixels.split(_BAND_VALUES * len(pixels) // pixels.numel() + 1)
    low, high = torch.stack([end for band in bands for end in floats(band).aminmax()]).aminmax()
    return low.item(), high.item()


def put(out: Tensor, values: Tensor) -> None:
    """Store floats, which are used up, rounded and clipped if `out` holds integers."""
    if not out.is_floating_point():
        limits = torch.iinfo(out.dtype)
        values.round_().clamp_(limits.min, limits.max)
    out.copy_(values)


@dataclass(frozen=True)
class Scale:
    """The stored value that the critics see as 0, and how far from it is the one that they see as 1."""

    centre: float
    radius: float

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        return cls((low + high) / 2, (high - low) / 2)

    def check(self, pixels: Tensor) -> None:
        """Critics give nonsense for values far outside those that they were trained on."""
        sample = pixels[::8, ::8]
        if (self.tensor(sample).abs() > 4).float().mean() > 0.05:
            expected = f"{self.centre - self.radius:g} to {self.centre + self.radius:g}"
            found = "{:g} to {:g}".format(*extremes(sample))
            raise TtcError(f"the bundle expects values from {expected}, not {found}; set --value-range")

    def tensor(self, pixels: np.ndarray | Tensor) -> Tensor:
        """Values that are not finite are given the centre, so that they do not spread."""
        pixels = as_tensor(pixels)
        x = floats(pixels).sub_(self.centre).mul_(1 / self.radius).float()[None].permute(0, 3, 1, 2)
        return x.nan_to_num_(0, 0, 0) if pixels.is_floating_point() else x

    def changed(self, pixels: np.ndarray | Tensor, change: Tensor, out: Tensor | None = None) -> Tensor:
        """`pixels` plus a CHW change, in `out` or their own type. Adding keeps precision that float32 lacks."""
        pixels = as_tensor(pixels)
        out = torch.empty_like(pixels) if out is None else out
        values = floats(pixels)
        put(out, values.add_(change.movedim(0, -1).to(values.device), alpha=self.radius))
        return out


def with_channels(x: Tensor, channels: int) -> Tensor:
    """Grey as three equal channels, or colour as their mean."""
    if x.shape[1] == channels:
        return x
    return x.mean(1, keepdim=True) if channels == 1 else x.expand(-1, channels, -1, -1)


def joined(images: list[Tensor]) -> Tensor:
    return images[0] if len(images) == 1 else torch.cat(images)
