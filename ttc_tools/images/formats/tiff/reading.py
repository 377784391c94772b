"""Reading a TIFF as pages."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from ttc_tools.errors import TtcError
from ttc_tools.images import MAX_MEGAPIXELS
from ttc_tools.images.formats.tiff import ome, stacks
from ttc_tools.images.formats.tiff.directories import all_pages, open_tiff, read_directories
from ttc_tools.images.formats.tiff.exif import EXIF_FOLDERS, EXIF_TAGS, exif_at
from ttc_tools.images.picture import ORIENTATION, Colour, Page, Picture, check_size, check_whole, is_too_large

PHOTOMETRIC = tifffile.PHOTOMETRIC
XMP, NO_DATA = 700, 42113
_MOSAIC_PERIOD = 33421
_MEANING = (_MOSAIC_PERIOD, 33422, NO_DATA)  # tags without which the values would be misread
# Tags about storage, and those whose meaning `Picture` holds.
UNDERSTOOD = {*range(254, 267), 273, 274, *range(277, 285), 292, 293, 296, 297, 305, *range(317, 326), 330}
UNDERSTOOD |= {*range(338, 342), 347, *range(512, 533), 34675, XMP, *EXIF_TAGS, *EXIF_FOLDERS}


def _exif(tiff: Any, path: Path) -> bytes | None:
    """Return the camera's tags on the first page as an EXIF block, if there are any."""
    tags = Image.Exif()
    tags.bigtiff, tags.endian = tiff.is_bigtiff, tiff.byteorder
    first = tiff.pages.first
    return (
        exif_at(path, tags, first.offset) if any(code in first.tags for code in (*EXIF_TAGS, *EXIF_FOLDERS)) else None
    )


def _values(tiff: Any, run: list[Any], planes: int, skipped: int | None) -> np.ndarray:
    """Return the stored values as (frames, H, W, samples).

    With `skipped`, only the plane that follows so many is read.
    """
    first = run[0]
    if first.dtype is None or first.dtype.kind not in "buif" or (first.dtype.kind != "f" and first.dtype.itemsize > 4):
        raise TtcError(f"its values are {first.dtype or 'of an unknown type'}, which ttc does not process")
    pixels = np.empty((len(run) * planes if skipped is None else 1, *first.shape), first.dtype)
    if planes > 1:
        tiff.filehandle.seek(first.dataoffsets[0] + (skipped or 0) * first.nbytes)
        tiff.filehandle.read_array(tiff.byteorder + first.dtype.char, pixels.size, out=pixels)
    else:
        for page, frame in zip(run, pixels, strict=True):
            frame[...] = page.asarray()
    return np.moveaxis(pixels.reshape(-1, *first.shaped), 1, -1).reshape(-1, *first.shaped[2:4], first.samplesperpixel)


def _no_data(first: Any, values: np.ndarray) -> np.ndarray | None:
    """Return where the values equal GDAL's no-data value, or None if the page declares none."""
    with suppress(ValueError, TypeError), np.errstate(over="ignore"):
        fill = float(first.tags.valueof(NO_DATA))
        if values.dtype.kind == "f" and abs(fill) > 1e38:  # the type's limit, often written with few digits
            return np.isclose(values, fill, rtol=1e-5, atol=0)
        return values == fill
    return None


def _colour(first: Any, photometric: int, samples: int, colour_samples: bool) -> Colour:
    """Return what a page's samples stand for. They are RGB only if `colour_samples` allows that."""
    if photometric == PHOTOMETRIC.RGB and colour_samples and samples >= 3:
        return "rgb"
    if photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB) and samples >= 3 and first.dtype.kind == "u":
        return "lab"
    if photometric == PHOTOMETRIC.SEPARATED and samples >= 4:
        return "cmyk"
    return "grey" if samples == 1 or (samples == 2 and any(first.extrasamples)) else "channels"


def toggle_coding(page: Page, pixels: np.ndarray) -> np.ndarray:
    """Convert between stored values and a page's, in which black is low and Lab's neutral is the middle.

    It is its own inverse.
    """
    photometric, top = page.details.get("photometric"), int(page.value_range[1])
    masks = np.zeros(pixels.shape[3], pixels.dtype)
    if photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        masks[0] = top
    elif photometric == PHOTOMETRIC.CIELAB and page.colour == "lab":
        masks[1:3] = top // 2 + 1
    return pixels ^ masks if masks.any() else pixels


