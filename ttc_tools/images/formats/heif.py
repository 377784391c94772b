"""HEIC and AVIF. Pictures are coded one at a time, and take the old ones' places among the file's items."""

import io
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import AvifImagePlugin

from ttc_tools.errors import TtcError, require_extra
from ttc_tools.images import xmp
from ttc_tools.images.formats import pillow
from ttc_tools.images.formats.boxes import Box, Container, Item, Reference, split
from ttc_tools.images.formats.parts import SIGNATURE, TRAILER, Part, keep_parts, name_extras, original_of, repoint_clip
from ttc_tools.images.memory import page_of
from ttc_tools.images.picture import Destination, Page, Picture, check_size, turn_upright

_PICTURES = (b"hvc1", b"av01", b"grid", b"iovl", b"iden")
_CODING = (b"hvcC", b"av1C", b"ispe", b"pixi", b"a1op", b"a1lx", b"lsel")  # properties that the encoder sets
_TURNS = (b"irot", b"imir")
_DISPLAY = (b"colr", b"clli", b"mdcv", b"amve", b"cclv", b"pasp")
_ALPHA = re.compile(rb".{4}urn:mpeg:(mpegB:cicp:systems:auxiliary:alpha|hevc:2015:auxid:1)\0?", re.S)
_XMP_LABEL = b"\0application/rdf+xml\0"
_C2PA = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
_SRGB, _UNSPECIFIED, _BT601 = (1, 13), (2, 2), 6
_heic_library = partial(require_extra, "pillow_heif", "heic", "HEIC")


def _is_avif(container: Container) -> bool:
    return b"avif" in container.brands.content or b"avis" in container.brands.content


def _is_animation(container: Container) -> bool:
    return _is_avif(container) and b"moov" in dict(container.outside)


def _shown(container: Container) -> list[int]:
    """Return the items that stand on their own, the primary first: not tiles, thumbnails, alpha, gain or depth."""
    parts = {link.source for link in container.references if link.kind in (b"thmb", b"auxl")}
    parts |= {target for link in container.references if link.kind == b"dimg" for target in link.targets}
    others = (n for n, item in container.items.items() if item.kind in _PICTURES and not item.hidden and n not in parts)
    return list(dict.fromkeys([container.primary, *others]))


def _made_of(container: Container, number: int) -> set[int]:
    """Return a picture's own items: itself, its tiles and its alpha."""
    found, waiting = set(), [number]
    while waiting:
        if (number := waiting.pop()) not in found and number in container.items:
            found.add(number)
            helpers = container.sources(b"auxl", number)
            waiting += container.targets(b"dimg", number)
            waiting += [n for n in helpers if _ALPHA.fullmatch(container.items[n].property(b"auxC") or b"")]
    return found


def _property(container: Container, number: int, kind: bytes, opening: bytes = b"") -> bytes | None:
    """Return the content of an item's property. A grid may leave one to its tiles."""
    items = (container.items[n] for n in (number, *container.targets(b"dimg", number)[:1]))
    return next(filter(None, (item.property(kind, opening) for item in items)), None)


def _orientation(item: Item) -> int:
    """Return the EXIF orientation that an item's rotations and mirrorings add up to."""
    stored = shown = np.arange(6).reshape(1, 2, 3, 1)
    for kind, content in item.properties:
        if kind in _TURNS:
            shown = np.rot90(shown, content[0] & 3, (1, 2)) if kind == b"irot" else np.flip(shown, 1 + content[0] % 2)
    return next(number for number in range(1, 9) if np.array_equal(turn_upright(stored, number), shown))


def _colour_codes(nclx: bytes | None) -> tuple[int, int] | None:
    return (int.from_bytes(nclx[4:6]), int.from_bytes(nclx[6:8])) if nclx else None


def _page(container: Container, number: int) -> Page:
    """Decode one picture of a container as an upright page."""
    alone, orientation = bytes(replace(container, primary=number, outside=[])), _orientation(container.items[number])
    if _is_avif(container):
        import imagecodecs

        page = page_of(imagecodecs.avif_decode(alone)).set_upright(orientation)
        if page.pixels.itemsize > 1:
            page.bits = 12 if (_property(container, number, b"av1C") or bytes(3))[2] & 32 else 10
    else:
        file = _heic_library().open_heif(io.BytesIO(alone), convert_hdr_to_8bit=False, hdr_to_16bit=False)
        page = replace(page_of(np.array(file)[:, : file.size[0]]), orientation=orientation)  # the decoder turns it
        page.bits = file.info["bit_depth"] if page.pixels.itemsize > 1 else None
        page.details["premultiplied"] = file.premultiplied_alpha
    profile = _property(container, number, b"colr", b"prof") or _property(container, number, b"colr", b"rICC")
    page.icc, page.colour_codes = profile and profile[4:], _colour_codes(_property(container, number, b"colr", b"nclx"))
    return page


