"""New pixels in a copy of the original TIFF.

Makers' tags and tables hold offsets that only their own programs know of. So nothing is moved: the pixels go where
the old ones were, and what no longer fits goes at the end.
"""

import io
import re
import shutil
import struct
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import tifffile

from ttc_tools.errors import TtcError
from ttc_tools.images import xmp
from ttc_tools.images.formats.parts import SIGNATURE, is_kept
from ttc_tools.images.formats.tiff.directories import SUB_DIRECTORIES, Entry, all_pages, open_tiff, read_directories
from ttc_tools.images.formats.tiff.encoding import LARGEST_CLASSIC, SOFTWARE, promoted_type, to_storage, write_page
from ttc_tools.images.formats.tiff.reading import PHOTOMETRIC, XMP, file_stamp
from ttc_tools.images.picture import Destination, Page, Picture

Span = tuple[int, int]  # offset and size

_FALSE = {37724: "copy of the picture in Photoshop layers", 52545: SIGNATURE}
_STORAGE = {258: "bitspersample", 259: "compression", 266: "fillorder", 317: "predictor", 339: "sampleformat"}
_OLD_CODEC = (292, 293, 347, *range(512, 522), 529, 530, 531, 532, 50674)  # tables of a compression that was left
_PROCESSING_SOFTWARE = 11
_BYTE, _TEXT, _SHORT, _LONG, _LONG8 = 1, 2, 3, 4, 16


def can_patch(picture: Picture) -> bool:
    """Return whether a picture can be written into a copy of its original TIFF."""
    if not isinstance(picture.original, Path) or picture.stripped:
        return False
    # Floats, and Deflate in place of JPEG, can outgrow a classic TIFF's offsets.
    grown = (
        page
        for page in picture.pages
        if promoted_type(page) is not None or page.details["header"].compression in (6, 7)
    )
    growth = sum(page.pixels.nbytes for page in grown)
    first = picture.pages[0].details
    return not growth or first["header"].parent.is_bigtiff or first["stamp"][0] + growth < LARGEST_CLASSIC


def _overlap_test(spans: list[Span]) -> Callable[[Span], bool]:
    """Return a function that tells whether a span shares a byte with any of these."""
    ordered = sorted(span for span in spans if span[1])
    starts, ends = [start for start, _ in ordered], [0, *accumulate(map(sum, ordered), max)]
    return lambda span: ends[bisect_left(starts, sum(span))] > span[0]


