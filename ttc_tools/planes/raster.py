"""A page with its pixels on a device."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ttc_tools.images.picture import Page
from ttc_tools.ops.pixels import as_tensor

_MOST_SENT = 2**30  # bytes. Of a larger page, a GPU gets one section at a time.
_HOST = torch.device("cpu")


@dataclass(frozen=True)
class Raster:
    page: Page  # says what the pixels mean, and what type they came in. Its own are not read.
    pixels: Tensor  # (frames, H, W, samples)
    unrounded: bool = False  # results are wanted as floats
    masked: Tensor | None = None  # true, in the shape of `pixels`, where a masked array has no value

    @classmethod
    def of(cls, page: Page) -> Self:
        return cls(page, as_tensor(page.pixels))

    def sent_to(self, device: torch.device) -> Self:
        """Integers go as they are. MPS lacks float64, so even its own pixels wait on the host, and go in sections."""
        whole = device.type == "cuda" and (self.pixels.device == device or self.pixels.nbytes <= _MOST_SENT)
        return replace(self, pixels=self.pixels.to(device if whole else _HOST))

    @property
    def gained_floats(self) -> bool:
        return self.pixels.is_floating_point() and self.page.pixels.dtype.kind != "f"

    def as_page(self) -> Page:
        pixels = self.pixels.cpu().numpy()
        return self.page.holding(pixels if self.gained_floats else pixels.astype(self.page.pixels.dtype, copy=False))
