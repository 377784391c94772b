"""Reading and writing PNG and APNG."""

import io
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin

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
from ttc_tools.images.memory import page_of, pil_of
from ttc_tools.images.picture import Destination, Page, Picture, check_size, check_whole

_EFFORT = 2  # higher levels take several times as long to save a few per cent
_XMP = b"XML:com.adobe.xmp\0"
_PALETTE = 3  # the colour type
_ROLES: dict[Role, bytes] = {
    "pixels": b"IHDR PLTE tRNS IDAT IEND acTL fcTL fdAT iDOT",
    "display": b"iCCP sRGB gAMA cHRM cICP mDCV cLLI mDCv cLLi sBIT pHYs bKGD sCAL pCAL",
    "carried": b"tIME sPLT sTER",
    "false": b"caBX dSIG hIST",
}
_NAMES = dict.fromkeys(b"iCCP sRGB cICP pHYs eXIf tEXt zTXt iTXt".split(), "") | {b"caBX": SIGNATURE}


def _chunk(kind: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def _xmp_chunk(packet: bytes) -> bytes:
    return _chunk(b"iTXt", _XMP + bytes(4) + packet)


def _split(data: bytes) -> list[Part]:
    """Return a file's signature, chunks and trailer as parts. Raises TtcError if it is cut short."""
    parts, at, kind, late = [Part(data[:8])], 8, b"", False
    while kind != b"IEND":
        kind, end = data[at + 4 : at + 8], at + 12 + int.from_bytes(data[at : at + 4])
        check_whole(end <= len(data))
        late = late or kind == b"IDAT"
        # A capital at the end of an unknown chunk's name forbids copying it to new pixels.
        unknown: Role = "false" if kind[3:].isupper() else "carried"
        role = next((role for role, kinds in _ROLES.items() if kind in kinds.split()), unknown)
        packet = None
        if kind == b"iTXt" and data.startswith(_XMP + b"\0", at + 8):
            packet = data[at + 10 + len(_XMP) : end - 4].split(b"\0", 2)[-1]
        parts.append(Part(data[at:end], role, _NAMES.get(kind, f"{kind.decode('latin-1')} chunk"), late, packet))
        at = end
    return parts + trailer_parts(data[at:])


def read(path: Path, max_megapixels: float) -> Picture:
    """Read a PNG file with all its frames, at its full depth."""
    data = path.read_bytes()
    parts, image = _split(data), PngImagePlugin.PngImageFile(io.BytesIO(data))
    depth, key, notes = data[24], image.info.get("transparency"), []
    narrow_grey = image.mode == "L" and depth < 8
    if image.n_frames == 1 and (depth == 16 or (narrow_grey and key is not None)):
        import imagecodecs  # Pillow would cut deep colour to 8 bits

        check_size(image.width * image.height, max_megapixels)
        page = replace(page_of(imagecodecs.png_decode(data)), icc=image.info.get("icc_profile"))
        page.details = {"mode": image.mode, "key": key if depth == 16 else int(key or 0) * 255 // (2**depth - 1)}
    else:
        page = pillow.decode(image, max_megapixels)
        if depth == 16:
            notes.append("its 16-bit animation was cut to 8 bits")
    if narrow_grey:
        notes.append(f"its {depth}-bit grey was written with 8 bits")
    page.colour_codes = next(((part.data[8], part.data[9]) for part in parts if part.data[4:8] == b"cICP"), None)
    return replace(pillow.make_picture(image, [page], data, name_extras(parts)), notes=notes)


def _alpha_to_key(frame: np.ndarray, key: Any) -> np.ndarray:
    """Return a frame without alpha, in which the one colour `key` stands for transparent."""
    colours, clear = frame[..., :-1].copy(), frame[..., -1] == 0
    colours[(colours == key).all(2) & ~clear, 0] ^= 1  # or it would turn transparent
    colours[clear] = key
    return colours


def _encode(page: Page, notes: list[str]) -> list[Part]:
    """Return a page as the chunks of a PNG with no metadata."""
    key = None if page.details.get("mode") in ("1", "P") else page.details.get("key")
    frame = page.stored[0] if key is None else _alpha_to_key(page.stored[0], key)
    if frame.itemsize > 1:
        import imagecodecs

        data = bytes(imagecodecs.png_encode(np.array(frame, np.uint16, order="C"), level=_EFFORT))
    else:
        frames = pillow.frames_of(page, notes) if key is None else [pil_of(frame, page.colour)]
        data = pillow.encode(frames, page, "PNG", compress_level=_EFFORT)
    parts = _split(data)
    if key is not None:
        parts.insert(2, Part(_chunk(b"tRNS", np.array(key, ">u2").tobytes())))
    return parts


def _from_elsewhere(picture: Picture) -> list[Part]:
    """Return the chunks for another format's metadata, as Pillow writes them around a single pixel."""
    chunks, page = PngImagePlugin.PngInfo(), picture.pages[0]
    for key, value in picture.text.items():
        chunks.add_text(key, value)
    if picture.xmp:
        chunks.add(b"iTXt", _XMP + bytes(4) + picture.xmp)
    if page.colour_codes:
        chunks.add(b"cICP", bytes([*page.colour_codes, 0, 1]))
    return _split(
        pillow.encode([Image.new("L", (1, 1))], page, "PNG", pnginfo=chunks, **pillow.metadata_options(picture))
    )


def _for_new_layout(part: Part, old: bytes, new: bytes) -> Part:
    """Return a chunk as it must be if the depth and colour type change from `old` to `new`.

    Two kinds depend on those.
    """
    if part.data[4:8] == b"bKGD" and (old != new or new[1] == _PALETTE):
        return replace(part, role="false")
    if part.data[4:8] == b"sBIT" and old != new:
        bits = part.data[8:-4].ljust(4, b"\x08")[: {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}[new[1]]]
        return replace(part, data=_chunk(b"sBIT", bytes(min(count, max(new[0], 8)) for count in bits)))
    return part


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as PNG, with the original's chunks."""
    page, original, notes = picture.pages[0], original_of(picture), destination.notes
    parts = _split(original) if original else _from_elsewhere(picture)
    if original and page.untouched:  # a palette's indices may be labels
        stays = [part for part in parts if part.role == "pixels" or keep_parts([part], picture, notes, _xmp_chunk)]
        file.writelines(part.data for part in stays if part.data[4:8] != b"iDOT")  # which holds offsets
        return
    coded = _encode(page, notes)
    parts = [_for_new_layout(part, parts[1].data[16:18], coded[1].data[16:18]) for part in parts]
    file.writelines(splice(coded, keep_parts(parts, picture, notes, _xmp_chunk), head=2))