class _Copy:
    """Edits the copy, and keeps account of the room in it."""

    def __init__(self, file: BinaryIO, tiff: Any) -> None:
        self.file, self.form, self.end = file, tiff.tiff, tiff.filehandle.size
        self.directories = read_directories(tiff)
        self._before = {offset: directory.pack(self.form) for offset, directory in self.directories.items()}
        self._free: list[Span] = []
        values = (entry.span(self.form) for directory in self.directories.values() for entry in directory.entries)
        packed = ((offset, len(data)) for offset, data in self._before.items())
        self.structure = [(0, 2 * self.form.offsetsize), *packed, *filter(None, values)]  # This is all but pixels.

    def put(self, offset: int, data: bytes | memoryview) -> int:
        self.file.seek(offset)
        self.file.write(data)
        return offset

    def _erase(self, offset: int, size: int) -> None:
        for start in range(0, size, 2**24):
            self.put(offset + start, bytes(min(size - start, 2**24)))

    def append(self, data: bytes | memoryview) -> int:
        offset = self.end + self.end % 2
        self.end = offset + len(data)
        return self.put(offset, data)

    def release(self, spans: list[Span], in_use: list[Span], reuse: bool) -> None:
        """Erase old pixels, but none that a wrong or shared entry has placed over something else."""
        overlaps = _overlap_test([*self.structure, *in_use])
        for offset, size in sorted(set(spans)):
            if not overlaps((offset, size)):
                start = self._free.pop()[0] if self._free and offset <= sum(self._free[-1]) <= offset + size else offset
                self._free.append((start, offset + size - start))
        if self._free and sum(self._free[-1]) == self.end:
            self.end = self.file.truncate(self._free.pop()[0])
        for span in self._free:
            self._erase(*span)
        self._free = self._free[::-1] if reuse else []

    def store(self, data: memoryview) -> int:
        """Write data in the next free room that is large enough, and return its offset."""
        while self._free:
            offset, size = self._free.pop()
            if len(data) <= size:
                self._free.append((offset + len(data), size - len(data)))
                return self.put(offset, data)
        return self.append(data)

    def drop(self, page: int, code: int, erase: bool = False) -> Entry | None:
        """Remove a page's tag and return it, if it has one. With `erase`, its value is overwritten with zeros too."""
        entries = self.directories[page].entries
        entry = next((entry for entry in entries if entry.code == code), None)
        if entry:
            entries.remove(entry)
            if erase and (span := entry.span(self.form)):
                self._erase(*span)
        return entry

    def set(self, page: int, code: int, kind: int, values: bytes | tuple[int, ...], own: bool = False) -> None:
        """Give a page's tag a new value.

        `own` says that no other page shares the old one, so that its room can be used.
        """
        layout = f"{self.form.byteorder}{len(values)}{tifffile.TIFF.DATA_FORMATS[kind][1]}"
        data = values if isinstance(values, bytes) else struct.pack(layout, *values)
        old = self.drop(page, code, erase=own)
        if len(data) > self.form.offsetsize:
            room = old.span(self.form) if old and own else None
            offset = self.put(room[0], data) if room and len(data) <= room[1] else self.append(data)
            data = struct.pack(self.form.offsetformat, offset)
        # Before others of its code, where it was: a page may have two descriptions.
        self.directories[page].entries.insert(
            0, Entry(code, kind, len(values), data.ljust(self.form.offsetsize, b"\0"))
        )

    def finish(self, pages: dict[int, Any]) -> None:
        """Write the directories that changed. One that grew moves to the end, and what pointed to it follows."""
        moved = {}
        for offset, directory in self.directories.items():
            if len(packed := directory.pack(self.form)) > len(self._before[offset]):
                moved[offset] = self.append(packed)
        for offset, directory in self.directories.items():
            directory.following = moved.get(directory.following, directory.following)
            if offset in pages and moved.keys() & (levels := pages[offset].subifds or ()):
                self.set(offset, SUB_DIRECTORIES, self.offset_type, tuple(moved.get(level, level) for level in levels))
            if (packed := directory.pack(self.form)) != self._before[offset]:
                self.put(moved.get(offset, offset), packed)
        if (first := next(iter(self.directories))) in moved:
            self.put(self.form.offsetsize, struct.pack(self.form.offsetformat, moved[first]))

    @property
    def offset_type(self) -> int:
        return _LONG8 if self.form.offsetsize == 8 else _LONG


def _spans(header: Any) -> list[Span]:
    return list(zip(header.dataoffsets, header.databytecounts, strict=True))


def _old_spans(page: Page, headers: dict[int, Any]) -> list[list[Span]]:
    """Return where the pixels of each of a page's planes are. A large stack has one header, and its planes in a row."""
    first = page.details["header"]
    planes = len(page.pixels) // first.imagedepth // len(page.details["offsets"])
    own = [_spans(headers[offset]) for offset in page.details["offsets"]]
    return [[(at + plane * first.nbytes, size) for at, size in spans] for spans in own for plane in range(planes)]


def _describe(copy: _Copy, old: Any, new: Any, offsets: list[int], page: Page) -> None:
    """Make a header say how and where its new pixels are stored."""
    for code, name in _STORAGE.items():
        if getattr(new, name) != getattr(old, name):
            copy.set(
                old.offset, code, _SHORT, (getattr(new, name),) * (new.samplesperpixel if code in (258, 339) else 1)
            )
    if new.compression != old.compression:
        for code in _OLD_CODEC:
            copy.drop(old.offset, code)
    if page.details["photometric"] != old.photometric:
        copy.set(old.offset, 262, _SHORT, (PHOTOMETRIC.RGB,))
    if not old.is_tiled and new.rowsperstrip != old.rowsperstrip:
        copy.set(old.offset, 278, _LONG, (new.rowsperstrip,))
    places, sizes = (324, 325) if 324 in old.tags else (273, 279)
    if (tuple(offsets), new.databytecounts) != (old.dataoffsets, old.databytecounts):
        copy.set(old.offset, places, copy.offset_type, tuple(offsets))
        copy.set(old.offset, sizes, copy.offset_type, new.databytecounts)


