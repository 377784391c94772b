"""Writing TIFF, laid out as it came."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ttc_tools.images.picture import ORIENTATION, Page, Picture, as_stored

_COMPRESSION = tifffile.COMPRESSION
_LOSSLESS = (_COMPRESSION.NONE, _COMPRESSION.LZW, _COMPRESSION.ADOBE_DEFLATE, _COMPRESSION.PACKBITS, _COMPRESSION.ZSTD)
_PHOTOMETRIC = {"grey": "minisblack", "rgb": "rgb", "cmyk": "separated", "channels": "minisblack"}
_AS_READ = ("photometric", "colormap", "planarconfig", "extrasamples", "tile", "subfiletype", "resolutionunit")
_EXIF_TAGS = (271, 272, 306, 315, 33432, 34665, 34853)  # camera, date, artist, rights, and the EXIF and GPS folders


def _write_page(writer: Any, page: Page, picture: Picture, tags: list[tuple[Any, ...]]) -> None:
    details, pixels = page.details, as_stored(page.pixels, picture.orientation)
    options: dict[str, Any] = {
        "photometric": _PHOTOMETRIC[page.colour],
        "planarconfig": "contig" if pixels.shape[3] > 1 else None,
        "extrasamples": ["unassalpha"] if page.has_alpha else None,
        "compression": _COMPRESSION.ADOBE_DEFLATE,
        "resolution": picture.dpi,
    }
    if "photometric" in details:
        options |= {key: details[key] for key in _AS_READ}
        options["resolution"] = details["resolution"] if all(r and all(r) for r in details["resolution"]) else None
        options["description"] = details.get("description", details["layout"]).encode() or None
        if details["compression"] in _LOSSLESS:
            options["compression"] = details["compression"]
        options["predictor"] = details["predictor"] or None
    if options["photometric"] == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        pixels = np.concatenate([page.value_range[1] - pixels[..., :1].clip(*page.value_range), pixels[..., 1:]], 3)
    bits, palette = details.get("bits", 8), details.get("palette")
    if palette is not None:
        from scipy.spatial import KDTree

        nearest = KDTree(palette).query(pixels[..., :3])[1].astype(np.min_scalar_type(len(palette) - 1))
        pixels = np.concatenate([nearest[..., None], pixels[..., 3:]], 3)
        options["colormap"] = np.pad(options["colormap"], [(0, 0), (0, max(256 - options["colormap"].shape[1], 0))])
    elif bits == 1:
        pixels = pixels > 127
    elif page.bits:
        pixels = np.minimum(pixels, page.value_range[1])
        options |= {"bitspersample": page.bits, "compression": None, "predictor": None}  # packed bits take neither
    if pixels.shape[3] == 1:
        pixels = pixels[..., 0]
    elif options["planarconfig"] == tifffile.PLANARCONFIG.SEPARATE:
        pixels = np.moveaxis(pixels, 3, 1)
    extra = [*tags, *details.get("tags", ())]
    writer.write(pixels, iccprofile=page.icc, extratags=extra, metadata=None, software=False, **options)


def _add_exif(path: Path, exif: bytes) -> None:
    """tifffile writes no sub-folders of tags, so tifftools copies the file with them."""
    import tifftools

    wanted = tifftools.read_tiff(io.BytesIO(exif.removeprefix(b"Exif\0\0")))["ifds"][0]["tags"]
    if any(code in wanted for code in _EXIF_TAGS):
        contents = tifftools.read_tiff(io.BytesIO(path.read_bytes()))
        contents["ifds"][0]["tags"] |= {code: wanted[code] for code in _EXIF_TAGS if code in wanted}
        tifftools.write_tiff(contents, path, allowExisting=True)


def write(path: Path, picture: Picture) -> list[str]:
    """Write any picture, and return notes on what TIFF has no place for."""
    tags: list[tuple[Any, ...]] = [(700, "B", len(picture.xmp), picture.xmp, True)] if picture.xmp else []
    turn = [(ORIENTATION, "H", 1, picture.orientation, False)] if picture.orientation != 1 else []
    big = sum(page.pixels.nbytes for page in picture.pages) > 3e9
    with tifffile.TiffWriter(
        path, bigtiff=big, byteorder=picture.pages[0].details.get("byteorder"), ome=False
    ) as writer:
        for page in picture.pages:
            _write_page(writer, page, picture, tags + turn)
            tags = []
    if picture.exif:
        _add_exif(path, picture.exif)
    lost = picture.text or "duration" in picture.pages[0].details
    return ["TIFF cannot hold its text or frame timing"] if lost else []