def _item_part(item: Item) -> Part:
    """Return an item as a part, which says whether it outlives new pixels and what a note calls it."""
    if b"rdf+xml" in item.label:
        return Part(item.data, "carried", xmp=item.data)
    if b"c2pa" in item.label:
        return Part(item.data, "false", SIGNATURE)
    if item.kind in (*_PICTURES, b"tmap"):
        return Part(item.data, "carried", "thumbnail, gain map or other auxiliary picture")
    return Part(item.data, "carried", "" if item.kind == b"Exif" else f"{item.kind.decode('latin-1').strip()} item")


def _box_part(box: Box) -> Part:
    """Return one of the file's outer boxes as a part."""
    if box.kind == b"uuid" and box.content.startswith(_C2PA):
        return Part(box.content, "false", SIGNATURE)
    if box.kind == b"moov":
        return Part(box.content, "false", "sequence of frames")
    name = {b"": TRAILER, b"mpvd": "motion clip"}.get(box.kind, f"{box.kind.decode('latin-1')} box")
    return Part(box.content, "carried", name)


def _extras(container: Container) -> list[str]:
    own = {number for shown in _shown(container) for number in _made_of(container, shown)}
    parts = [_item_part(item) for number, item in container.items.items() if number not in own]
    return name_extras(parts + [_box_part(box) for box in container.outside])


def _read_animation(data: bytes, container: Container, max_megapixels: float) -> Picture:
    """Read an animated AVIF through Pillow."""
    image = AvifImagePlugin.AvifImageFile(io.BytesIO(data))
    page = pillow.decode(image, max_megapixels)
    nclx, coding = (re.search(rb"(?s)" + mark, data) for mark in (rb"colr(nclx.{4})", rb"av1C\x81.(.)"))
    page.colour_codes = _colour_codes(nclx[1] if nclx else None)
    picture = pillow.make_picture(image, [page], data, [name for name in _extras(container) if "sequence" not in name])
    if coding and coding[1][0] & 64:
        picture.notes.append("its animation has more than 8 bits and was cut to 8")
    return picture


def read(path: Path, max_megapixels: float) -> Picture:
    """Read a HEIC or AVIF file, with a page for each picture that stands on its own."""
    data = path.read_bytes()
    container = Container.parse(data)
    if _is_animation(container):
        return _read_animation(data, container, max_megapixels)
    if container.primary not in container.items:
        raise TtcError("it is not an image in a format that ttc reads")
    sizes = [_property(container, number, b"ispe") or b"" for number in _shown(container)]
    check_size(sum(int.from_bytes(size[4:8]) * int.from_bytes(size[8:12]) for size in sizes), max_megapixels)
    pages = [_page(container, number) for number in _shown(container)]
    about = [container.items[number] for number in container.sources(b"cdsc", container.primary)]
    exif = next((b"Exif\0\0" + i.data[4 + int.from_bytes(i.data[:4]) :] for i in about if i.kind == b"Exif"), None)
    packet = next(filter(None, (_item_part(item).xmp for item in about)), None)
    return Picture(pages, "AVIF" if _is_avif(container) else "HEIF", data, exif, packet, extras=_extras(container))


def _encode(page: Page, name: str) -> Container:
    """Return a container with one picture and nothing else.

    Alpha is coded at the picture's quality, so with alpha that is the highest.
    """
    frame, bits = page.stored[0], min(page.bits or 8 * page.pixels.itemsize, 12)
    if page.pixels.itemsize > 1:
        bits = 10 if bits <= 10 else 12
        frame = np.rint(frame * np.float32((2**bits - 1) / page.value_range[1])).astype(np.uint16)
    frame = np.ascontiguousarray(frame)
    primaries, transfer = page.colour_codes or (_UNSPECIFIED if page.icc else _SRGB)
    if name == "AVIF":
        import imagecodecs

        options = {"bitspersample": bits, "primaries": primaries, "transfer": transfer, "matrix": _BT601, "speed": 8}
        data = imagecodecs.avif_encode(
            frame, 100 if page.has_alpha else 92, pixelformat="yuv444", numthreads=0, **options
        )
        return Container.parse(bytes(data))
    mode = ("L", "LA", "RGB", "RGBa" if page.details.get("premultiplied") else "RGBA")[frame.shape[2] - 1]
    if bits > 8:
        mode, frame = f"{mode};16", frame << 16 - bits
    file = io.BytesIO()
    _heic_library().from_bytes(mode, frame.shape[1::-1], frame.tobytes()).save(
        file,
        quality=-1 if page.has_alpha else 90,
        chroma=444 if page.has_alpha else 420,
        bit_depth=bits,
        tile_size=1024 if max(frame.shape) > 4096 else 0,  # hardware decoders take no larger picture whole
        color_primaries=primaries,
        transfer_characteristics=transfer,
        matrix_coefficients=_BT601,
        full_range_flag=1,
    )
    return Container.parse(file.getvalue())


