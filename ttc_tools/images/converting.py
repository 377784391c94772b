"""Fitting a picture to another format than its own."""

import struct
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttc_tools.errors import TtcError
from ttc_tools.images import xmp
from ttc_tools.images.colour import is_hdr, profile_of, to_srgb
from ttc_tools.images.picture import ORIENTATION, Page, Picture


class _Capabilities(NamedTuple):
    depth: bool = False
    alpha: bool = False
    frames: bool = False
    metadata: int = 0  # bytes of EXIF, and of XMP. Any at all means an ICC profile too.
    dpi: bool = False
    colour_codes: bool = False
    text: tuple[str, ...] | None = ()  # None for any key


_PLENTY = 2**30
_FORMATS = {
    "TIFF": _Capabilities(depth=True, alpha=True, frames=True, metadata=_PLENTY, dpi=True),
    "PNG": _Capabilities(depth=True, alpha=True, frames=True, metadata=_PLENTY, dpi=True, colour_codes=True, text=None),
    "JPEG": _Capabilities(metadata=65500, dpi=True, text=("comment",)),
    "WEBP": _Capabilities(alpha=True, frames=True, metadata=_PLENTY),
    "AVIF": _Capabilities(depth=True, alpha=True, frames=True, metadata=_PLENTY, colour_codes=True),
    "HEIF": _Capabilities(depth=True, alpha=True, metadata=_PLENTY, colour_codes=True),
    "GIF": _Capabilities(alpha=True, frames=True, text=("comment",)),
    "BMP": _Capabilities(dpi=True),
    "FITS": _Capabilities(),
    "MRC": _Capabilities(),
}
_STACKS = ("TIFF", "FITS", "MRC")  # take planes and values as they are, or refuse them


def _upright_exif(exif: bytes) -> bytes | None:
    """Return EXIF that says upright, or None if it is damaged.

    It is edited in place, since makers' notes hold offsets.
    """
    block = bytearray(exif.removeprefix(b"Exif\0\0"))
    order = "<" if block.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(f"{order}I", block, 4)
        for at in range(start + 2, start + 2 + 12 * struct.unpack_from(f"{order}H", block, start)[0], 12):
            if struct.unpack_from(f"{order}H", block, at)[0] == ORIENTATION:
                struct.pack_into(f"{order}HIHH", block, at + 2, 3, 1, 1, 0)
    except struct.error:
        return None
    return b"Exif\0\0" + block


def _fit_colours(page: Page, name: str, notes: list[str]) -> Page:
    """Return a page in a colour space that the format `name` can describe. HDR that it cannot mark is refused."""
    holds = _FORMATS[name]
    if page.colour_codes and not holds.colour_codes:
        if is_hdr(page):
            raise TtcError(f"{name} cannot say that these values are HDR; write PNG, AVIF or HEIC")
        page = replace(page, icc=profile_of(page), colour_codes=None)
    foreign = page.colour == "lab" or (page.colour == "cmyk" and name not in ("JPEG", "TIFF"))
    if foreign or (page.icc and not holds.metadata):
        notes.append(f"{name} cannot hold its colour space, so it was converted to sRGB")
        dtype = page.pixels.dtype.type
        page = replace(to_srgb(page), icc=None)
        page = page if page.pixels.dtype == dtype else page.as_type(dtype)
    return page


def _fit_samples(page: Page, name: str, notes: list[str]) -> Page:
    """Return a page with the depth and alpha that an everyday format can hold.

    Giving up planes or values is refused.
    """
    holds, pixels = _FORMATS[name], page.pixels
    if len(pixels) > 1 and (not holds.frames or pixels.itemsize > 1):
        raise TtcError(f"{name} cannot hold these frames; write a TIFF")
    if page.colour == "channels" or pixels.shape[3] > page.colours + 1:
        raise TtcError(f"{name} cannot hold {pixels.shape[3]} separate channels; write a TIFF")
    if pixels.dtype.kind != "u" and not (pixels.min() >= 0 and pixels.max() <= page.value_range[1]):
        raise TtcError(f"{name} cannot hold values from {pixels.min():g} to {pixels.max():g}; write a TIFF")
    deep = pixels.itemsize > 1 and holds.depth
    if pixels.dtype != np.uint8 and not (deep and pixels.dtype == np.uint16):
        notes.append(f"{name} cannot hold {pixels.dtype} values, so they were rescaled to {16 if deep else 8} bits")
    if deep and name != "PNG":
        if not page.bits or page.bits > 12:
            notes.append(f"{name} holds only 12 bits")
        return page if pixels.dtype == np.uint16 else page.as_type(np.uint16)
    page = page.as_type(np.uint16 if deep else np.uint8)
    if page.has_alpha and not holds.alpha:
        notes.append(f"{name} cannot hold transparency, so it was filled with white")
        colours, alpha = np.split(page.pixels, [page.colours], axis=3)
        paper = np.float32(0 if page.colour == "cmyk" else 255)
        page = page.with_pixels(np.rint(paper + (colours - paper) * (alpha / np.float32(255))).astype(np.uint8))
    if name == "GIF":
        notes.append("GIF holds only 256 colours, and no partial transparency")
    return page


def convert_picture(picture: Picture, name: str, notes: list[str]) -> Picture:
    """Return the picture, upright, as the format `name` can hold it. What it cannot hold is named in `notes`."""
    holds, pages, lost = _FORMATS[name], picture.main_pages, list(picture.extras)
    lost += ["IPTC"] if picture.iptc and name != "TIFF" else []
    plain = all(page.colour in ("grey", "rgb", "channels") and not (page.bits or page.icc) for page in pages)
    if picture.is_lazy and not (name in _STACKS and plain):
        raise TtcError(f"this stack is too large to be converted to {name}")
    if name not in _STACKS and len(pages) > 1 and picture.format != "JPEG":
        raise TtcError(f"{name} cannot hold these frames; write a TIFF")
    pages = [_fit_colours(page, name, notes) for page in (pages if name in _STACKS else pages[:1])]
    if name in _STACKS:
        pages = [page.as_type(np.uint16) if page.bits else page for page in pages]
        lost += ["frame timing"] if "duration" in pages[0].details else []
    else:
        pages = [_fit_samples(page, name, notes) for page in pages]
    lost += ["further pictures or previews"] if len(pages) < len(picture.pages) else []
    lost += ["DPI"] if picture.dpi and not holds.dpi else []
    text = {key: value for key, value in picture.text.items() if holds.text is None or key in holds.text}
    lost += ["text"] if text != picture.text else []
    exif = _upright_exif(picture.exif) if picture.exif and len(picture.exif) <= holds.metadata else None
    packet = xmp.remove_announcements(picture.xmp, xmp.EVERYTHING, notes) if picture.xmp else None
    packet = packet if packet and len(packet) <= holds.metadata else None
    lost += [what for what, had, has in (("EXIF", picture.exif, exif), ("XMP", picture.xmp, packet)) if had and not has]
    if lost:
        notes.append(f"{name} cannot hold its {', '.join(dict.fromkeys(lost))}")
    timing = ("duration", "loop", *(["default_image"] if name == "PNG" else []))
    if pages[0].details.get("default_image") and name not in ("PNG", "TIFF"):
        pages[0] = pages[0].with_pixels(pages[0].pixels[1:])
        notes.append(f"{name} cannot hold the still picture that stands in for its animation")
    pages = [
        replace(page, orientation=1, untouched=False, details={k: v for k, v in page.details.items() if k in timing})
        for page in pages
    ]
    return Picture(pages, name, None, exif, packet, picture.dpi, text, iptc=picture.iptc, history=picture.history)
