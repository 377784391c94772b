"""Encoding pages as a new TIFF, laid out as they came."""

import io
import json
import math
import re
from typing import Any, BinaryIO

import numpy as np
import tifffile

from ttc_tools.images.formats.tiff.directories import SUB_DIRECTORIES
from ttc_tools.images.formats.tiff.exif import CAPTION_TAGS, EXIF_FOLDERS, EXIF_TAGS
from ttc_tools.images.formats.tiff.reading import PHOTOMETRIC, XMP, toggle_coding
from ttc_tools.images.picture import ORIENTATION, Destination, Page, Picture

LARGEST_CLASSIC = 3.5e9  # bytes, with room for the directories
SOFTWARE, _IPTC = 305, 33723
_COMPRESSION = tifffile.COMPRESSION
_LOSSLESS = ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "ZSTD", "LZMA")
_PHOTOMETRIC = {"grey": "minisblack", "rgb": "rgb", "cmyk": "separated", "channels": "minisblack"}


def _indices(page: Page) -> np.ndarray:
    """Return the nearest entry of the palette for each pixel.

    The old one is kept where it still fits, since two entries may be one colour.
    """
    palette, indices, colours = page.details["palette"], page.details["indices"], page.stored[..., :3]
    indices = indices if indices.shape == colours.shape[:3] else np.zeros(colours.shape[:3], indices.dtype)
    changed, entries = (palette[indices] != colours).any(3), palette.astype(np.float32)
    parts = np.array_split(colours[changed], 1 + changed.sum() * len(palette) // 2**24)
    indices = indices.copy()
    indices[changed] = np.concatenate([((entries**2).sum(1) - part @ (2 * entries.T)).argmin(1) for part in parts])
    return indices


def to_storage(page: Page, keep_depth: bool) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the values to store, and tifffile's options for storing them as the page's own header says."""
    pixels, header = toggle_coding(page, page.stored), page.details.get("header")
    if header is None:
        options = {"photometric": _PHOTOMETRIC[page.colour], "compression": _COMPRESSION.ADOBE_DEFLATE}
        options |= {"planarconfig": "contig" if pixels.shape[3] > 1 else None}
        return pixels, options | {"extrasamples": ["unassalpha"] if page.has_alpha else None}
    bits = page.bits
    if "palette" in page.details:
        pixels = np.concatenate([_indices(page)[..., None], pixels[..., 3:]], 3)
        bits = header.bitspersample if keep_depth and header.bitspersample < 8 else None
    elif page.two_level:
        pixels = pixels > 127
    compression = _COMPRESSION.NONE if header.compression == 1 else header.compression  # It is a bare 1 if not stated.
    lossless = getattr(compression, "name", "") in _LOSSLESS
    options = {
        "photometric": page.details["photometric"],
        "planarconfig": header.planarconfig if pixels.shape[3] > 1 else None,
        "extrasamples": header.extrasamples or None,
        "rowsperstrip": header.rowsperstrip or None,
        "tile": header.tile,
        "compression": compression if lossless else _COMPRESSION.ADOBE_DEFLATE,
        "predictor": (header.predictor != 1 and pixels.dtype != bool) or None,
    }
    if page.details["colormap"] is not None and options["photometric"] == PHOTOMETRIC.PALETTE:
        colormap = page.details["colormap"]
        options["colormap"] = np.pad(colormap, [(0, 0), (0, max(256 - colormap.shape[1], 0))])
        if bits:  # tifffile packs no palettes
            options |= {"photometric": PHOTOMETRIC.MINISBLACK, "colormap": None}
    if bits or options["compression"] == _COMPRESSION.NONE:  # packed bits take neither
        options |= {"bitspersample": bits, "compression": None, "predictor": None}
    if header.imagedepth > 1:
        pixels, options["volumetric"] = pixels.reshape(-1, header.imagedepth, *pixels.shape[1:]), True
    if options["planarconfig"] == tifffile.PLANARCONFIG.SEPARATE:
        pixels = np.moveaxis(pixels, -1, 1)
    return pixels, options


def write_page(writer: Any, pixels: np.ndarray, options: dict[str, Any]) -> None:
    """Write a page's frames, with the values and options that `to_storage` gave."""
    pixels = pixels if options["planarconfig"] else pixels[..., 0]
    # tifffile takes a colour mosaic only one plane at a time.
    for part in pixels if options["photometric"] == PHOTOMETRIC.CFA else [pixels]:
        writer.write(part, metadata=None, software=False, **options)


def promoted_type(page: Page) -> np.dtype | None:
    """Return the type that a page holds if its file had another, and else None."""
    header = page.details.get("header")
    plain = header is not None and not page.two_level and "palette" not in page.details
    return page.pixels.dtype if plain and header and page.pixels.dtype != header.dtype else None


def _stack_options(page: Page) -> dict[str, Any]:
    """Return tifffile's options for the axes and pixel size of another format's stack, in ImageJ's way if possible."""
    sizes = {axis: max(places) + 1 for axis, places in page.axes.items()}
    samples = page.pixels.shape[3]
    axes, shape = (
        "".join(sizes) + "YX" + "S" * (samples > 1),
        (*sizes.values(), *page.pixels.shape[1 : 3 + (samples > 1)]),
    )
    x, y, z, t = (page.spacing.get(axis) for axis in "XYZT")
    options: dict[str, Any] = {"resolution": (1e4 / x, 1e4 / y), "resolutionunit": "CENTIMETER"} if x and y else {}
    if math.prod(sizes.values()) != len(page.pixels):
        return options
    if re.fullmatch("T?Z?C?YX", axes) and page.axes and page.pixels.dtype.name in ("uint8", "uint16", "float32"):
        known = {"unit": "um" if x and y else None, "spacing": z, "finterval": t}
        text = tifffile.imagej_description(shape, axes=axes, **{key: value for key, value in known.items() if value})
        return {"description": text} | ({"resolution": (1 / x, 1 / y), "resolutionunit": "NONE"} if x and y else {})
    return options | ({"description": json.dumps({"shape": shape, "axes": axes})} if page.axes else {})


def packet_tags(picture: Picture) -> list[tuple[Any, ...]]:
    """Return the tags that hold a picture's XMP and IPTC, as tifffile takes them."""
    packets = ((XMP, "B", picture.xmp), (_IPTC, 7, picture.iptc))
    return [(code, kind, len(packet), packet, True) for code, kind, packet in packets if packet]


def display_options(page: Page, picture: Picture, destination: Destination) -> dict[str, Any]:
    """Return tifffile's options for what says how to read and show a page's values."""
    tags = [*page.details.get("tags", ())]
    tags += [(ORIENTATION, "H", 1, page.orientation, False)] if page.orientation != 1 else []
    tags += packet_tags(picture) if page is picture.pages[0] else []
    tags += [(SOFTWARE, "s", 0, picture.history, True)] if picture.history and page is picture.pages[0] else []
    options = {"iccprofile": page.icc, "extratags": tags, "resolution": picture.dpi}
    if header := page.details.get("header"):
        resolution, ome = page.details["resolution"], page.details.get("ome")
        description = (
            ome.for_output(destination, True, promoted_type(page), picture.history) if ome else page.details["layout"]
        )
        options |= {
            "resolution": resolution if all(side and all(side) for side in resolution) else None,
            "resolutionunit": header.resolutionunit,
            "subfiletype": header.subfiletype,
            "description": description.encode() or None,
        }
    elif page.axes or page.spacing:
        options |= _stack_options(page)
    return options


def copy_with_exif(plain: io.BytesIO, exif: bytes | None, file: BinaryIO) -> None:
    """Copy a TIFF with these camera tags added. tifffile writes no sub-folders of tags, so tifftools does it."""
    if not exif:
        file.write(plain.getbuffer())
        return
    import tifftools

    wanted = tifftools.read_tiff(io.BytesIO(exif.removeprefix(b"Exif\0\0")))["ifds"][0]["tags"]
    contents = tifftools.read_tiff(plain)
    added = {code: wanted[code] for code in (*EXIF_TAGS, *CAPTION_TAGS, *EXIF_FOLDERS) if code in wanted}
    contents["ifds"][0]["tags"] = added | contents["ifds"][0]["tags"]  # A stack's own description comes first.
    if below := contents["ifds"][0]["tags"].get(SUB_DIRECTORIES):
        below["datatype"] = tifftools.Datatype.LONG  # DNG's readers expect this type.
    tifftools.write_tiff(contents, file)


def write_new(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a file with the pixels, their layout, and only such metadata as any format has."""
    pages = [page for page in picture.pages if not ("header" in page.details and page.details["header"].is_subifd)]
    if len(pages) < len(picture.pages):
        destination.notes.append("its reduced-size pyramid levels were not kept")
    if picture.extras:
        destination.notes.append(f"it had to be laid out anew, without its {', '.join(picture.extras)}")
    header, plain = pages[0].details.get("header"), io.BytesIO()
    big = sum(page.pixels.nbytes for page in pages) > LARGEST_CLASSIC or bool(header and header.parent.is_bigtiff)
    with tifffile.TiffWriter(plain, bigtiff=big, byteorder=header and header.parent.byteorder, ome=False) as writer:
        for page in pages:
            pixels, options = to_storage(page, keep_depth=False)
            write_page(writer, pixels, options | display_options(page, picture, destination))
    copy_with_exif(plain, picture.exif, file)
