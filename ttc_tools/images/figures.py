"""Writing figures about a result: contact sheets, animations, residuals and noise maps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ttc_tools.errors import TtcError
from ttc_tools.images.colour import to_srgb
from ttc_tools.images.files import format_of, write_picture
from ttc_tools.images.memory import page_of
from ttc_tools.images.picture import Page, Picture

_GAP = 4
_EXCERPT = 512


def to_display(page: Page) -> np.ndarray:
    """Return a page's first frame as 8-bit sRGB, in HWC."""
    page = to_srgb(replace(page.with_pixels(page.pixels[:1]), no_data=None)).as_type(np.uint8)
    return page.pixels[0][..., [0, 1, 2] if page.colour == "rgb" else [0, 0, 0]]


def thumbnail(page: Page) -> Page:
    """Return a page's first frame, reduced until it is small enough to show many times over."""
    image = Image.fromarray(to_display(page))
    factor = min(1, _EXCERPT / (image.width * image.height) ** 0.5)
    return page_of(image.resize([max(round(side * factor), 1) for side in image.size], Image.Resampling.BICUBIC))


def centre_crop(page: Page) -> Page:
    """Return the middle of a page's first frame at full size, small enough to show many times over."""
    height, width = page.pixels.shape[1:3]
    top, left = (max(side - _EXCERPT, 0) // 2 for side in (height, width))
    middle = np.s_[:1, top : top + _EXCERPT, left : left + _EXCERPT]
    return replace(
        page.with_pixels(page.pixels[middle]), axes={}, no_data=None if page.no_data is None else page.no_data[middle]
    )


def make_grid(rows: np.ndarray) -> np.ndarray:
    """Lay out (rows, columns, H, W, C) images from 0 to 1 as one 8-bit RGB image."""
    framed = np.pad(rows, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=1)
    return to_display(page_of(np.vstack([np.hstack(row) for row in framed])))


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Write an HW or HWC array in the format that the path implies."""
    write_picture(path, Picture([page_of(pixels)]))


def _sheet_steps(steps: int) -> list[int]:
    """Return up to six step counts to show, closer together early on, where most changes."""
    return sorted({round(steps * share) for share in (0, 0.1, 0.25, 0.5, 0.75, 1)})


def _write_sheet(path: Path, frames: Sequence[np.ndarray]) -> None:
    """Write a few of the frames side by side, each with its number of steps below it."""
    height, width = frames[0].shape[:2]
    shown, caption = _sheet_steps(len(frames) - 1), max(height // 16, 16)
    sheet = Image.new("RGB", (len(shown) * (width + _GAP) - _GAP, height + caption), "white")
    for column, step in enumerate(shown):
        left = column * (width + _GAP)
        sheet.paste(Image.fromarray(frames[step]), (left, 0))
        ImageDraw.Draw(sheet).text((left + 2, height + 1), f"step {step}", "black", font_size=caption * 0.75)
    write_image(path, np.asarray(sheet))


def check_animation(path: Path) -> None:
    """Raise TtcError unless the path names a format that ttc writes animations in."""
    if format_of(path) not in ("GIF", "WEBP"):
        raise TtcError(f"cannot animate as {path}: use .gif or .webp")


def _write_animation(path: Path, frames: Sequence[np.ndarray]) -> None:
    pace = min(max(3000 // len(frames), 80), 600)
    timing = {"duration": [*[pace] * (len(frames) - 1), 1500], "loop": 0}
    write_picture(path, Picture([Page(np.stack(frames), "rgb", details=timing)]))


def write_steps(frames: Sequence[np.ndarray], sheet: Path | None, animation: Path | None) -> None:
    """Write a contact sheet, an animation, or both, in which `frames[k]` is the RGB image after k steps."""
    if sheet:
        _write_sheet(sheet, frames)
    if animation:
        _write_animation(animation, frames)


def _write_measures(path: Path, picture: Picture, measures: list[Page]) -> None:
    """Write a page of measurements for each page of a picture. A stack keeps its axes."""
    pages, laid_out = list[Page](), False
    for old, page in zip(picture.pages, measures, strict=True):
        if (
            page.pixels.dtype == np.float32
            and page.pixels.shape == old.pixels.shape
            and old.details.get("photometric") in (1, 2)
        ):
            page.details, laid_out = old.details | {"tags": ()}, True
        if not old.secondary or not pages:
            pages.append(page)
    write_picture(path, Picture(pages, "TIFF" if laid_out else ""))


def write_residual(path: Path, before: Picture, after: Picture) -> None:
    """Write the input minus the output: in a TIFF as floats in the input's own units, and elsewhere around mid-grey."""
    pages, shown = [], format_of(path) != "TIFF"
    for old, new in zip(before.pages, after.pages, strict=True):
        removed = np.subtract(old.pixels, new.pixels, dtype=np.result_type(old.pixels, np.float32))[..., : old.colours]
        page = Page(removed.astype(np.float32), "channels" if old.colour == "lab" else old.colour)
        pages.append(page.with_pixels(removed / np.ptp(old.value_range) + 0.5).as_type(np.uint8) if shown else page)
    _write_measures(path, before, pages)


def write_noise_map(path: Path, picture: Picture, maps: list[Page]) -> None:
    """Write maps of the noise: in a TIFF as floats in the picture's own units, and elsewhere with the most as white."""
    if format_of(path) != "TIFF":
        most = max(page.pixels.max() for page in maps) or 1
        maps = [page.with_pixels(page.pixels / most).as_type(np.uint8) for page in maps]
    _write_measures(path, picture, maps)