def _read_run(tiff: Any, run: list[Any], members: list[stacks.Membership], skipped: int | None = None) -> Page:
    """Read consecutive TIFF pages of one kind as the frames of one `Page`."""
    first, values = run[0], _values(tiff, run, members[0].planes, skipped)
    photometric, bits = first.photometric, first.bitspersample
    if photometric == PHOTOMETRIC.YCBCR and first.compression in (6, 7):  # the JPEG decoder gives RGB
        photometric = PHOTOMETRIC.RGB
    page = Page(values, _colour(first, photometric, values.shape[3], members[0].colour_samples), first.iccprofile)
    page.no_data, page.two_level = _no_data(first, values), bits == 1
    page.axes = {axis: tuple(at for member in members for at in member.axes[axis]) for axis in members[0].axes}
    page.frame_shape = members[0].frame_shape
    page.mosaic = first.tags.valueof(_MOSAIC_PERIOD, (2, 2)) if photometric == PHOTOMETRIC.CFA else None
    page.secondary = bool(first.is_subifd or first.is_reduced or first.is_mask)
    page.details = {
        "offsets": [each.offset for each in run],
        "header": first,
        "photometric": photometric,
        "layout": stacks.layout(first),
        "resolution": (first.tags.valueof(282), first.tags.valueof(283)),
        "colormap": first.colormap,
        "alpha_hides": any(first.extrasamples[:1]),  # an unspecified sample may be infrared, say
        "tags": [(*first.tags[code].astuple()[:4], False) for code in _MEANING if code in first.tags],
    }
    if photometric == PHOTOMETRIC.PALETTE and not tiff.is_imagej:  # ImageJ's palettes only tint intensities
        palette = (first.colormap.T[: 2**bits] >> (8 if first.colormap.max() > 255 else 0)).astype(np.uint8)
        indices = values[..., 0].astype(np.min_scalar_type(len(palette) - 1))
        page.details |= {"palette": palette, "indices": indices}
        page.pixels, page.colour = np.concatenate([palette[indices], values[..., 1:].astype(np.uint8)], 3), "rgb"
        page.no_data = None if page.no_data is None else page.no_data[..., :1]
    elif bits == 1:
        page.pixels = values * np.uint8(255)
    elif values.dtype.kind == "u" and bits < 8 * values.itemsize:
        page.bits = bits
    page.pixels = toggle_coding(page, page.pixels)
    turned = page.set_upright(int(first.tags.valueof(ORIENTATION, 1)))
    if page.no_data is not None:
        turned.no_data = page.with_pixels(page.no_data).set_upright(turned.orientation).pixels
    return turned


