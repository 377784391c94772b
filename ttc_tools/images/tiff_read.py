"""Reading TIFF: photographs, scans and microscope stacks."""

import re
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image

from ttc_tools.errors import TtcError
from ttc_tools.images.picture import ORIENTATION, Colour, Page, Picture, check_size, upright

_PHOTOMETRIC = tifffile.PHOTOMETRIC
_XMP, _EXIF, _GPS = 700, 34665, 34853
# Document, camera, page, date, artist and rights; GeoTIFF; IPTC and Photoshop; ImageJ's labels, LUTs and overlays.
_CARRIED_TAGS = (269, 271, 272, 285, 306, 315, 316, 33432, 33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113)
_CARRIED_BLOBS = (33723, 34377, 50838, 50839)
_OME_ELEMENTS = {"Image", "Pixels", "Channel", "TiffData"}
_OME_ATTRIBUTES = re.compile(
    r"ID|DimensionOrder|Type|(Physical)?Size.*|TimeIncrement.*|SamplesPerPixel|First.|IFD|PlaneCount"
)
_IMAGEJ_LINES = re.compile(
    r"^(?:ImageJ|images|channels|slices|frames|hyperstack|mode|.?unit|spacing|finterval)=.*\n", re.M
)


def _layout_only(tiff: Any, description: str) -> str:
    """The part of a description that gives axes and pixel size, for when the rest is to be stripped."""
    if tiff.is_ome and description == tiff.ome_metadata:
        root = ElementTree.fromstring(description)
        namespace = root.tag[1:].partition("}")[0]
        for element in root.iter():
            element[:] = [child for child in element if child.tag.rpartition("}")[2] in _OME_ELEMENTS]
            element.tag = element.tag.rpartition("}")[2]
            element.attrib = {key: value for key, value in element.items() if _OME_ATTRIBUTES.fullmatch(key)}
        root.set("xmlns", namespace)
        return '<?xml version="1.0"?>' + ElementTree.tostring(root, encoding="unicode")
    if tiff.is_imagej:
        return "".join(_IMAGEJ_LINES.findall(description + "\n"))
    shaped = re.findall(r'"shape": \[[\d, ]*\]|"axes": "\w*"', description) if tiff.is_shaped else []
    return "{" + ", ".join(shaped) + "}" if shaped else ""


def _carried_tags(page: Any) -> list[tuple[Any, ...]]:
    return [(*page.tags[code].astuple()[:4], True) for code in (*_CARRIED_TAGS, *_CARRIED_BLOBS) if code in page.tags]


def _exif(tiff: Any, path: Path) -> bytes | None:
    """The camera's tags as the block that other formats hold."""
    tags = tiff.pages.first.tags
    if not any(code in tags for code in (_EXIF, _GPS, ORIENTATION)):
        return None
    whole, block = Image.Exif(), Image.Exif()
    with path.open("rb") as file:
        whole.bigtiff = tiff.is_bigtiff
        whole.load_from_fp(file)
        block.update({code: whole[code] for code in (271, 272, ORIENTATION, 306, 315, 33432) if code in whole})
        for code in (_EXIF, _GPS):
            if code in whole:
                block[code] = {key: value for key, value in whole.get_ifd(code).items() if key != 40965}  # a pointer
    return block.tobytes()


