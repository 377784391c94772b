"""JPEG, with what cameras and phones append to it: previews, stereo pairs, gain maps and clips."""

import io
import re
import struct
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, JpegImagePlugin

from ttc_tools.images import xmp
from ttc_tools.images.formats import boxes, pillow
from ttc_tools.images.formats.parts import (
    SIGNATURE,
    TRAILER,
    Part,
    Role,
    keep_parts,
    name_extras,
    original_of,
    repoint_clip,
    splice,
)
from ttc_tools.images.memory import page_of
from ttc_tools.images.picture import Destination, Page, Picture, check_size, check_whole

_START, _END = b"\xff\xd8", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_XMP, _INDEX, _ADOBE = b"http://ns.adobe.com/xap/1.0/\0", b"MPF\0", b"Adobe"
_NAMES = {
    **dict.fromkeys((b"JFIF\0", b"Exif\0", b"ICC_PROFILE\0", _XMP, _INDEX, _ADOBE), ""),
    b"http://ns.adobe.com/xmp/extension/": "extended XMP",
    b"Photoshop 3.0": "IPTC and Photoshop data",
}
_INDEX_ORIGIN = 8  # the index counts from this far into its segment
_PREVIEW, _FRAME, _MAIN = _VIEWS = (1, 2, 3)  # its classes of entry that show the scene
_AUXILIARY = re.compile(rb"hdr-gain-map|HDRGainMap|AuxiliaryImage|urn:com:apple:photo|iso:ts:21496|depthData|depthmap")
_QUALITY = 97  # At 95, rounding undoes much of a faint change to a camera's JPEG.
_LIFTING = threading.Lock()


def _open(data: bytes) -> JpegImagePlugin.JpegImageFile:
    """Open a JPEG with Pillow's limit lifted, since that is below a scanner's size. Our own is checked later."""
    with _LIFTING:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return JpegImagePlugin.JpegImageFile(io.BytesIO(data))
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@dataclass
class _Piece:
    """Holds a stretch of the file: one coded picture, or whatever lies between or after them."""

    data: bytes
    name: str = ""  # empty for a view of the scene, which is processed. All else is copied.
    entry: bytes | None = None  # its row in the multi-picture index


def _segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 255, marker, len(content) + 2) + content


def _split(data: bytes, start: int = 0) -> tuple[list[Part], int]:
    """Return the segments of the picture that begins at `start`, and where it ends.

    Coded data goes with the segment before it.
    """
    parts, at, signatures = [Part(_START)], start + 2, set()
    found = _MARKER.search(data, at)
    while found and found[0] != _END:
        at, marker = found.start(), found[0][1]
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        check_whole(end >= at + 4)  # A segment's length counts its own two bytes.
        found = _MARKER.search(data, end)
        if not (0xE0 <= marker <= 0xEF or marker == 0xFE):
            parts.append(Part(data[at : found.start() if found and marker == 0xDA else end]))
            continue
        content = data[at + 4 : end]
        role: Role = "carried"
        name = next((name for opening, name in _NAMES.items() if content.startswith(opening)), None)
        if marker == 0xEB and content.startswith(b"JP") and (b"c2pa" in content[:64] or content[:4] in signatures):
            signatures.add(content[:4])  # a long one goes on in segments with the same number
            role, name = "false", SIGNATURE
        elif name is None:
            name = "" if marker == 0xFE else f"APP{marker - 0xE0} segment"
        parts.append(Part(data[at:end], role, name, xmp=content[len(_XMP) :] if content.startswith(_XMP) else None))
    check_whole(found)
    assert found
    return [*parts, Part(_END)], found.end()


def _holds(part: Part, opening: bytes) -> bool:
    return part.role != "pixels" and part.data.startswith(opening, 4)