def _lazy_run(tiff: Any, run: list[Any], members: list[stacks.Membership]) -> Page:
    """Return consecutive TIFF pages of one kind as a `Page` that reads each plane on demand."""
    planes = members[0].planes

    def load(index: int) -> Page:
        with tiff.filehandle as file:
            file.open()
            return _read_run(tiff, [run[index // planes]], [replace(members[0], axes={})], index % planes)

    page = _read_run(tiff, run[:1], members, 0)
    blank = np.broadcast_to(np.zeros((), page.pixels.dtype), (len(run) * planes, *page.pixels.shape[1:]))
    return replace(page, pixels=blank, no_data=None, load=load)


def _runs(pages: list[Any], members: dict[int, stacks.Membership]) -> list[list[Any]]:
    """Split a file's pages into runs of one size, type and stack."""
    # A page with a layout of its own starts a run, since a new file gets only the first of each.
    starts = accumulate(
        (bool(stacks.layout(page)) and page.description != before.description for before, page in pairwise(pages)),
        initial=0,
    )
    keys = {
        page.offset: (
            start,
            page.hash,
            page.is_subifd,
            member.stack,
            [*member.axes],
            *map(page.tags.valueof, (ORIENTATION, NO_DATA)),
        )
        for page, start in zip(pages, starts, strict=True)
        for member in [members[page.offset]]
    }
    return [list(run) for _, run in groupby(pages, lambda page: keys[page.offset])]


def _apply_masks(pages: list[Page]) -> None:
    """Mark as no-data whatever a mask page hides, which is how maps say what is no measurement."""
    for mask in (page for page in pages if page.details["header"].is_mask and page.two_level):
        for page in pages:
            if not page.two_level and page.no_data is None and page.pixels.shape[:3] == mask.pixels.shape[:3]:
                page.no_data = mask.pixels == 0


def _check_stored(page: Any, file_size: int) -> None:
    """Raise TtcError if a page's pixels cannot all be in its file, before room is made for them."""
    check_whole(all(at + size <= file_size for at, size in zip(page.dataoffsets, page.databytecounts, strict=True)))
    if page.is_tiled or not page.is_contiguous:  # tifffile would fill in the missing tiles or strips with zeros.
        check_whole(len(page.dataoffsets) >= math.prod(page.chunked))
    if page.compression == tifffile.COMPRESSION.NONE and all(page.databytecounts):
        # Strips may share their bytes, and subsampled colour takes as little as a third of them.
        check_whole(page.size * np.max(page.bitspersample) / 8 <= 3 * file_size * len(page.dataoffsets))


def read(path: Path, max_megapixels: float) -> Picture:
    """Read a TIFF file, with a page for each run of like planes. A stack that is too large is read lazily."""
    with open_tiff(path) as tiff:
        directories = read_directories(tiff)
        check_whole(len(tiff.pages))
        first = tiff.pages.first
        if first.is_dng:
            raise TtcError("this is camera RAW; give it the extension .dng")
        description = ome.Description.parse(first.description, path)
        found, headers = stacks.memberships(tiff, description), all_pages(tiff)
        members = {page.offset: found.get(page.offset, stacks.Membership(-1)) for page in headers}
        sizes = [page.size // page.samplesperpixel * members[page.offset].planes for page in headers]
        size = sum(page.nbytes * members[page.offset].planes for page in headers)
        main = [page for page in headers if not (page.is_subifd or page.is_reduced or page.is_mask)]
        lazy = is_too_large(sum(sizes), size, max_megapixels) and sum(members[page.offset].planes for page in main) > 1
        lazy = lazy and not any(page.imagedepth > 1 or page.is_mask for page in headers)
        check_size(max(page.size // page.samplesperpixel for page in main) if lazy else sum(sizes), max_megapixels)
        for page in headers:
            _check_stored(page, tiff.filehandle.size)
            check_size(page.tilewidth * page.tilelength, max(max_megapixels, MAX_MEGAPIXELS))
        read_run, runs = (_lazy_run, _runs(main, members)) if lazy else (_read_run, _runs(headers, members))
        pages = [read_run(tiff, run, [members[page.offset] for page in run]) for run in runs]
        _apply_masks(pages)
        pages[0].details |= {"ome": description, "stamp": file_stamp(path)}
        dpi = first.get_resolution(tifffile.RESUNIT.INCH) if 282 in first.tags and first.resolutionunit > 1 else None
        packet = first.tags.valueof(XMP)
        codes = {entry.code for directory in directories.values() for entry in directory.entries} - UNDERSTOOD
        if not any(
            page.description and (page.is_imagej or page.description != stacks.layout(page)) for page in headers
        ):
            codes.discard(270)
        # Makers' own tables give the place and type of the pixels, and ImageJ's RGB is integers only.
        fixed = tiff.is_micromanager or tiff.is_stk or tiff.is_lsm or (tiff.is_imagej and pages[0].colour == "rgb")
        return Picture(
            pages,
            "TIFF",
            path,
            _exif(tiff, path),
            packet.encode() if isinstance(packet, str) else packet,
            dpi,
            extras=[f"{tifffile.TIFF.TAGS.get(code, code)} tag" for code in sorted(codes)],
            takes_floats=not (fixed or (description and description.siblings))
            and all(page.details["photometric"] in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) for page in pages),
        )


def file_stamp(path: Path) -> tuple[int, int]:
    """Return a file's size and the time of its last change, by which a later change can be noticed."""
    return path.stat().st_size, path.stat().st_mtime_ns
