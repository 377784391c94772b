"""OME-TIFF's XML: which plane each page shows, and which files make up the set."""

import math
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr, unescape

import numpy as np

from ttc_tools.errors import TtcError
from ttc_tools.images.picture import Destination

_LAYOUT_ELEMENTS = {"Image", "Pixels", "Channel", "TiffData", "UUID", "BinaryOnly"}
_LAYOUT_ATTRIBUTES = re.compile(
    r"(UU)?ID|DimensionOrder|Type|(Physical)?Size.*|TimeIncrement.*|SamplesPerPixel|First.|IFD|PlaneCount|.*File(Name)?"
)
_LINK = re.compile(r"<(?:\w+:)?(?:UUID\b[^>]*?(?:/>|>[^<]*)|BinaryOnly\b[^>]*>)")
_FILE_NAME = re.compile(r"""\b(FileName|MetadataFile)\s*=\s*(["'])(.*?)\2""")
_UUID = re.compile(r"urn:uuid:[\w-]+")


def _root(xml: str) -> ElementTree.Element | None:
    """Return the root element of some XML if it is OME's, and else None."""
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return None
    return root if root.tag.rpartition("}")[2] == "OME" else None


def _annotate(xml: str, comment: str, identity: str) -> str:
    """Return XML with a comment among its structured annotations, to which each of its images refers."""
    found = re.search(r"<(\w+:)?OME\b", xml)
    if not found or re.search(r"/Schemas/OME/(200|201[0-5])", xml):  # Older schemas keep annotations apart.
        return xml
    prefix, name = found[1] or "", f"Annotation:ttc:{identity[-12:]}"
    note = f'<{prefix}CommentAnnotation ID="{name}"><{prefix}Value>{escape(comment)}</{prefix}Value>'
    note, holder = f"{note}</{prefix}CommentAnnotation>", f"{prefix}StructuredAnnotations"
    xml = re.sub(rf"<{holder}\s*/>", "", xml)
    xml = xml.replace(f"</{prefix}Image>", f'<{prefix}AnnotationRef ID="{name}"/></{prefix}Image>')
    if f"</{holder}>" in xml:
        return xml.replace(f"</{holder}>", f"{note}</{holder}>")
    before, end, after = xml.rpartition(f"</{prefix}Image>")  # The schema has them straight after the images.
    return f"{before}{end}<{holder}>{note}</{holder}>{after}" if end else xml


