"""The user's own names for the dimensions of a file, where the file does not give them or gives them wrongly."""

import math
import re
from dataclasses import replace

from ttc_tools.errors import TtcError
from ttc_tools.images.picture import Colour, Page, axes_of


def check_axes(axes: str | None) -> None:
    """Raise TtcError unless these could be the axes of some file."""
    if axes is None:
        return
    if not (isinstance(axes, str) and re.fullmatch("[TZCS]*YX[CS]?", axes) and len(set(axes)) == len(axes)):
        raise TtcError(f"axes must be any of T, Z and C, then YX, then C or S if there are colours, not {axes!r}")


def _first_move(places: tuple[int, ...]) -> int:
    return next(frame for frame, place in enumerate(places) if place)


def _frame_dimensions(page: Page) -> list[int]:
    """Return the lengths, other than 1, of the dimensions that a page's frames fill, the slowest first."""
    changes = sorted((places for places in page.axes.values() if any(places)), key=_first_move)
    for sizes in (page.frame_shape, [max(places) + 1 for places in reversed(changes)]):
        if math.prod(sizes) == len(page.pixels):
            return [size for size in sizes if size > 1]
    return [len(page.pixels)]


def _colour(page: Page, letter: str) -> Colour:
    """Return what a page's samples are if they are named by this letter: S for colour, or C for channels."""
    if letter == "S" and page.colour == "channels":
        if page.colours > 4:
            raise TtcError(f"its {page.colours} channels cannot be colours")
        return "rgb" if page.colours > 2 else "grey"
    return "channels" if letter == "C" and page.pixels.shape[3] > 1 else page.colour


def with_axes(page: Page, axes: str | None) -> Page:
    """Return the page as `axes` describes it: the letters before YX name its frames, and one after it its samples.

    Whatever they leave out stays as the file has it. Raises TtcError if they do not fit.
    """
    if axes is None:
        return page
    (before, after), sizes = axes.split("YX"), _frame_dimensions(page)
    # Files store colours as whole planes too, and arrays of those have them before Y.
    if page.pixels.shape[3] > 1 and not after and len(before) > len(sizes):
        before, after = before[:-1], before[-1]
        if after in "TZ":
            raise TtcError(f"it holds colours where {axes} has {after}; end it with S, or with C for dyes")
    if "S" in before or (before and sizes and len(before) != len(sizes)):
        shape = " × ".join(map(str, [*sizes, *page.pixels.shape[1 : 3 + (page.pixels.shape[3] > 1)]]))
        raise TtcError(f"the axes {axes} do not fit its shape, {shape}")
    return replace(page, colour=_colour(page, after), axes=axes_of(before, sizes) if before and sizes else page.axes)


def with_own_axes(result: Page, original: Page) -> Page:
    """Undo `with_axes`, so that the result is written as the original was."""
    return replace(result, colour=original.colour, axes=original.axes)
