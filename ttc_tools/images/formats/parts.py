"""Files that are a row of segments or chunks, called parts here, and the rule for which of them outlive new pixels."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from ttc_tools.images import xmp
from ttc_tools.images.picture import Picture

SIGNATURE = "C2PA signature"
TRAILER = "data after the picture"

Role = Literal[
    "pixels",  # the encoder's own, which it writes anew
    "display",  # says how to show the pixels, so it stays when metadata is stripped
    "carried",
    "false",  # true of the old pixels only
]


@dataclass(frozen=True)
class Part:
    """This is one segment, chunk or box of a file, with what it is for."""

    data: bytes
    role: Role = "pixels"
    name: str = ""  # what a note calls it; empty if `Picture` holds its meaning for other formats too
    late: bool = False  # it comes after the pixels
    xmp: bytes | None = None  # the packet, if it holds one


def name_extras(parts: Iterable[Part]) -> list[str]:
    """Return the names of the parts that only this format can hold."""
    return list(dict.fromkeys(part.name for part in parts if part.name and part.role != "pixels"))


def is_kept(role: Role, name: str, picture: Picture, notes: list[str]) -> bool:
    """Return whether a part of this role is written again, and add a note if it is dropped for being false."""
    if role == "false" and not picture.stripped:
        notes.append(f"its {name} was dropped: it does not hold for the new pixels")
    return role == "display" or (role == "carried" and not picture.stripped)


def keep_parts(
    parts: Iterable[Part], picture: Picture, notes: list[str], wrap: Callable[[bytes], bytes], gone: Iterable[str] = ()
) -> list[Part]:
    """Return the parts to write again.

    XMP no longer announces what is `gone`, and `wrap` makes a part's bytes from an edited packet.
    """
    result = []
    for part in parts:
        if is_kept(part.role, part.name, picture, notes):
            packet = part.xmp and xmp.remove_announcements(part.xmp, ["signature", *gone], notes)
            if packet == part.xmp:
                result.append(part)
            elif packet:
                result.append(replace(part, data=wrap(packet), xmp=packet))
    return result


def splice(coded: list[Part], carried: list[Part], head: int) -> list[bytes]:
    """Return the bytes of an encoder's parts with the carried ones among them.

    Early ones go after the first `head` of the encoder's, and late ones before its last, which ends the picture.
    """
    pixels = [part for part in coded if part.role == "pixels"]
    early, late, after = (
        [part for part in carried if (part.late, part.name == TRAILER) == place]
        for place in ((False, False), (True, False), (True, True))
    )
    return [part.data for part in (*pixels[:head], *early, *pixels[head:-1], *late, pixels[-1], *after)]


def trailer_parts(data: bytes) -> list[Part]:
    """Return a part for the bytes that follow a picture, if there are any."""
    return [Part(data, "carried", TRAILER, late=True)] if data else []


def repoint_clip(new: bytes, original: bytes) -> bytes:
    """Return a new file in which Samsung's record of a motion photo's clip points to where that clip now is."""
    mark = b"MotionPhoto_Datampv2"  # The clip's place in the file and its length follow this.
    at = new.rfind(mark) + len(mark)
    if mark not in new or len(new) < at + 8:
        return new
    start, length = struct.unpack_from(">II", new, at)
    place = new.rfind(original[start : start + length]) if length and start + length <= len(original) else -1
    return new if place < 0 else b"".join([new[:at], place.to_bytes(4), new[at + 4 :]])


def original_of(picture: Picture) -> bytes | None:
    """Return the bytes of the file that a picture was read from, or None if it comes from elsewhere."""
    return picture.original if isinstance(picture.original, bytes) else None