def _replace_pixels(copy: _Copy, pages: list[Page], headers: dict[int, Any]) -> None:
    """Encode the pages that changed, put their pixels into the copy, and make their headers true."""
    changed, plain = [page for page in pages if not page.untouched], io.BytesIO()
    if not changed:
        return
    with tifffile.TiffWriter(plain, bigtiff=True, byteorder=copy.form.byteorder, ome=False) as writer:
        for page in changed:
            write_page(writer, *to_storage(page, keep_depth=True))
    plain.seek(0)
    with tifffile.TiffFile(plain) as fresh:
        new_headers = list(fresh.pages)
    places = [(page, index, spans) for page in changed for index, spans in enumerate(_old_spans(page, headers))]
    # Planes that are as long as they were stay where they were, unless others, or the tags, share their bytes.
    shared = len({at for _, _, spans in places for at, _ in spans}) < sum(len(spans) for _, _, spans in places)
    overlaps = _overlap_test(copy.structure)
    tangled = any(overlaps(span) for _, _, spans in places for span in spans if span[1])
    stays = [
        not (shared or tangled) and tuple(size for _, size in spans) == new.databytecounts
        for (_, _, spans), new in zip(places, new_headers, strict=True)
    ]
    in_use = [span for page in pages if page.untouched for spans in _old_spans(page, headers) for span in spans]
    left = [span for (_, _, spans), stay in zip(places, stays, strict=True) if not stay for span in spans if span[1]]
    # ImageJ needs its planes in one piece.
    copy.release(left, in_use, reuse=not tangled and all(promoted_type(page) is None for page in changed))
    data = plain.getbuffer()
    written = [
        [
            copy.put(spans[n][0], data[at : at + size]) if stay else copy.store(data[at : at + size])
            for n, (at, size) in enumerate(_spans(new))
        ]
        for (_, _, spans), new, stay in zip(places, new_headers, stays, strict=True)
    ]
    for (page, index, _), new, offsets in zip(places, new_headers, written, strict=True):
        if index < len(page.details["offsets"]):
            _describe(copy, headers[page.details["offsets"][index]], new, offsets, page)


def write_patched(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a copy of the original TIFF with the picture's pixels. Raises TtcError if the original has changed."""
    path, first, notes = picture.original, picture.pages[0], destination.notes
    assert isinstance(path, Path)
    if file_stamp(path) != first.details["stamp"]:
        raise TtcError(f"{path} changed while it was being processed")
    with path.open("rb") as original:
        opening = original.read(512)  # a cloud-optimised GeoTIFF asks to be told that it was edited
        file.write(opening.replace(b"KNOWN_INCOMPATIBLE_EDITION=NO\n ", b"KNOWN_INCOMPATIBLE_EDITION=YES\n"))
        shutil.copyfileobj(original, file, 2**20)
    with open_tiff(path) as tiff:
        copy, headers = _Copy(file, tiff), {page.offset: page for page in all_pages(tiff)}
    _replace_pixels(copy, picture.pages, headers)
    for offset in headers:
        for code, name in _FALSE.items():
            if copy.drop(offset, code, erase=True):
                is_kept("false", name, picture, notes)
    start = first.details["offsets"][0]
    if picture.xmp and (packet := xmp.remove_announcements(picture.xmp, ["signature"], notes)) != picture.xmp:
        copy.set(start, XMP, _BYTE, packet or b" ", own=True)
    if picture.history:
        # Some microscopes keep their settings in the software tag, and their readers would trip over an addition.
        old = headers[start].software
        code, before = (_PROCESSING_SOFTWARE, "") if re.search(r"[=<{\n]", old) else (SOFTWARE, old and f"{old}; ")
        copy.set(start, code, _TEXT, f"{before}{picture.history}\0".encode())
    if ome := first.details["ome"]:
        text = ome.for_output(destination, False, promoted_type(first), picture.history).encode() + b"\0"
        repeats = [offset for offset, header in headers.items() if header.description == headers[start].description]
        for offset in repeats:
            copy.set(offset, 270, _TEXT, text, own=len(repeats) == 1)
    copy.finish(headers)
