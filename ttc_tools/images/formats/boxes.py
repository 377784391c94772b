"""The container of HEIC and AVIF (ISO/IEC 23008-12): boxes, and the items that they describe."""

import io
import struct
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ttc_tools.errors import TtcError
from ttc_tools.images.picture import check_whole

_SHARED_BYTES = 2**24  # Equal tiles may share their data, so items can add up to more than their file.


class Box(NamedTuple):
    """This is one box: its four-letter kind, and its content."""

    kind: bytes  # empty for bytes at the end that are no box
    content: bytes

    def __bytes__(self) -> bytes:
        return (8 + len(self.content)).to_bytes(4) + self.kind + self.content if self.kind else self.content


def read_header(header: bytes, at: int, parent_end: int) -> tuple[bytes, int, int]:
    """Return the kind of the box at `at`, and where its content starts and ends, given its first 16 bytes."""
    # A size of 1 means that a longer one follows, and 0 that the box fills what is left.
    size, length = (int.from_bytes(header[8:]), 16) if header[:4] == b"\0\0\0\1" else (int.from_bytes(header[:4]), 8)
    return header[4:8], at + length, at + size if size else parent_end


def split(data: bytes) -> list[Box]:
    """Return the boxes in some bytes, without looking inside them. Raises TtcError if one runs past the end."""
    found: list[Box] = []
    at = 0
    while at < len(data):
        kind, start, end = read_header(data[at : at + 16], at, len(data))
        # A second file, such as a clip, has offsets of its own and stays in one piece.
        if len(kind) < 4 or not all(32 <= letter < 127 for letter in kind) or end < start or (at and kind == b"ftyp"):
            return [*found, Box(b"", data[at:])]
        check_whole(end <= len(data))
        found.append(Box(kind, data[start:end]))
        at = end
    return found


def _join(found: list[Box]) -> bytes:
    return b"".join(map(bytes, found))


class _Fields(io.BytesIO):
    """Reads the numbers in a box that begins with a version and flags."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.version, self.flags = self.number(1), self.number(3)

    def number(self, size: int) -> int:
        data = self.read(size)
        check_whole(len(data) == size)
        return int.from_bytes(data)


class Reference(NamedTuple):
    """Links one item to others, as a thumbnail to its picture or a grid to its tiles."""

    kind: bytes
    source: int
    targets: list[int]


@dataclass
class Item:
    """Holds a coded picture, a tile, a block of EXIF, or the like."""

    kind: bytes
    data: bytes = b""
    label: bytes = b"\0"  # its name, and for `mime` its content type
    hidden: bool = False
    inline: bool = False  # stored inside the meta box
    properties: dict[Box, bool] = field(default_factory=dict)  # in order, and whether a reader must understand each

    def property(self, kind: bytes, opening: bytes = b"") -> bytes | None:
        """Return the content of the item's first property of this kind that begins with `opening`, if it has one."""
        return next(
            (box.content for box in self.properties if box.kind == kind and box.content.startswith(opening)), None
        )


