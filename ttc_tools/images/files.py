"""The one reader and the one writer of image files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, reason
from ttc_tools.images import pillow_read, pillow_write
from ttc_tools.images.colour import to_srgb
from ttc_tools.images.folders import FORMATS, RAW_SUFFIXES
from ttc_tools.images.picture import MAX_MEGAPIXELS, Picture

_HOLDS_DEPTH = {"PNG", "HEIF"}
_HOLDS_ALPHA = {"PNG", "WEBP", "AVIF", "HEIF", "GIF"}
_HOLDS_FRAMES = {"PNG", "WEBP", "AVIF", "GIF"}
_HOLDS_METADATA = {"PNG", "JPEG", "WEBP", "AVIF", "HEIF"}
_HOLDS_DPI = {"PNG", "JPEG", "BMP"}


def read_picture(path: Path, max_megapixels: float = MAX_MEGAPIXELS) -> Picture:
    """Decode a file by its contents. Raises TtcError, naming the file, if that cannot be done."""
    try:
        if path.suffix.lower() in RAW_SUFFIXES:
            raise TtcError("this is camera RAW; develop it to a 16-bit TIFF first (darktable and RawTherapee can)")
        with path.open("rb") as file:
            start = file.read(2)
        if start in (b"II", b"MM"):
            from ttc_tools.images import tiff_read

            return tiff_read.read(path, max_megapixels)
        return pillow_read.read(path, max_megapixels)
    except Exception as error:  # decoders raise all sorts on a broken file
        raise TtcError(f"cannot read {path}: {reason(error)}") from error


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise TtcError(f"cannot write {path}: use one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def _fitted(picture: Picture, name: str, notes: list[str]) -> Picture:
    """The picture as another format than its own can hold it. Giving up planes or values is refused."""
    page = picture.pages[0]
    if len(picture.pages) > 1 and picture.format == "JPEG":
        notes.append("only the main picture was kept, not the extra ones that the camera stored with it")
    elif len(picture.pages) > 1 or (len(page.pixels) > 1 and (name not in _HOLDS_FRAMES or page.pixels.itemsize > 1)):
        raise TtcError(f"{name} cannot hold these frames; write a TIFF")
    if page.colour == "channels" or page.pixels.shape[3] > page.colours + 1:
        raise TtcError(f"{name} cannot hold {page.pixels.shape[3]} separate channels; write a TIFF")
    if page.pixels.dtype.kind != "u" and not (page.pixels.min() >= 0 and page.pixels.max() <= page.value_range[1]):
        raise TtcError(f"{name} cannot hold values from {page.pixels.min():g} to {page.pixels.max():g}; write a TIFF")

    if (page.colour == "cmyk" and name != "JPEG") or (page.icc and name not in _HOLDS_METADATA):
        notes.append(f"{name} cannot hold its colour space, so it was converted to sRGB")
        page = replace(to_srgb(page), icc=None)
    deep = page.pixels.itemsize > 1 and name in _HOLDS_DEPTH
    if page.pixels.dtype != np.uint8 and not (deep and page.pixels.dtype == np.uint16):
        notes.append(
            f"{name} cannot hold {page.pixels.dtype} values, so they were rescaled to {16 if deep else 8} bits"
        )
        page = page.as_type(np.uint16 if deep else np.uint8)
    if page.has_alpha and name not in _HOLDS_ALPHA:
        notes.append(f"{name} cannot hold transparency, so it was filled with white")
        colours, alpha = np.split(page.pixels, [page.colours], axis=3)
        paper = np.float32(0 if page.colour == "cmyk" else 255)
        page = page.holding(np.rint(paper + (colours - paper) * (alpha / np.float32(255))).astype(np.uint8))
    if name == "GIF":
        notes.append("GIF holds only 256 colours, and no partial transparency")
    if name not in _HOLDS_METADATA and (picture.exif or picture.xmp):
        notes.append(f"{name} cannot hold EXIF or XMP")
        picture = picture.without_metadata()
    if picture.dpi and name not in _HOLDS_DPI:
        notes.append(f"{name} cannot hold the DPI")
    if page.details.get("description") or (picture.text and name != "PNG"):
        notes.append(f"{name} cannot hold its description, text or axes")
    timing = {key: value for key, value in page.details.items() if key in ("duration", "loop")}
    orientation = picture.orientation if picture.exif else 1
    return replace(picture, pages=[replace(page, details=timing, bits=None)], orientation=orientation)


def write_picture(path: Path, picture: Picture, name: str | None = None) -> list[str]:
    """Write atomically, in the format `name` or the one that the path implies. Returns what could not be kept."""
    name, notes = name or format_of(path), list(picture.notes)
    with replacing(path) as draft:
        try:
            if name == "TIFF":
                from ttc_tools.images import tiff_write

                notes += tiff_write.write(draft, picture)
            else:
                fitted = picture if name == picture.format else _fitted(picture, name, notes)
                notes += pillow_write.write(draft, fitted, name)
        except Exception as error:  # encoders raise all sorts at their limits
            raise TtcError(f"cannot write {path}: {reason(error)}") from error
    return notes
