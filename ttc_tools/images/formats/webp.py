"""Reading and writing WebP."""

import io
from pathlib import Path
from typing import BinaryIO

from PIL import WebPImagePlugin

from ttc_tools.images.formats import pillow
from ttc_tools.images.formats.parts import (
    SIGNATURE,
    TRAILER,
    Part,
    Role,
    keep_parts,
    name_extras,
    original_of,
    splice,
    trailer_parts,
)
from ttc_tools.images.picture import Destination, Picture, check_size, check_whole

_KINDS: dict[bytes, tuple[Role, str]] = {
    **dict.fromkeys((b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF"), ("pixels", "")),
    b"ICCP": ("display", ""),
    b"EXIF": ("carried", ""),
    b"XMP ": ("carried", ""),
    b"C2PA": ("false", SIGNATURE),
}
_FLAGS = {b"ICCP": 32, b"EXIF": 8, b"XMP ": 4, b"ANIM": 2}
_ALPHA_FLAG = 16
_MOST_MEGAPIXELS = 178.9  # Pillow decodes no more.


def _chunk(kind: bytes, content: bytes) -> bytes:
    return kind + len(content).to_bytes(4, "little") + content + bytes(len(content) % 2)


def _split(data: bytes) -> list[Part]:
    """Return a file's chunks and trailer as parts. Raises TtcError if it is cut short."""
    parts, at, size = [], 12, 8 + int.from_bytes(data[4:8], "little")
    check_whole(size <= len(data))
    while at + 8 <= size:
        kind, content = data[at : at + 4], data[at + 8 : at + 8 + int.from_bytes(data[at + 4 : at + 8], "little")]
        role, name = _KINDS.get(kind, ("carried", f"{kind.decode('latin-1')} chunk"))
        parts.append(Part(_chunk(kind, content), role, name, kind != b"ICCP", content if kind == b"XMP " else None))
        at += len(parts[-1].data)
    return parts + trailer_parts(data[size:])


def read(path: Path, max_megapixels: float) -> Picture:
    """Read a WebP file with all its frames."""
    data = path.read_bytes()
    parts = _split(data)
    for canvas in (part.data for part in parts if part.data.startswith(b"VP8X")):  # Opening it allocates this.
        width, height = (1 + int.from_bytes(canvas[at : at + 3], "little") for at in (12, 15))
        check_size(width * height, min(max_megapixels, _MOST_MEGAPIXELS))
    image = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
    page = pillow.decode(image, max_megapixels)
    # Pillow does not tell. A frame's own chunk follows its 24 bytes of header.
    page.details["lossless"] = any(b"VP8L" in (part.data[:4], part.data[24:28]) for part in parts)
    page.details["background"] = image.info.get("background", (0, 0, 0, 0))
    return pillow.make_picture(image, [page], data, name_extras(parts))


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as WebP, with the original's chunks. It is lossless if that was."""
    page, original = picture.pages[0], original_of(picture)

    def coded(**options: object) -> bytes:
        options |= {"lossless": page.details.get("lossless", False), "quality": 95, "exact": True}
        options["background"] = page.details.get("background", (0, 0, 0, 0))
        return pillow.encode(pillow.frames_of(page, destination.notes), page, "WEBP", **options)

    if not original:
        file.write(coded(**pillow.metadata_options(picture)))
        return
    carried = keep_parts(_split(original), picture, destination.notes, lambda packet: _chunk(b"XMP ", packet))
    after = [carried.pop().data] if carried and carried[-1].name == TRAILER else []
    pixels = [part for part in _split(original if page.untouched else coded()) if part.data[:4] != b"VP8X"]
    chunks = splice([*pixels, Part(b"")], carried, head=0)
    if len(chunks) > 2:  # anything beyond one coded picture needs the extended header
        flags = sum(_FLAGS.get(kind, 0) for kind in {chunk[:4] for chunk in chunks}) + _ALPHA_FLAG * page.has_alpha
        size = b"".join((side - 1).to_bytes(3, "little") for side in page.stored.shape[2:0:-1])
        chunks.insert(0, _chunk(b"VP8X", flags.to_bytes(4, "little") + size))
    file.writelines([_chunk(b"RIFF", b"".join([b"WEBP", *chunks])), *after])
