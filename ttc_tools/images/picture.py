"""An image file in memory: its pixels, upright, and all that must be written back with them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ttc_tools.errors import TtcError

MAX_MEGAPIXELS = 500.0
ORIENTATION = 274  # the EXIF and TIFF tag

Colour = Literal["grey", "rgb", "cmyk", "channels"]
Place = tuple[int, slice, slice, slice]

# For each EXIF orientation: whether to swap rows with columns, and then the direction of each.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
_TELLING = {"iptc", "metadata", "description", "tags"}  # the details that are metadata


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view of stored (frames, H, W, samples) pixels as they are shown."""
    swap, down, across = _TURNS.get(orientation, (0, 1, 1))
    return (pixels.swapaxes(1, 2) if swap else pixels)[:, ::down, ::across]


def as_stored(pixels: np.ndarray, orientation: int) -> np.ndarray:
    return upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def check_size(pixels: int, max_megapixels: float) -> None:
    if pixels > max_megapixels * 1e6:
        raise TtcError(f"{pixels / 1e6:.4g} megapixels is over the limit of {max_megapixels:g}; see --max-megapixels")


@dataclass
class Page:
    """Frames of one size and kind. Most files hold one page of one frame."""

    pixels: np.ndarray  # (frames, H, W, samples)
    colour: Colour
    icc: bytes | None = None
    bits: int | None = None  # where fewer are used than the type has
    frame_channels: tuple[int, ...] = ()  # in a stack, the channel that each frame shows
    details: dict[str, Any] = field(default_factory=dict)  # what only the file's own format needs

    @property
    def colours(self) -> int:
        """How many of the samples are picture. The rest are alpha."""
        return {"grey": 1, "rgb": 3, "cmyk": 4, "channels": self.pixels.shape[3]}[self.colour]

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[3] > self.colours

    @property
    def value_range(self) -> tuple[float, float]:
        """Nominal black and white."""
        if self.pixels.dtype.kind == "f":
            return 0.0, 1.0
        limits = np.iinfo(self.pixels.dtype)
        return (0, 2**self.bits - 1) if self.bits else (limits.min, limits.max)

    def holding(self, pixels: np.ndarray) -> "Page":
        return replace(self, pixels=pixels)

    def groups(self, split_colours: bool = False) -> Iterator[list[Place]]:
        """Indices of grey or RGB planes, listed together where they show one channel and so share their noise."""
        width = 3 if self.colour == "rgb" and not split_colours else 1
        channels = self.frame_channels or (0,) * len(self.pixels)
        for channel in dict.fromkeys(channels):
            frames = [frame for frame, shown in enumerate(channels) if shown == channel]
            for first in range(0, self.colours, width):
                yield [(frame, slice(None), slice(None), slice(first, first + width)) for frame in frames]

    def as_type(self, dtype: type[np.unsignedinteger]) -> "Page":
        """The nominal range spread over another type's."""
        if self.pixels.dtype == dtype and not self.bits:
            return self
        low, high = self.value_range
        values = (np.nan_to_num(self.pixels.astype(np.float32)) - low) / (high - low)
        return replace(self, pixels=np.rint(values.clip(0, 1) * np.iinfo(dtype).max).astype(dtype), bits=None)


@dataclass
class Picture:
    pages: list[Page]
    format: str  # as Pillow names it
    orientation: int = 1
    exif: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    text: dict[str, str] = field(default_factory=dict)  # comments and PNG text
    notes: list[str] = field(default_factory=list)  # what could not be kept

    def without_metadata(self) -> "Picture":
        """What remains says how to show the pixels, and nothing about who took them, where or when."""
        pages = [
            replace(page, details={k: v for k, v in page.details.items() if k not in _TELLING}) for page in self.pages
        ]
        return replace(self, pages=pages, orientation=1, exif=None, xmp=None, text={})

    def planes(self) -> Iterator[tuple[Page, np.ndarray]]:
        """Every grey or RGB plane, as HWC."""
        return ((page, page.pixels[place]) for page in self.pages for group in page.groups() for place in group)
