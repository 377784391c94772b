"""Reading and writing GIF."""

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from ttc_tools.images.formats import pillow
from ttc_tools.images.formats.parts import (
    SIGNATURE,
    Part,
    Role,
    keep_parts,
    name_extras,
    original_of,
    splice,
    trailer_parts,
)
from ttc_tools.images.memory import pil_of
from ttc_tools.images.picture import Destination, Page, Picture, check_whole

_XMP = b"\x21\xff\x0bXMP DataXMP"
_XMP_END = bytes([1, *range(255, -1, -1), 0])  # leads a reader that takes the packet for blocks to its end
_LOOP = b"\x21\xff\x0bNETSCAPE2.0"
_KINDS: dict[bytes, tuple[Role, str]] = {
    b"\x2c": ("pixels", ""),
    b"\x21\xf9": ("pixels", ""),
    _LOOP: ("pixels", ""),
    b"\x21\xfe": ("carried", ""),
    _XMP: ("carried", "XMP"),
    b"\x21\xff\x0bICCRGBG1": ("display", "ICC profile"),
    b"\x21\xff\x0bC2PA_GIF": ("false", SIGNATURE),
}


def _palette_length(flags: bytes) -> int:
    check_whole(flags)
    return 6 << (flags[0] & 7) if flags[0] & 128 else 0


def _split(data: bytes) -> list[Part]:
    """Return a file's header, blocks and trailer as parts. Raises TtcError if it is cut short."""
    at, late = 13 + _palette_length(data[10:11]), False
    parts = [Part(b"GIF89a" + data[6:at])]
    while (start := data[at : at + 1]) != b";":
        check_whole(start)
        if start not in b",!":  # padding
            at += 1
            continue
        end = at + (11 + _palette_length(data[at + 9 : at + 10]) if start == b"," else 2)
        while end < len(data) and data[end]:
            end += data[end] + 1
        block, at, late = data[at : end + 1], end + 1, late or start == b","
        other: tuple[Role, str] = ("carried", f"{block[3:11].decode('latin-1').strip()} extension")
        role, name = next((kind for opening, kind in _KINDS.items() if block.startswith(opening)), other)
        packet = block[len(_XMP) : -len(_XMP_END)] if block.startswith(_XMP) and block.endswith(_XMP_END) else None
        parts.append(Part(block, role, name, late, packet))
    return [*parts, Part(b";"), *trailer_parts(data[at + 1 :])]


def read(path: Path, max_megapixels: float) -> Picture:
    """Read a GIF file with all its frames."""
    data = path.read_bytes()
    parts, image = _split(data), GifImagePlugin.GifImageFile(io.BytesIO(data))
    return pillow.make_picture(image, [pillow.decode(image, max_megapixels)], data, name_extras(parts))


def _as_changes(frames: np.ndarray) -> np.ndarray:
    """Return opaque RGB frames made clear where they repeat the one before, if that lets each fit a palette exactly."""
    changed = np.concatenate(
        [np.ones_like(frames[:1, ..., :1], bool), (frames[1:] != frames[:-1]).any(3, keepdims=True)]
    )
    changes = np.pad(frames, [(0, 0)] * 3 + [(0, 1)], constant_values=255) * changed
    return changes if all(Image.fromarray(frame).getcolors(256) for frame in changes) else frames


def _frame(image: Image.Image) -> Image.Image:
    """Return a frame with a palette, and with one clear colour or none, which is all that a GIF can hold."""
    if image.mode not in ("L", "RGB"):
        pixels = np.asarray(image.convert("RGBA"))
        solid = pixels[..., 3:] > 127
        image = Image.fromarray((pixels | np.array([0, 0, 0, 255], np.uint8)) * solid)
        image = image.convert("RGB") if solid.all() else image
    image = pillow.to_palette(image) or image
    if "transparency" in image.info:
        image.info["transparency"] = image.info["transparency"].index(0)
    return image


def _encode(page: Page, **options: object) -> bytes:
    """Return a page's frames as the bytes of a GIF with no metadata but `options`."""
    pixels = page.stored
    if len(pixels) > 1:
        options["disposal"] = 2 if page.has_alpha else 1
        pixels = _as_changes(pixels) if pixels.shape[3] == 3 else pixels
    return pillow.encode([_frame(pil_of(frame, page.colour)) for frame in pixels], page, "GIF", **options)


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as GIF, with the original's extension blocks."""
    page, original = picture.pages[0], original_of(picture)
    if not original:
        file.write(_encode(page, **pillow.metadata_options(picture)))
        return
    coded = _split(original if page.untouched else _encode(page))
    carried = keep_parts(_split(original), picture, destination.notes, lambda packet: _XMP + packet + _XMP_END)
    file.writelines(splice(coded, carried, head=1 + coded[1].data.startswith(_LOOP)))
