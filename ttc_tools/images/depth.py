"""Giving a result another depth than its input's."""

from dataclasses import replace
from typing import Any

import numpy as np

from ttc_tools.errors import TtcError
from ttc_tools.images.picture import Page, Picture

DEPTHS: dict[str, Any] = {"8": np.uint8, "16": np.uint16, "float": np.float32}
_HOLDERS = {"16": ("TIFF", "PNG", "FITS", "MRC"), "float": ("TIFF", "FITS", "MRC")}


def parse_depth(depth: int | str | None) -> str | None:
    """Return a depth as "8", "16" or "float", or None to keep the input's. Raises TtcError for any other."""
    if depth is not None and str(depth) not in DEPTHS:
        raise TtcError(f"depth must be 8, 16 or float, not {depth}")
    return None if depth is None else str(depth)


def format_holds(name: str, depth: str | None) -> bool:
    """Return whether the format `name` can hold this depth."""
    return depth is None or (name != "DNG" and (depth not in _HOLDERS or name in _HOLDERS[depth]))


def changes_depth(page: Page, depth: str | None) -> bool:
    """Return whether a page has another depth than the one that is asked for."""
    return depth is not None and (page.pixels.dtype.type is not DEPTHS[depth] or bool(page.bits or page.two_level))


def _is_measured(picture: Picture, page: Page) -> bool:
    """Return whether a page's floats should keep its units. Analysis programs expect counts, and viewers 0 to 1."""
    plain = not (page.icc or page.has_alpha or page.two_level) and page.colour in ("grey", "channels")
    return page.no_data is not None or picture.format in ("FITS", "MRC", "LSM") or (plain and picture.format == "TIFF")


def convert_depth(picture: Picture, page: Page, result: Page, depth: str) -> Page:
    """Return `result`, which is unrounded and in the units of `page`, at this depth.

    Raises TtcError if its values or its missing data cannot be held so.
    """
    dtype, values, (low, high) = DEPTHS[depth], result.pixels, page.value_range
    if page.colour == "lab" or (page.colour == "cmyk" and depth == "float"):
        raise TtcError(f"the depth of {page.colour.upper()} images cannot be changed; convert it to RGB first")
    if depth == "float":
        values = values if _is_measured(picture, page) else (values - np.float32(low)) / np.float32(high - low)
    else:
        least, most, top = page.pixels.min(), page.pixels.max(), np.iinfo(dtype).max
        if np.any(page.no_data) or not np.isfinite([least, most]).all():
            raise TtcError(f"{depth} bits could not mark its missing values; use --depth float")
        if page.pixels.dtype.kind == "f" and page.window:
            raise TtcError("a stack of floats that is too large to hold has no known range; leave out --depth")
        shares = page.pixels.dtype.kind == "f" and least > -0.5 and most < 1.5
        if shares or (page.pixels.dtype.kind == "u" and page.pixels.itemsize <= 2):
            values = values * np.float32(top / high)
        elif least < 0 or most > top:
            raise TtcError(f"{depth} bits cannot hold values from {least:g} to {most:g}; use --depth float")
        values = np.rint(values).clip(0, top)
    details = {key: value for key, value in result.details.items() if key not in ("mode", "key")}
    return replace(result.with_pixels(values.astype(dtype, copy=False)), bits=None, two_level=False, details=details)


def keeps_layout(picture: Picture) -> bool:
    """Return whether the writer of a picture's own format can put pixels of another depth in place of the old."""
    if picture.format == "PNG":
        return len(picture.pages[0].pixels) == 1
    return picture.format in ("FITS", "MRC") or (picture.format == "TIFF" and picture.takes_floats)
