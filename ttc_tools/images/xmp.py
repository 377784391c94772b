"""Removing from an XMP packet whatever announces parts that its file no longer has."""

import re
from collections.abc import Iterable
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

# For each thing that may be announced: a quick search for it in a packet; the properties that announce it, as namespace
# then name; and its role in Google's list of appendages.
_ANNOUNCEMENTS = {
    "clip": (rb"MicroVideo|MotionPhoto", r".*/camera/(MicroVideo|MotionPhoto).*", "MotionPhoto"),
    "gain map": (rb"hdr-gain-map|GainMap", r".*/(hdr-gain-map|HDRGainMap)/.*", "GainMap"),
    "appendages": (rb":Directory|/photos/dd/", r".*/container/Directory|.*/photos/dd/.*", ""),
    "extension": (rb"HasExtendedXMP|:Mime", r".*/note/HasExtendedXMP|.*/photos/1.0/(depthmap|image|audio)/Mime", ""),
    "signature": (rb"(?s):provenance.{0,200}(c2pa|jumbf)", r".*/dc/terms/provenance", ""),
    "orientation": (rb":Orientation", r".*/tiff/1.0/Orientation", ""),
}
EVERYTHING = tuple(_ANNOUNCEMENTS)


def announces(packet: bytes | None, thing: str) -> bool:
    """Return whether a packet announces a `thing`, such as a clip or a gain map."""
    return bool(packet and re.search(_ANNOUNCEMENTS[thing][0], packet))


def _role(entry: Any) -> str:
    found = re.search(r"Semantic(?:=.|>)(\w+)", entry.toxml())
    return found[1] if found else ""


def _prune(element: Any, names: re.Pattern[str], roles: set[str]) -> None:
    """Remove from an element, at any depth, the properties with these names and the list entries with these roles."""

    def is_false(node: Any) -> bool:
        return bool(names.fullmatch(f"{node.namespaceURI}{node.localName}"))

    for attribute in list(element.attributes.values()):
        if is_false(attribute):
            element.removeAttributeNode(attribute)
    for child in [node for node in element.childNodes if node.nodeType == node.ELEMENT_NODE]:
        if is_false(child) or (child.localName == "li" and _role(child) in roles):
            element.removeChild(child)
            continue
        _prune(child, names, roles)
        if child.localName == "Directory" and [*map(_role, child.getElementsByTagNameNS("*", "li"))] == ["Primary"]:
            element.removeChild(child)


def remove_announcements(packet: bytes, gone: Iterable[str], notes: list[str]) -> bytes | None:
    """Return a packet that announces nothing of what is `gone`. If it did not, these are the same bytes.

    If it did and cannot be edited, a note is added and the result is None.
    """
    announced = [_ANNOUNCEMENTS[thing][1:] for thing in gone if announces(packet, thing)]
    if not announced:
        return packet
    try:
        document: Any = minidom.parseString(packet.strip(b"\0 \n"))
    except ExpatError:
        notes.append("its XMP was dropped: it is malformed, and speaks of parts that are gone")
        return None
    names = re.compile("|".join(pattern for pattern, _ in announced))
    _prune(document.documentElement, names, {role for _, role in announced if role})
    text = "".join(node.toxml() for node in document.childNodes)
    for declaration, prefix in re.findall(r'( xmlns:([\w.-]+)="[^"]*")', text):
        if f"{prefix}:" not in text:  # viewers take a namespace alone for the part
            text = text.replace(declaration, "")
    return text.encode()