def _read_run(tiff: Any, run: list[Any], series: Any, channel_at: dict[int, int]) -> Page:
    """Consecutive pages of one kind."""
    first = run[0]
    planes, depth, height, width, samples = first.shaped
    if series is not None and series.is_truncated:  # a large stack with one header for all its planes
        pixels = series.asarray()
        channels = _channels(series, pixels.size // first.size)
    else:
        pixels = np.empty((len(run), *first.shape), first.dtype)
        for page, frame in zip(run, pixels, strict=True):
            frame[...] = page.asarray()
        channels = [channel_at.get(page.offset, 0) for page in run]
    pixels = np.moveaxis(pixels.reshape(-1, planes, depth, height, width, samples), 1, -1)
    pixels = pixels.reshape(-1, height, width, planes * samples)
    if pixels.dtype.kind not in "buif" or (pixels.dtype.kind != "f" and pixels.itemsize > 4):
        raise TtcError(f"its values are {pixels.dtype}, which ttc does not process")

    photometric, colormap, bits = first.photometric, first.colormap, first.bitspersample
    if photometric == _PHOTOMETRIC.YCBCR and first.compression in (6, 7):  # the JPEG decoder gives RGB
        photometric = _PHOTOMETRIC.RGB
    palette = None
    if photometric == _PHOTOMETRIC.PALETTE and not tiff.is_imagej:  # ImageJ's palettes only tint intensities
        palette = (colormap.T[: 2**bits] >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)
        pixels = np.concatenate([palette[pixels[..., 0].astype(np.intp)], pixels[..., 1:].astype(np.uint8)], 3)
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)

    colour: Colour = "channels" if palette is None else "rgb"
    # Writers mark any three planes as RGB unless told not to; named axes know better.
    if photometric == _PHOTOMETRIC.RGB and (
        series is None or "S" in series.axes or "Q" in series.axes or planes * samples == 1
    ):
        colour = "rgb"
    elif photometric == _PHOTOMETRIC.SEPARATED and pixels.shape[3] >= 4:
        colour = "cmyk"
    elif pixels.shape[3] == 1 or (pixels.shape[3] == 2 and any(first.extrasamples)):
        colour = "grey"
    details = {
        "photometric": photometric,
        "colormap": colormap,
        "palette": palette,
        "bits": bits,
        "planarconfig": first.planarconfig if planes * samples > 1 else None,
        "extrasamples": first.extrasamples or None,
        "compression": first.compression,
        "predictor": first.predictor != 1,
        "tile": (first.tilelength, first.tilewidth) if first.is_tiled else None,
        "subfiletype": first.subfiletype,
        "resolution": (first.tags.valueof(282), first.tags.valueof(283)),
        "resolutionunit": first.resolutionunit,
        "byteorder": tiff.byteorder,
        "description": first.description,
        "layout": _layout_only(tiff, first.description),
        "tags": _carried_tags(first),
    }
    narrow = palette is None and pixels.dtype.kind == "u" and 1 < bits < 8 * pixels.itemsize
    frame_channels = tuple(np.repeat(channels, depth).tolist())
    page = Page(pixels, colour, first.iccprofile, bits if narrow else None, frame_channels, details)
    if photometric == _PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        pixels[..., 0] = page.value_range[1] - pixels[..., 0]
    return page


def _channels(series: Any, count: int) -> list[int]:
    """Which channel each of a series' pages shows."""
    axis = series.axes.find("C")
    inner = int(np.prod(series.shape[axis + 1 :])) // series.keyframe.size if axis >= 0 else 0
    return [index // inner % series.shape[axis] if inner else 0 for index in range(count)]


def read(path: Path, max_megapixels: float) -> Picture:
    notes: list[str] = []
    with tifffile.TiffFile(path) as tiff:
        if not len(tiff.pages):
            raise TtcError("it is truncated or holds no image")
        if tiff.pages.first.is_dng:
            raise TtcError("this is camera RAW; develop it to a 16-bit TIFF first")
        series_at, channel_at, total = {}, {}, 0
        for series in tiff.series:
            total += series.size // (series.sizes.get("S", 1))
            check_size(total, max_megapixels)
            for page, channel in zip(series, _channels(series, len(series)), strict=True):
                if page is not None and page.parent is tiff:
                    series_at[page.offset], channel_at[page.offset] = series, channel
        pages = [page.aspage() for page in tiff.pages]
        check_size(sum(page.size // page.samplesperpixel for page in pages), max_megapixels)
        if tiff.is_imagej and len(pages) < tiff.imagej_metadata.get("images", 1) and not tiff.series[0].is_truncated:
            raise TtcError(f"it is truncated: {len(pages)} of its {tiff.imagej_metadata['images']} planes are there")

        # A page with a description of its own starts a run, since only a run's first is written.
        starts = np.cumsum(
            [
                bool(page.description) and page.description != before.description
                for page, before in zip(pages, [pages[0], *pages], strict=False)
            ]
        )
        keys = {
            page.offset: (start, page.hash, id(series_at.get(page.offset)))
            for page, start in zip(pages, starts, strict=True)
        }
        runs = [list(run) for _, run in groupby(pages, lambda page: keys[page.offset])]
        first = tiff.pages.first
        orientation = int(first.tags.valueof(ORIENTATION, 1))
        read_pages = [_read_run(tiff, run, series_at.get(run[0].offset), channel_at) for run in runs]
        if first.subifds:
            notes.append("its reduced-size pyramid levels were not kept")
        if 37724 in first.tags:
            notes.append("its Photoshop layers were not kept")
        dpi = first.get_resolution(tifffile.RESUNIT.INCH) if 282 in first.tags and first.resolutionunit > 1 else None
        xmp = first.tags.valueof(_XMP)
        exif = _exif(tiff, path)
    upright_pages = [page.holding(upright(page.pixels, orientation)) for page in read_pages]
    return Picture(
        upright_pages, "TIFF", orientation, exif, xmp.encode() if isinstance(xmp, str) else xmp, dpi, notes=notes
    )
