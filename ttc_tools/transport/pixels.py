"""Between users' arrays (HWC, any number type) and the critics' tensors (NCHW, about −1 to 1)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ttc_tools.errors import TtcError


@dataclass(frozen=True)
class Scale:
    """The stored value that the critics see as 0, and how far from it is the one that they see as 1."""

    centre: float
    radius: float

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        return cls((low + high) / 2, (high - low) / 2)

    def check(self, pixels: np.ndarray) -> None:
        """Critics give nonsense for values far outside those that they were trained on."""
        sample = pixels[::8, ::8]
        if (self.tensor(sample).abs() > 4).float().mean() > 0.05:
            expected = f"{self.centre - self.radius:g} to {self.centre + self.radius:g}"
            found = f"{np.nanmin(sample):g} to {np.nanmax(sample):g}"
            raise TtcError(f"the bundle expects values from {expected}, not {found}; set --value-range")

    def tensor(self, pixels: np.ndarray) -> Tensor:
        """Values that are not finite are given the centre, so that they do not spread."""
        values = np.subtract(pixels, self.centre, dtype=np.result_type(pixels, np.float32), order="C")
        values *= 1 / self.radius
        x = torch.from_numpy(values).float().permute(2, 0, 1)[None]
        return x.nan_to_num_(0, 0, 0) if pixels.dtype.kind == "f" else x

    def changed(self, pixels: np.ndarray, change: Tensor, dtype: np.dtype | None = None) -> np.ndarray:
        """`pixels` plus a change, in `dtype` or their own. Adding a change keeps precision that float32 lacks."""
        dtype = dtype or pixels.dtype
        values = change[0].permute(1, 2, 0).cpu().numpy().astype(np.result_type(pixels, np.float32))
        values *= self.radius
        values += pixels
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            np.clip(np.rint(values, out=values), limits.min, limits.max, out=values)
        return values.astype(dtype, copy=False)


def with_channels(x: Tensor, channels: int) -> Tensor:
    """Grey as three equal channels, or colour as their mean."""
    if x.shape[1] == channels:
        return x
    return x.mean(1, keepdim=True) if channels == 1 else x.expand(-1, channels, -1, -1)
