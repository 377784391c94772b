"""An image file in memory: its pixels, upright, and all that must be written back with them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ttc_tools.errors import TtcError
from ttc_tools.images import MAX_MEGAPIXELS

_MOST_HELD = 10**9  # bytes of a stack
ORIENTATION = 274  # the EXIF and TIFF tag

Colour = Literal["grey", "rgb", "cmyk", "lab", "channels"]
Place = tuple[int, slice, slice, slice]

# For each EXIF orientation: whether to swap rows with columns, and then the direction of each.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of stored (frames, H, W, samples) pixels as they are shown, given their EXIF orientation."""
    swap, down, across = _TURNS.get(orientation, (0, 1, 1))
    return (pixels.swapaxes(1, 2) if swap else pixels)[:, ::down, ::across]


def check_size(pixels: int, max_megapixels: float) -> None:
    """Raise TtcError if so many pixels are over the limit."""
    if pixels > max_megapixels * 1e6:
        raise TtcError(f"{pixels / 1e6:.4g} megapixels is over the limit of {max_megapixels:g}; see --max-megapixels")


def check_whole(whole: object) -> None:
    """Raise TtcError, saying that the file is truncated, unless `whole` is true."""
    if not whole:
        raise TtcError("it is truncated")


def axes_of(names: str, sizes: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """Return each frame's place along each axis, for an array whose first dimensions have these names and sizes."""
    return {axis: tuple(places.ravel().tolist()) for axis, places in zip(names, np.indices(sizes), strict=True)}


@dataclass(frozen=True)
class Window:
    """Says that a page holds a few frames of a longer run, whose windows are given in order."""

    wanted: range  # the others are there only to help
    is_video: bool
    memory: dict[Any, Any] = field(default_factory=dict)  # for the task, from one window of the run to the next


class SensorNoise(NamedTuple):
    """Describes the noise in a RAW file's linear light, as it was measured in the mosaic.

    Its variance at a pixel is gain × (`slopes` · light) + gain² × `floor`.
    """

    slopes: np.ndarray  # There is one for each channel.
    floor: float
    gains: np.ndarray  # This is a coarse, upright map of how much the lens's shading was made up for.
    sample: np.ndarray  # This is an HWC picture of nothing but such noise.


class Sensor(NamedTuple):
    """Says how a RAW file's linear sRGB was made from its sensor's own colours. A monochrome one has 1 × 1 matrices."""

    to_srgb: np.ndarray  # This matrix comes after the white balance.
    balance: np.ndarray  # These are the gains of the white balance, of which the least is 1.
    from_xyz: np.ndarray | None  # This is the camera's matrix for daylight, as DNG has it.
    noise: SensorNoise | None = None  # A file that was already demosaicked has none.


@dataclass
class Page:
    """Holds frames of one size and kind. Most files have one page of one frame."""

    pixels: np.ndarray  # (frames, H, W, samples)
    colour: Colour
    icc: bytes | None = None
    bits: int | None = None  # where fewer are used than the type has
    nominal_range: tuple[int, int] | None = None  # black and white, where the type leaves room beyond them
    axes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # in a stack, each frame's place along T, Z, C, …
    frame_shape: tuple[int, ...] = ()  # the dimensions that the frames fill, if the file gives them without names
    details: dict[str, Any] = field(default_factory=dict)  # what only the file's own format needs
    orientation: int = 1  # how the file stores the pixels, as EXIF numbers it
    colour_codes: tuple[int, int] | None = None  # primaries and transfer curve, as ITU-T H.273 numbers them
    no_data: np.ndarray | None = None  # true where a sample is declared to be no measurement; broadcasts to `pixels`
    mosaic: tuple[int, int] | None = None  # the period of a colour filter that the file declares
    two_level: bool = False  # stored with one bit, and held as black and white
    secondary: bool = False  # another page over again: a preview, a pyramid's level or a mask
    untouched: bool = False  # the pixels are known to be the file's own, so their coding can be copied
    notes: tuple[str, ...] = ()  # what the user should know about its processing
    noise: tuple[float, ...] = ()  # the deviation that a denoiser found in each plane, or 0 for none
    coding_noise: float = 0.0  # the deviation that the output's lossy codec will add to these values, if it is known
    unit: float = 1.0  # what one of these values is in the file's own units
    spacing: dict[str, float] = field(default_factory=dict)  # µm or seconds a step, if a new file must be told
    load: "Callable[[int], Page] | None" = None  # makes it lazy: `pixels` is a blank, and this gives one frame's
    window: Window | None = None
    sensor: Sensor | None = None  # With one, the pixels are a RAW file's linear light, which is not yet developed.

    @property
    def colours(self) -> int:
        """This is how many of the samples are picture. The rest are alpha."""
        return {"grey": 1, "rgb": 3, "lab": 3, "cmyk": 4, "channels": self.pixels.shape[3]}[self.colour]

    @property
    def has_alpha(self) -> bool:
        """This is true if there are samples beyond the colours."""
        return self.pixels.shape[3] > self.colours

    @property
    def is_video(self) -> bool:
        """This is true if the frames are some of a video's."""
        return self.window is not None and self.window.is_video

    @property
    def value_range(self) -> tuple[float, float]:
        """These are the values that stand for black and for white. For floats they are 0 and 1."""
        if self.nominal_range:
            return self.nominal_range
        if self.pixels.dtype.kind == "f":
            return 0.0, 1.0
        limits = np.iinfo(self.pixels.dtype)
        return (0, 2**self.bits - 1) if self.bits else (limits.min, limits.max)

    @property
    def stored(self) -> np.ndarray:
        """This is a view of the pixels as the file stores them, which may be turned or mirrored."""
        return turn_upright(self.pixels, {6: 8, 8: 6}.get(self.orientation, self.orientation))

    def no_data_value(self) -> float:
        """Return the value that stands for no measurement. Some sample must be marked as such."""
        assert self.no_data is not None
        return float(self.pixels[np.unravel_index(self.no_data.argmax(), self.no_data.shape)])

    def set_upright(self, orientation: int) -> "Page":
        """Return a page of stored pixels as it is shown, and remember its orientation for writing."""
        return replace(self, pixels=turn_upright(self.pixels, orientation), orientation=orientation)

    def with_pixels(self, pixels: np.ndarray) -> "Page":
        """Return a page like this one that holds other pixels."""
        return replace(self, pixels=pixels, untouched=False, load=None)

    def frame(self, index: int) -> "Page":
        """Return one frame as a page of its own. A lazy page reads it now."""
        own = self.load(index) if self.load else Page(self.pixels[index : index + 1], self.colour)
        axes = {axis: places[index : index + 1] for axis, places in self.axes.items()}
        return replace(self.with_pixels(own.pixels), axes=axes, no_data=own.no_data)

    def frames(self) -> Iterator["Page"]:
        """Return an iterator over the frames, each as a page of its own."""
        return map(self.frame, range(len(self.pixels)))

    def channels(self) -> list[list[int]]:
        """Return, for each channel along C, the indices of the frames that show it."""
        shown = self.axes.get("C") or (0,) * len(self.pixels)
        return [[frame for frame, own in enumerate(shown) if own == channel] for channel in dict.fromkeys(shown)]

    def groups(self, split_colours: bool = False) -> Iterator[list[Place]]:
        """Yield the indices of grey or RGB planes, in a list for each channel, whose planes share their noise."""
        width = 3 if self.colour == "rgb" and not split_colours else 1
        for frames in self.channels():
            for first in range(0, self.colours, width):
                yield [(frame, slice(None), slice(None), slice(first, first + width)) for frame in frames]

    def as_type(self, dtype: type[np.unsignedinteger]) -> "Page":
        """Return the page in an unsigned type, with its nominal range spread over that type's."""
        if self.pixels.dtype == dtype and not self.bits:
            return self
        low, high = self.value_range
        values = (np.nan_to_num(self.pixels.astype(np.float32)) - low) / (high - low)
        return replace(self.with_pixels(np.rint(values.clip(0, 1) * np.iinfo(dtype).max).astype(dtype)), bits=None)


def join_frames(frames: Sequence[Page]) -> Page:
    """Return one page that holds the frames of these pages, in order."""
    first, masks = frames[0], [frame.no_data for frame in frames if frame.no_data is not None]
    axes = {axis: tuple(frame.axes[axis][0] for frame in frames) for axis in first.axes}
    pixels = np.concatenate([frame.pixels for frame in frames], dtype=first.pixels.dtype)
    return replace(first.with_pixels(pixels), axes=axes, no_data=np.concatenate(masks) if masks else None)


def is_too_large(pixels: int, size: int, max_megapixels: float) -> bool:
    """Return whether a stack of so many pixels and bytes must be read a plane at a time."""
    return pixels > min(max_megapixels, MAX_MEGAPIXELS) * 1e6 or size > _MOST_HELD


def lazy_or_whole(blank: Page, load: Callable[[int], Page], max_megapixels: float) -> Page:
    """Return a page like `blank` whose frames come from `load`: all at once if they fit, and else on demand."""
    check_size(blank.pixels[0, ..., 0].size, max_megapixels)
    if len(blank.pixels) > 1 and is_too_large(blank.pixels[..., 0].size, blank.pixels.nbytes, max_megapixels):
        return replace(blank, load=load)
    pixels = np.empty(blank.pixels.shape, blank.pixels.dtype)
    for index in range(len(pixels)):
        pixels[index] = load(index).pixels[0]
    return blank.with_pixels(pixels)


@dataclass
class Picture:
    """Holds a file's pages and metadata.

    Written in its own format, it is the original with new pixels, so all else in it survives. `exif`, `xmp`, `dpi` and
    `text` are what can move to another format, and `extras` names what cannot.
    """

    pages: list[Page]
    format: str = ""  # as Pillow names it
    original: bytes | Path | None = None  # a TIFF is too large to hold twice
    exif: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    text: dict[str, str] = field(default_factory=dict)  # comments and PNG text
    extras: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what could not be kept
    iptc: bytes | None = None  # Only a RAW file's is taken out, and only a TIFF or a DNG gets it.
    history: str = ""  # says how its new pixels were made, in ASCII. The scientific formats and TIFF record it.
    stripped: bool = False
    relaid: bool = False  # its own layout cannot hold its new pixels, so it is written as if from another format
    takes_floats: bool = True  # false if the programs that its layout is meant for would misread them

    @property
    def main_pages(self) -> list[Page]:
        """These are the pages that are not previews, pyramid levels or masks."""
        return [page for page in self.pages if not page.secondary] or self.pages

    @property
    def is_lazy(self) -> bool:
        """This is true if some page's frames are read only on demand."""
        return any(page.load for page in self.pages)

    def without_metadata(self) -> "Picture":
        """Return the picture with what says how to show its pixels, and nothing on who took them, where or when."""
        pages = [
            replace(page, orientation=1, untouched=page.untouched and page.orientation == 1) for page in self.pages
        ]
        return replace(self, pages=pages, exif=None, xmp=None, iptc=None, text={}, extras=[], stripped=True)

    def planes(self) -> Iterator[tuple[Page, np.ndarray]]:
        """Return an iterator over every grey or RGB plane of the main pages, as HWC, each with its page."""
        return ((page, page.pixels[place]) for page in self.main_pages for group in page.groups() for place in group)


@dataclass
class Destination:
    """Tells a writer about the file that it makes, and takes its notes on what it could not keep."""

    path: Path
    format: str
    output_of: Callable[[str], str]  # from the name of a file beside the input to its output's, relative to this one
    batch: str = ""  # equal for all outputs that were made in the same way
    notes: list[str] = field(default_factory=list)