class Description:
    """Holds the XML that describes one file of a set."""

    def __init__(self, xml: str, root: ElementTree.Element, name: str) -> None:
        self.xml, self._root = xml, root
        links = {(link.get("FileName"), (link.text or "").strip()) for link in root.iterfind(".//{*}UUID")}
        names = {linked for linked, _ in links if linked}
        # A file that was renamed is still known by its UUID, or by being the only one.
        by_uuid = {linked for linked, identity in links if identity == root.get("UUID")}
        self._own_names = {name} if name in names else by_uuid or (names if len(names) == 1 else {name})
        self._own_uuid = next((identity for linked, identity in links if linked in self._own_names), None)
        self.siblings = sorted(names - self._own_names)
        self.siblings += [link.get("MetadataFile", "") for link in root.iterfind("{*}BinaryOnly")]

    @classmethod
    def parse(cls, description: str, path: Path) -> "Description | None":
        """Return the description of the file at `path`, or None if its text is not OME's.

        A companion file's XML is taken in, so that the output needs no companion of its own.
        """
        if "OME" not in description[-20:] or (root := _root(description)) is None:
            return None
        for link in root.iterfind("{*}BinaryOnly"):
            companion = path.parent / Path(link.get("MetadataFile", "")).name
            if companion.name.lower().endswith((".ome", ".ome.xml")) and companion.is_file():
                xml = companion.read_text("utf-8-sig", "replace")
                if (whole := _root(xml)) is not None:
                    whole.set("UUID", root.get("UUID", ""))
                    return cls(xml, whole, path.name)
        return cls(description, root, path.name)

    def _is_here(self, data: ElementTree.Element) -> bool:
        link = data.find("{*}UUID")
        if link is not None and not link.get("FileName"):
            return (link.text or "").strip() == self._root.get("UUID")
        return link is None or link.get("FileName") in self._own_names

    def _images(self) -> Iterator[tuple[ElementTree.Element, dict[str, int]]]:
        """Yield each image's `Pixels` element, and its number of planes along each axis, the fastest first."""
        for pixels in self._root.iterfind("{*}Image/{*}Pixels"):
            sizes = {
                axis: max(int(pixels.get(f"Size{axis}", 1)), 1) for axis in pixels.get("DimensionOrder", "XYCZT")[2:]
            }
            samples = next((int(channel.get("SamplesPerPixel", 1)) for channel in pixels.iterfind("{*}Channel")), 1)
            yield pixels, sizes | {"C": max(sizes["C"] // max(samples, 1), 1)}

    @property
    def claimed_planes(self) -> int:
        """This is how many planes the file must hold, or 0 if others of its set may hold some."""
        return 0 if self.siblings else sum(math.prod(sizes.values()) for _, sizes in self._images())

    def places(self, pages: int) -> dict[int, tuple[int, dict[str, int]]]:
        """Return, for each page by number, the image that it is from and its place along T, Z and C."""
        found = {}
        for image, (pixels, sizes) in enumerate(self._images()):
            strides = {axis: math.prod([*sizes.values()][:index]) for index, axis in enumerate(sizes)}
            for data in filter(self._is_here, pixels.iterfind("{*}TiffData")):
                start, count = (
                    int(data.get("IFD", 0)),
                    int(data.get("PlaneCount", 1 if "IFD" in data.attrib else pages)),
                )
                if start + count > pages:
                    raise TtcError(
                        f"it is truncated: its OME description names {start + count} pages, and {pages} are there"
                    )
                first = sum(int(data.get(f"First{axis}", 0)) * stride for axis, stride in strides.items())
                for step in range(count):
                    found[start + step] = image, {a: (first + step) // strides[a] % sizes[a] for a in sizes}
        return found

    def layout(self) -> str:
        """Return XML with only the axes, the pixel size and the files of the set."""
        root = ElementTree.fromstring(self.xml)
        namespace = root.tag[1:].rpartition("}")[0]
        for element in root.iter():
            element[:] = [child for child in element if child.tag.rpartition("}")[2] in _LAYOUT_ELEMENTS]
            element.tag = element.tag.rpartition("}")[2]
            element.attrib = {key: value for key, value in element.items() if _LAYOUT_ATTRIBUTES.fullmatch(key)}
        root.set("xmlns", namespace)
        return '<?xml version="1.0"?>' + ElementTree.tostring(root, encoding="unicode")

    def for_output(self, destination: Destination, stripped: bool, dtype: np.dtype | None, history: str) -> str:
        """Return XML that names the outputs, since readers follow its links, even out of the file that was opened.

        New UUIDs follow from the old ones and the settings, so the files of a set agree, whenever each is written.
        """

        def rename(found: re.Match[str]) -> str:
            name = unescape(found[3], {"&quot;": '"', "&apos;": "'"})
            name = destination.path.name if name in self._own_names else destination.output_of(name)
            return f"{found[1]}={quoteattr(name)}"

        def renew(identity: str) -> str:
            return uuid.uuid5(uuid.NAMESPACE_URL, identity + destination.batch).urn

        def relink(link: re.Match[str]) -> str:
            return _UUID.sub(lambda found: renew(found[0]), _FILE_NAME.sub(rename, link[0]))

        def reopen(tag: re.Match[str]) -> str:
            own = self._own_uuid or self._root.get("UUID")
            return re.sub(r"""\sUUID\s*=\s*(["']).*?\1""", "", tag[1]) + (f' UUID="{renew(own)}">' if own else ">")

        xml = re.sub(r"(<(?:\w+:)?OME\b[^>]*)>", reopen, self.layout() if stripped else self.xml, count=1)
        if dtype is not None:
            name = "float" if dtype.kind == "f" else dtype.name
            xml = re.sub(r"""(<(?:\w+:)?Pixels\b[^>]*?\s(?:Pixel)?Type\s*=\s*["'])\w+""", rf"\1{name}", xml)
            xml = re.sub(r"""\sSignificantBits\s*=\s*["']\d+["']""", "", xml)
        if self.siblings:
            destination.notes.append(
                "it is one of a set of OME files, and opens whole once all have been processed alike"
            )
        return _LINK.sub(relink, _annotate(xml, history, renew(str(xml.count("Annotation:ttc:")))) if history else xml)