def _index_rows(segment: bytes) -> tuple[str, range]:
    """Return the byte order of a multi-picture index, and where its 16-byte rows are. It is laid out as a TIFF."""
    order = "<" if segment.startswith(b"II", _INDEX_ORIGIN) else ">"
    try:
        at = _INDEX_ORIGIN + struct.unpack_from(f"{order}I", segment, _INDEX_ORIGIN + 4)[0]
        for number in range(struct.unpack_from(f"{order}H", segment, at)[0]):
            tag, _, length, offset = struct.unpack_from(f"{order}HHII", segment, at + 2 + 12 * number)
            if tag == 0xB002 and _INDEX_ORIGIN + offset + length <= len(segment):
                return order, range(_INDEX_ORIGIN + offset, _INDEX_ORIGIN + offset + length - 15, 16)
    except struct.error:
        pass
    return order, range(0)


def _name_of(picture: bytes, kind: int, main: bytes) -> str:
    """Return a name for an auxiliary picture, or "" for a view of the scene.

    Phones give gain and depth maps no class, as some programs do with real pictures.
    """
    if kind in _VIEWS:
        return ""
    ours, first = map(_open, (picture, main))
    marks = b"".join(content for image in (ours, first) for _, content in image.applist)
    if kind or _AUXILIARY.search(marks) or xmp.announces(marks, "appendages") or ours.mode != first.mode:
        return "gain map or other auxiliary picture"
    return ""


def _between(data: bytes) -> list[_Piece]:
    clip = re.search(rb"(?s)\0\0\0.ftyp", data)
    if clip:
        boxes.split(data[clip.start() :])  # raises if it is cut short
    return [_Piece(data, "motion clip" if clip else TRAILER)] if data else []


def _pieces(data: bytes) -> tuple[list[_Piece], bool]:
    """Return the whole file's pieces in order, and whether every picture in its index was found."""
    parts, at = _split(data)
    index = next((part.data for part in parts if _holds(part, _INDEX)), b"")
    order, rows = _index_rows(index)
    entries = [struct.unpack_from(f"{order}IIIHH", index, row) for row in rows]
    pieces = [_Piece(data[:at], entry=struct.pack(">IIIHH", *entries[0]) if entries else None)]
    for entry in entries[1:]:
        # Editors leave the offsets as they were, so a picture may well be straight after the one before.
        places = (max(data.find(index) + _INDEX_ORIGIN + entry[2], at), at)
        start = next((place for place in places if data.startswith(_START, place)), None)
        if start is not None:
            pieces += _between(data[at:start])
            at = _split(data, start)[1]
            name = _name_of(data[start:at], entry[0] >> 16 & 0xFF, pieces[0].data)
            pieces.append(_Piece(data[start:at], name, struct.pack(">IIIHH", *entry)))
    return pieces + _between(data[at:]), sum(piece.entry is not None for piece in pieces) == len(entries)


def read(path: Path, max_megapixels: float) -> Picture:
    """Read a JPEG file, with a page for each view of the scene that it holds."""
    data = path.read_bytes()
    pieces = _pieces(data)[0]
    views = [piece for piece in pieces if not piece.name]
    images = [_open(piece.data) for piece in views]
    check_size(sum(image.width * image.height for image in images), max_megapixels)
    pages = [page_of(image) for image in images]
    for page, image, piece in zip(pages, images, views, strict=True):
        page.secondary = piece is not views[0] and piece.entry is not None and piece.entry[1] == _PREVIEW
        page.details = {
            "qtables": image.quantization,
            "subsampling": JpegImagePlugin.get_sampling(image),
            "progressive": "progressive" in image.info,
        }
    appended = [piece.name for piece in pieces if piece.name and piece.data.strip(b"\0\xff")]
    return pillow.make_picture(images[0], pages, data, name_extras(_split(data)[0]) + appended)


def _encode(page: Page, **options: Any) -> bytes:
    """Encode a page at a high quality, or with the file's own tables wherever they are finer."""
    probe = pillow.encode([Image.new("RGB", (1, 1))], page, "JPEG", quality=_QUALITY)
    floor = JpegImagePlugin.JpegImageFile(io.BytesIO(probe)).quantization
    own = list(page.details.get("qtables", floor).values())
    # Finest of all for every table, since a file may share its tables among channels in any way.
    luma = np.minimum(np.min(own, 0), floor[0])
    chroma = np.minimum(own[1], floor[1]) if len(own) == 2 and page.colour == "rgb" else luma
    options |= {
        "qtables": [luma.tolist(), chroma.tolist()],
        "subsampling": max(page.details.get("subsampling", 0), 0),
        "progressive": page.details.get("progressive", False),
    }
    return pillow.encode(pillow.frames_of(page, []), page, "JPEG", **options)


