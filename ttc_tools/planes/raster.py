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
    """This is a page whose pixels are a tensor, which may be on any device."""

    page: Page  # says what the pixels mean, and what type they came in. Its own are not read.
    pixels: Tensor  # (frames, H, W, samples)
    unrounded: bool = False  # results are wanted as floats
    masked: Tensor | None = None  # true, in the shape of `pixels`, where a masked array has no value

    @classmethod
    def from_page(cls, page: Page) -> Self:
        """Return a raster that shares a page's pixels."""
        return cls(page, as_tensor(page.pixels))

    def to_device(self, device: torch.device) -> Self:
        """Return the raster where it should wait while `device` works on it.

        It goes to CUDA whole, in its own type, unless it is very large. MPS lacks float64, so there the pixels wait on
        the host and go in sections.
        """
        whole = device.type == "cuda" and (self.pixels.device == device or self.pixels.nbytes <= _MOST_SENT)
        return replace(self, pixels=self.pixels.to(device if whole else _HOST))

    @property
    def gained_floats(self) -> bool:
        """This is true if the pixels are unrounded results for a page of integers."""
        return self.pixels.is_floating_point() and self.page.pixels.dtype.kind != "f"

    def as_page(self) -> Page:
        """Return the page with these pixels, in its own type unless they are unrounded."""
        pixels = self.pixels.cpu().numpy()
        return self.page.with_pixels(
            pixels if self.gained_floats else pixels.astype(self.page.pixels.dtype, copy=False)
        )