@dataclass
class Container:
    """Holds a whole file as items and boxes. `bytes` lays it out again, with true offsets."""

    brands: Box
    primary: int = 0
    items: dict[int, Item] = field(default_factory=dict)
    references: list[Reference] = field(default_factory=list)
    in_meta: list[Box] = field(default_factory=list)  # the meta box's other children
    outside: list[Box] = field(default_factory=list)  # the file's other boxes

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Take a file apart. Raises TtcError if it is truncated, or its items are absurd."""
        top = split(data)
        result = cls(top[0], outside=[box for box in top[1:] if box.kind not in (b"meta", b"mdat", b"free", b"skip")])
        check_whole(b"mdat" in dict(top) or b"idat" in dict(top).get(b"meta", b""))
        if b"meta" not in dict(top):  # a sequence needs none
            return result
        children = split(dict(top)[b"meta"][4:])
        meta = dict(children)
        result.in_meta = [box for box in children if box.kind not in b"pitm iinf iloc iprp iref idat".split()]
        result.primary = int.from_bytes(meta[b"pitm"][4:])
        for _, content in split(meta[b"iinf"][8 if meta[b"iinf"][0] else 6 :]):
            entry = _Fields(content)
            number, _ = entry.number(2 if entry.version < 3 else 4), entry.number(2)
            result.items[number] = Item(entry.read(4), label=entry.read(), hidden=bool(entry.flags & 1))
        result._read_data(_Fields(meta[b"iloc"]), (data, meta.get(b"idat", b"")))
        result._read_properties(split(meta[b"iprp"]))
        for kind, content in split(meta.get(b"iref", b"")[4:]):
            fields = _Fields(meta[b"iref"][:4] + content)
            size = 4 if fields.version else 2
            source, count = fields.number(size), fields.number(2)
            result.references.append(Reference(kind, source, [fields.number(size) for _ in range(count)]))
        return result

    def _read_data(self, fields: _Fields, stores: tuple[bytes, bytes]) -> None:
        """Give each item its bytes, as the `iloc` box locates them in the file or in the meta box's own store."""
        offset_size, length_size = divmod(fields.number(1), 16)
        base_size, index_size = divmod(fields.number(1), 16)
        size, room = 2 if fields.version < 2 else 4, 2 * len(stores[0]) + _SHARED_BYTES
        for _ in range(fields.number(size)):
            item = self.items[fields.number(size)]
            store, elsewhere = fields.number(2 if fields.version else 0), fields.number(2)
            if store > 1 or elsewhere:
                raise TtcError("it keeps its data in other items or files, which ttc does not follow")
            base, item.inline = fields.number(base_size), store == 1
            extents = [item.data]
            for _ in range(fields.number(2)):
                fields.number(index_size if fields.version else 0)
                start, length = base + fields.number(offset_size), fields.number(length_size)
                check_whole(start + length <= len(stores[store]))
                extents.append(stores[store][start : start + length if length else None])
                if (room := room - max(len(extents[-1]), 64)) < 0:
                    raise TtcError("it is damaged: its items claim far more data than it holds")
            item.data = b"".join(extents)

    def _read_properties(self, children: list[Box]) -> None:
        """Give each item the properties that the `ipma` boxes associate with it."""
        properties = split(dict(children)[b"ipco"])
        for fields in (_Fields(box.content) for box in children if box.kind == b"ipma"):
            size = 1 + fields.flags % 2
            for _ in range(fields.number(4)):
                item = self.items.get(fields.number(4 if fields.version else 2), Item(b""))
                for _ in range(fields.number(1)):
                    essential, index = divmod(fields.number(size), 1 << 8 * size - 1)
                    if index:
                        item.properties[properties[index - 1]] = bool(essential)

    def sources(self, kind: bytes, target: int) -> list[int]:
        """Return the items that have a reference of this kind to `target`."""
        return [link.source for link in self.references if link.kind == kind and target in link.targets]

    def targets(self, kind: bytes, source: int) -> list[int]:
        """Return the items to which `source` has a reference of this kind."""
        return [target for link in self.references if link[:2] == (kind, source) for target in link.targets]

    def remove(self, numbers: set[int]) -> None:
        """Remove items, and all references from and to them."""
        self.items = {number: item for number, item in self.items.items() if number not in numbers}
        links = (link._replace(targets=[n for n in link.targets if n in self.items]) for link in self.references)
        self.references = [link for link in links if link.source in self.items and link.targets]

    def free_number(self) -> int:
        """Return a number that no item has. Groups of items take their numbers from the same series."""
        groups = [group for box in self.in_meta if box.kind == b"grpl" for group in split(box.content)]
        return 1 + max([*self.items, *(int.from_bytes(group.content[4:8]) for group in groups)])

    def _meta(self, data_start: int) -> Box:
        """Return the meta box that describes all the items, whose data will begin at `data_start` in the file."""
        properties = list(dict.fromkeys(box for item in self.items.values() for box in item.properties))
        entries, places, associations, ends = [], b"", [], [data_start, 0]
        for number, item in sorted(self.items.items()):
            entries.append(
                Box(b"infe", struct.pack(">IHH4s", 2 << 24 | item.hidden, number, 0, item.kind) + item.label)
            )
            places += struct.pack(">4H2I", number, item.inline, 0, 1, ends[item.inline], len(item.data))
            ends[item.inline] += len(item.data)
            if indices := [essential << 15 | properties.index(box) + 1 for box, essential in item.properties.items()]:
                associations.append(struct.pack(f">HB{len(indices)}H", number, len(indices), *indices))
        links = [
            Box(kind, struct.pack(f">{2 + len(targets)}H", source, len(targets), *targets))
            for kind, source, targets in self.references
        ]
        inline = b"".join(item.data for _, item in sorted(self.items.items()) if item.inline)
        described = [
            Box(b"ipco", _join(properties)),
            Box(b"ipma", struct.pack(">II", 1, len(associations)) + b"".join(associations)),
        ]
        children = [
            *(box for box in self.in_meta if box.kind == b"hdlr"),
            Box(b"pitm", struct.pack(">IH", 0, self.primary)),
            Box(b"iloc", struct.pack(">IBBH", 1 << 24, 0x44, 0, len(entries)) + places),
            Box(b"iinf", struct.pack(">IH", 0, len(entries)) + _join(entries)),
            *([Box(b"iref", bytes(4) + _join(links))] if links else []),
            Box(b"iprp", _join(described)),
            *([Box(b"idat", inline)] if inline else []),
            *(box for box in self.in_meta if box.kind != b"hdlr"),
        ]
        return Box(b"meta", bytes(4) + _join(children))

    def __bytes__(self) -> bytes:
        data = Box(b"mdat", b"".join(item.data for _, item in sorted(self.items.items()) if not item.inline))
        meta = self._meta(len(_join([self.brands, self._meta(0)])) + 8)
        return _join([self.brands, meta, data, *self.outside])
