"""A TIFF's directories as the bytes that they are, which tifffile interprets and partly passes over."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tifffile

from ttc_tools.images.picture import check_whole

SUB_DIRECTORIES = 330


class Entry(NamedTuple):
    """This is one tag of a directory, as it is stored."""

    code: int
    type: int
    length: int  # in values
    field: bytes  # the value if it fits, or else its offset

    @property
    def size(self) -> int:
        """This is the size of the value in bytes, or 0 if its type is unknown."""
        layout = tifffile.TIFF.DATA_FORMATS.get(self.type)
        return self.length * struct.calcsize(f"<{layout}") if layout else 0

    def span(self, form: Any) -> tuple[int, int] | None:
        """Return the offset and size of the value if it lies outside the directory, and else None."""
        return (struct.unpack(form.offsetformat, self.field)[0], self.size) if self.size > len(self.field) else None


@dataclass
class Directory:
    """These are the tags of one page, as they are stored."""

    entries: list[Entry]
    following: int  # the next one's offset

    def pack(self, form: Any) -> bytes:
        """Return the directory's bytes, in the byte order and the variant of TIFF that `form` describes."""
        entries = (struct.pack(form.tagheaderformat, *entry) for entry in sorted(self.entries, key=lambda e: e.code))
        count, following = (
            struct.pack(form.tagnoformat, len(self.entries)),
            struct.pack(form.offsetformat, self.following),
        )
        return b"".join([count, *entries, following])


def open_tiff(path: Path) -> Any:
    """Open only this file's pages. Left to itself, tifffile opens the rest of a set, and believes any size."""
    return tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False, is_scanimage=False)


def read_directories(tiff: Any) -> dict[int, Directory]:
    """Return every page's directory by its offset, pyramid levels included.

    Raises TtcError if the file ends too soon.
    """
    file, form, found = tiff.filehandle, tiff.tiff, {}

    def take(offset: int, size: int) -> bytes:
        check_whole(offset + size <= file.size)
        file.seek(offset)
        return file.read(size)

    waiting = list(struct.unpack(form.offsetformat, take(form.offsetsize, form.offsetsize)))
    while waiting:
        if not (offset := waiting.pop()) or offset in found:
            continue
        (count,) = struct.unpack(form.tagnoformat, take(offset, form.tagnosize))
        data = take(offset + form.tagnosize, count * form.tagsize + form.offsetsize)
        entries = [Entry(*fields) for fields in struct.iter_unpack(form.tagheaderformat, data[: -form.offsetsize])]
        found[offset] = Directory(entries, *struct.unpack(form.offsetformat, data[-form.offsetsize :]))
        waiting.append(found[offset].following)
        for entry in entries:
            span = entry.span(form)
            check_whole(span is None or sum(span) <= file.size)
            if entry.code == SUB_DIRECTORIES and entry.size:
                layout = f"{form.byteorder}{entry.length}{tifffile.TIFF.DATA_FORMATS[entry.type][1]}"
                waiting += struct.unpack(layout, take(*span) if span else entry.field[: entry.size])
    return found


def copy_tag(tag: Any) -> tuple[Any, ...]:
    """Return a tag of an open file as tifffile's `extratags` takes it, for a file of the same byte order."""
    code, kind, count, value, once = tag.astuple()
    if (layout := tifffile.TIFF.DATA_FORMATS[kind]).startswith("2"):  # As bytes, fractions would be counted twice.
        value = struct.unpack(f"{tag.parent.byteorder}{2 * count}{layout[1]}", value)
    return code, kind, count, value, once


def all_pages(tiff: Any) -> list[Any]:
    """Return the main chain of pages in order, and then the pages that hang from it."""
    main = [page.aspage() for page in tiff.pages]
    return main + [level.aspage() for page in main for level in page.pages or ()]
