"""What FFmpeg does not tell or keep of a clip's container: its stated length, its XMP and its maker's data."""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from ttc_tools.images.formats.boxes import read_header
from ttc_tools.images.picture import check_whole

_XMP_ID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")  # It opens the `uuid` box that holds XMP.
_SEGMENT_ID = bytes.fromhex("18538067")  # Matroska's segment holds all of the file but its header.
_MOST_BOXES = 10**6  # A day of fragments has fewer, and a damaged file is not followed further.
# FFmpeg writes these boxes afresh, or reads them as tags.
_KNOWN = b"ftyp moov mdat free skip wide moof mfra sidx styp meta chpl loci name titl auth dscp cprt gnre yrrc".split()


class _Box(NamedTuple):
    kind: bytes
    start: int  # of its content
    end: int


def _boxes(file: BinaryIO, at: int, end: int) -> Iterator[_Box]:
    """Yield the boxes of an MP4 or MOV between two places, without reading their contents."""
    for _ in range(_MOST_BOXES):
        file.seek(at)
        box = _Box(*read_header(file.read(16), at, end))
        if box.start > min(end, box.end):
            return
        yield box
        at = box.end


def _matroska_end(file: BinaryIO) -> int:
    """Return where a Matroska file says that it ends, or 0 if it was written live and does not say."""
    file.seek(0)
    head = file.read(1024)
    at = head.find(_SEGMENT_ID) + len(_SEGMENT_ID)
    # The first byte's leading zeros give the number's width. A number of all ones means that it is unknown.
    width = 9 - int.from_bytes(head[at : at + 1]).bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(head[at : at + width]) & unknown
    return 0 if size == unknown or _SEGMENT_ID not in head else at + width + size


def _avi_end(file: BinaryIO) -> int:
    """Return where the last of an AVI's RIFF chunks says that it ends. One that was written to a pipe does not say."""
    at = file.seek(0)
    while (header := file.read(8)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        if size in (0, 2**32 - 1):
            break
        at = file.seek(at + at % 2 + 8 + size)
    return at


def check_length(file: BinaryIO, demuxer: str) -> None:
    """Raise TtcError if a clip is shorter than its container says. MPEG-TS states no length."""
    size = file.seek(0, os.SEEK_END)
    if "mp4" in demuxer:
        check_whole(all(box.end <= size for box in _boxes(file, 0, size) if box.kind in _KNOWN))
    elif "matroska" in demuxer:
        check_whole(_matroska_end(file) <= size)
    elif demuxer == "avi":
        check_whole(_avi_end(file) <= size)


def read_extras(file: BinaryIO) -> tuple[bytes | None, list[str]]:
    """Return the XMP packet of an MP4 or MOV, and the names of the boxes in which its maker keeps data of its own."""
    size = file.seek(0, os.SEEK_END)
    found = list(_boxes(file, 0, size))
    for parent in (b"moov", b"udta"):
        inside = [child for box in found if box.kind == parent for child in _boxes(file, box.start, min(box.end, size))]
        found += [box for box in inside if parent == b"udta" or box.kind in (b"udta", b"uuid")]
    packet, names = None, []
    for kind, start, end in found:
        file.seek(start)
        if end <= size and (kind == b"XMP_" or (kind == b"uuid" and file.read(16) == _XMP_ID)):
            packet = file.read(max(end - file.tell(), 0))
        elif kind not in (*_KNOWN, b"udta") and kind.replace(b" ", b"").isalnum():
            names.append(kind.decode())
    return packet, list(dict.fromkeys(names))


def append_xmp(file: BinaryIO, packet: bytes) -> None:
    """Add an XMP packet to the end of a finished MP4 or MOV, where it moves nothing else."""
    file.seek(0, os.SEEK_END)
    file.write((24 + len(packet)).to_bytes(4) + b"uuid" + _XMP_ID + packet)