def _rewrite_view(old: bytes, page: Page, picture: Picture, gone: list[str], notes: list[str]) -> list[bytes]:
    """Return the segments of one picture, with this page's pixels."""
    parts, coded = _split(old)[0], _split(old if page.untouched else _encode(page))[0]
    if picture.stripped:
        shown = pillow.metadata_options(replace(picture, pages=[page]))
        carried = [
            part
            for part in _split(_encode(page.with_pixels(page.pixels[:, :1, :1]), **shown))[0]
            if part.role != "pixels"
        ]
    else:
        carried = keep_parts(parts, picture, notes, lambda packet: _segment(0xE1, _XMP + packet), gone)
    # Adobe's segment says how the colours were coded, so it goes with the encoder's work.
    theirs = [part for part in coded if _holds(part, _ADOBE)]
    ours = [
        replace(
            part,
            data=part.data[:15] + (theirs[0].data[15:16] if theirs else bytes([page.colour == "rgb"])) + part.data[16:],
        )
        if _holds(part, _ADOBE) and len(part.data) > 15
        else part
        for part in carried
    ]
    return splice(coded, ours + ([] if any(_holds(part, _ADOBE) for part in ours) else theirs), head=1)


def _new_index(entries: list[bytes]) -> bytes:
    fields = (b"MM\0*", 8, 3, 0xB000, 7, 4, b"0100", 0xB001, 4, 1, len(entries), 0xB002, 7, 16 * len(entries), 50, 0)
    rows = b"".join(entry[:12] + bytes(4) for entry in entries)  # the last four bytes number other rows
    return _segment(0xE2, _INDEX + struct.pack(">4sIHHHI4sHHIIHHIII", *fields) + rows)


def _with_true_index(main: list[bytes], pieces: list[_Piece], reuse: bool) -> bytes:
    """Join the main picture's segments, with an index that is true of the pieces that follow it."""
    entries = [piece.entry for piece in pieces if piece.entry]
    place = next((n for n, segment in enumerate(main) if segment[1] == 0xE2 and segment.startswith(_INDEX, 4)), None)
    if place is None:
        place = next(n for n, segment in enumerate(main) if n and segment[1] not in (0xE0, 0xE1))
        main.insert(place, b"")
    if not reuse:
        main[place] = _new_index(entries) if len(entries) > 1 else b""
    index, at = bytearray(main[place]), sum(map(len, main))
    spans = [(at, 0)]
    for piece in pieces[1:]:
        if piece.entry:
            spans.append((len(piece.data), at - sum(map(len, main[:place])) - _INDEX_ORIGIN))
        at += len(piece.data)
    order, rows = _index_rows(main[place])
    for row, span in zip(rows, spans, strict=False):
        struct.pack_into(f"{order}II", index, row + 4, *span)
    return b"".join([*main[:place], index, *main[place + 1 :]])


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as JPEG, with the original's segments and whatever was appended to it."""
    original, notes = original_of(picture), destination.notes
    if not original:
        file.write(_encode(picture.pages[0], **pillow.metadata_options(picture)))
        return
    pieces, complete = _pieces(original)
    if not complete and not picture.stripped:
        notes.append("its index (MPF) named pictures that the file does not hold, and no longer does")
    rest = b"".join(piece.data for piece in pieces[1:])
    gone = [thing for thing, mark in (("clip", b"ftyp"), ("gain map", _START + b"\xff")) if mark not in rest]
    pieces = [piece for piece in pieces if not (piece.name and picture.stripped)]
    views = [piece for piece in pieces if not piece.name]
    for piece, page in zip(views[1:], picture.pages[1:], strict=True):
        piece.data = b"".join(_rewrite_view(piece.data, page, picture, [], notes))
    main = _rewrite_view(pieces[0].data, picture.pages[0], picture, gone, notes)
    whole = [_with_true_index(main, pieces, complete and not picture.stripped), *(piece.data for piece in pieces[1:])]
    file.write(repoint_clip(b"".join(whole), original))
