"""BMP. Pillow writes only the short header, which has no room for alpha or a colour space."""

import io
import struct
from pathlib import Path
from typing import BinaryIO

from PIL import BmpImagePlugin

from ttc_tools.images.formats import pillow
from ttc_tools.images.formats.parts import TRAILER, original_of
from ttc_tools.images.picture import Destination, Picture, check_whole

# Offsets in the file
_MASKS, _COLOUR_SPACE, _PROFILE, _LONGEST = 54, 70, 126, 138
_FILE_HEADER = 14
_RUN_LENGTH, _BIT_FIELDS = (1, 2), 3


def _number(data: bytes, at: int, size: int = 4) -> int:
    return int.from_bytes(data[at : at + size], "little", signed=True)


def _split(data: bytes) -> tuple[bytes, bytes, bytes]:
    """Return the header's description of colour, the profile that it points to, and what else follows the pixels."""
    header_end = _FILE_HEADER + _number(data, _FILE_HEADER)
    check_whole(max(header_end, 26) <= len(data))
    if header_end < _MASKS:  # OS/2's header
        return b"", b"", b""
    rows = (_number(data, 18) * _number(data, 28, 2) + 31) // 32 * 4 * abs(_number(data, 22))
    end = max(_number(data, 10), header_end) + (_number(data, 34) if _number(data, 30) in _RUN_LENGTH else rows)
    profile = b""
    if header_end == _LONGEST and (length := _number(data, _PROFILE + 4)):
        start = _FILE_HEADER + _number(data, _PROFILE)
        profile, end = data[start : start + length], max(end, start + length)
    check_whole(end <= len(data))
    return data[_COLOUR_SPACE:header_end] if header_end in (122, _LONGEST) else b"", profile, data[end:]


def read(path: Path, max_megapixels: float) -> Picture:
    """Read a BMP file."""
    data = path.read_bytes()
    (colour_space, profile, rest), image = _split(data), BmpImagePlugin.BmpImageFile(io.BytesIO(data))
    page = pillow.decode(image, max_megapixels)
    page.icc = profile if colour_space.startswith(b"DEBM") else None
    return pillow.make_picture(image, [page], data, [TRAILER] if rest.strip(b"\0") else [])


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as BMP, with the original's colour space and any trailing data."""
    page, original = picture.pages[0], original_of(picture)
    coded = pillow.encode(pillow.frames_of(page, destination.notes), page, "BMP", **pillow.metadata_options(picture))
    colour_space, profile, rest = _split(original) if original else (b"", b"", b"")
    header, body = bytearray(coded[:_MASKS]), memoryview(coded)[_MASKS:]
    if colour_space or page.has_alpha:
        header += struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000 * page.has_alpha)
        header += colour_space or b"BGRs".ljust(52, b"\0")
        struct.pack_into("<I", header, 30, _BIT_FIELDS * page.has_alpha)
    if profile:
        struct.pack_into("<I", header, _PROFILE, len(header) + len(body) - _FILE_HEADER)
    pixels_at = _number(coded, 10) + len(header) - _MASKS
    struct.pack_into("<I4xII", header, 2, len(header) + len(body) + len(profile), pixels_at, len(header) - _FILE_HEADER)
    file.writelines([header, body, profile, b"" if picture.stripped else rest])