def _replace_picture(container: Container, number: int, page: Page, name: str, stripped: bool) -> None:
    """Give the item `number` this page's pixels, keeping its properties and whatever refers to it."""
    coded, old = _encode(page, name), container.items[number]
    # HEIC's decoder applies the crop, and AVIF's does not.
    crop = {b"clap"} if name == "AVIF" and not (stripped and _orientation(old) != 1) else set()
    geometry = {
        box: must for box, must in old.properties.items() if box.kind in (crop if stripped else {*crop, *_TURNS})
    }
    about = {
        box: must
        for box, must in old.properties.items()
        if box.kind not in (*_CODING, *_TURNS, b"clap", b"colr") and (box.kind in _DISPLAY or not stripped)
    }
    if page.icc:
        about = {Box(b"colr", b"prof" + page.icc): False} | about
    shared = {part for other in _shown(container) if other != number for part in _made_of(container, other)}
    free = container.free_number()
    container.remove(_made_of(container, number) - shared - {number})
    container.references = [link for link in container.references if link[:2] != (b"dimg", number)]
    numbers = {n: number if n == coded.primary else free + n for n in coded.items}
    tiles = {target for link in coded.references if link.kind == b"dimg" for target in link.targets}
    for n, item in coded.items.items():
        properties = item.properties | (about if n == coded.primary else {}) | ({} if n in tiles else geometry)
        in_order = sorted(properties.items(), key=lambda entry: entry[0].kind in (b"clap", *_TURNS))
        container.items[numbers[n]] = replace(item, properties=dict(in_order))
    for kind, source, targets in coded.references:
        container.references.append(Reference(kind, numbers[source], [numbers[target] for target in targets]))
    # The brands promise which profiles of the codec a reader needs.
    ours, theirs = container.brands.content, coded.brands.content
    brands = dict.fromkeys(text[at : at + 4] for text in (theirs, ours) for at in range(8, len(text), 4))
    brands = {brand: None for brand in brands if brand in theirs or brand not in (b"MA1B", b"MA1A", b"msf1")}
    container.brands = Box(b"ftyp", ours[:8] + b"".join(brands))


def _from_elsewhere(picture: Picture, name: str) -> Container:
    """Return a new container for a picture from another format, with its profile, EXIF and XMP."""
    page = picture.pages[0]
    container = _encode(page, name)
    main = container.items[container.primary]
    if page.icc:
        main.properties = {Box(b"colr", b"prof" + page.icc): False} | main.properties
    items = [Item(b"Exif", bytes(4) + picture.exif.removeprefix(b"Exif\0\0"))] if picture.exif else []
    for item in items + ([Item(b"mime", picture.xmp, _XMP_LABEL)] if picture.xmp else []):
        container.references.append(Reference(b"cdsc", container.free_number(), [container.primary]))
        container.items[container.free_number()] = item
    return container


def _write_animation(file: BinaryIO, picture: Picture, notes: list[str]) -> None:
    """Write an animated AVIF. Tracks are not items, so this is a new file with what Pillow can carry."""
    page = picture.pages[0]
    if picture.original and picture.extras:
        notes.append(f"an animation cannot be written with its {', '.join(picture.extras)}")
    packet = picture.xmp and xmp.remove_announcements(picture.xmp, xmp.EVERYTHING, notes)
    options = pillow.metadata_options(replace(picture, xmp=packet)) | {"quality": 100 if page.has_alpha else 92}
    data = pillow.encode(pillow.frames_of(page, notes), page, "AVIF", subsampling="4:4:4", speed=8, **options)
    codes = b"".join(code.to_bytes(2) for code in page.colour_codes or ())
    for box in split(data):  # Pillow takes no colour codes
        content = re.sub(rb"(?s)(?<=colrnclx).{4}", lambda found: codes or found[0], box.content)
        file.write(bytes(box if box.kind == b"mdat" else Box(box.kind, content)))


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as HEIC or AVIF, with the original's other items and boxes."""
    original, notes = original_of(picture), destination.notes
    container = Container.parse(original) if original else None
    if len(picture.pages[0].pixels) > 1 or (container and _is_animation(container)):
        _write_animation(file, picture, notes)
        return
    if container is None or original is None:
        file.write(bytes(_from_elsewhere(picture, destination.format)))
        return
    shown = _shown(container)
    own = {part for number in shown for part in _made_of(container, number)}
    container.outside = [box for box in container.outside if keep_parts([_box_part(box)], picture, notes, bytes)]
    gone = [] if any(b"ftyp" in box.content[:32] for box in container.outside) else ["clip"]
    for number in container.items.keys() - own:
        if parts := keep_parts([_item_part(container.items[number])], picture, notes, bytes, gone):
            container.items[number].data = parts[0].data
        else:
            container.remove({number})
    if picture.stripped:
        container.in_meta = [Box(b"hdlr", bytes(8) + b"pict" + bytes(13))]
        container.brands = Box(b"ftyp", container.brands.content.replace(b"tmap", b""))
    for number, page in zip(shown, picture.pages, strict=True):
        if picture.stripped or not page.untouched:
            _replace_picture(container, number, page, destination.format, picture.stripped)
    file.write(repoint_clip(bytes(container), original))
