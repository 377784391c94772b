"""FITS: astronomers' frames and cubes."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ttc_tools.errors import TtcError, require_extra
from ttc_tools.images.picture import Destination, Page, Picture, check_size, check_whole, is_too_large, lazy_or_whole

# Extensions that say something about a picture, and are none.
_ABOUT = re.compile(
    r"(I?VAR|ERR|SIG|STAT|UNCERT|RMS|DQ|QUAL|FLAG|MASK|BPM|WHT|WEIGHT|CTX|CON|EXP|AREA|SAMP|TIME|WAVE).*"
)
_MEANING = re.compile(
    r"EXTNAME|EXTVER|BUNIT|BAYERPAT|[XY]BAYROFF|ROWORDER|WCSAXES|RADESYS|EQUINOX|(C[A-Z]*|PC)\d(_\d)?"
)


def _library() -> Any:
    require_extra("astropy", "science", "FITS")
    from astropy.io import fits

    return fits


def _is_picture(hdu: Any) -> bool:
    return hdu.is_image and len(hdu.shape) > 1 and all(hdu.shape) and not _ABOUT.fullmatch(hdu.name)


def _page(path: Path, number: int, hdu: Any, max_megapixels: float, may_stream: bool) -> Page:
    shape, header = hdu.shape, hdu.header
    colour = shape[:-2] == (3,) and "CTYPE3" not in header
    dtype = hdu.section[(slice(0, 1),) * len(shape)].dtype
    if dtype.kind != "f" and dtype.itemsize > 4:
        raise TtcError(f"its values are {dtype.name}, which ttc does not process")

    def frame(index: int) -> Page:
        with _library().open(path, memmap=False) as hdus:
            values = hdus[number].section[... if colour else (*map(int, np.unravel_index(index, shape[:-2])), ...)]
        return Page(np.moveaxis(values.reshape(1, -1, *shape[-2:]), 1, -1), "rgb" if colour else "grey")

    frames = (1, *shape[1:], 3) if colour else (int(np.prod(shape[:-2])), *shape[-2:], 1)
    page = Page(np.broadcast_to(np.zeros((), dtype), frames), "rgb" if colour else "grey", frame_shape=shape[:-2])
    page.details, page.mosaic = {"number": number}, (2, 2) if "BAYERPAT" in header and not colour else None
    if may_stream and is_too_large(page.pixels[..., 0].size, page.pixels.nbytes, max_megapixels):
        return lazy_or_whole(page, frame, max_megapixels)
    return page.holding(np.moveaxis(hdu.data, 0, -1)[None] if colour else hdu.data.reshape(frames))


def read(path: Path, max_megapixels: float) -> Picture:
    with _library().open(path, memmap=False, disable_image_compression=True) as hdus:
        check_whole(hdus[-1].fileinfo()["datLoc"] + hdus[-1].size <= path.stat().st_size)
    with _library().open(path, memmap=False) as hdus:
        pictures = {number: hdu for number, hdu in enumerate(hdus) if _is_picture(hdu)}
        if not pictures:
            raise TtcError("it holds no image")
        if len(hdus) > 1:  # such a file is written in one piece
            check_size(sum(int(np.prod(hdu.shape)) for hdu in pictures.values()), max_megapixels)
        scaled = any(hdu.header["BITPIX"] > 0 and hdu.section.dtype.kind == "f" for hdu in pictures.values())
        others = [hdu.name for hdu in hdus if hdu.is_image and hdu.shape and not _is_picture(hdu)]
        pages = [_page(path, number, hdu, max_megapixels, len(hdus) == 1) for number, hdu in pictures.items()]
    notes = [f"its {', '.join(others)} were copied, and still describe the input"] * bool(others)
    notes += ["its scaled integers were written as floats"] * scaled
    return Picture(pages, "FITS", path, extras=["FITS headers"], notes=notes)


def _values(page: Page) -> np.ndarray:
    if page.has_alpha:
        raise TtcError("FITS cannot hold transparency; write a TIFF")
    values = np.moveaxis(page.pixels, -1, 1)
    return np.ascontiguousarray(values, np.float32 if values.dtype == np.float16 else None)


def _renewed(fits: Any, hdus: Any, picture: Picture) -> Iterator[Any]:
    """The file's units, with new values in its pictures. The others keep their bytes."""
    pages = {page.details["number"]: page for page in picture.pages}
    for number, hdu in enumerate(hdus):
        if page := pages.get(number):
            header = hdu.header.copy()
            for key in ("BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX"):
                header.remove(key, ignore_missing=True)
            blank = np.broadcast_to(np.zeros((), page.pixels.dtype), hdu.shape)
            hdu = type(hdu)(blank if page.load else _values(page).reshape(hdu.shape), header)
        if picture.stripped:
            if not hdu.is_image:
                continue
            plain = fits.ImageHDU(hdu.data).header
            for key in set(hdu.header) - {*plain, "SIMPLE", "EXTEND", "BSCALE", "BZERO", "BLANK"}:
                if not _MEANING.fullmatch(key):
                    hdu.header.remove(key, remove_all=True)
        yield hdu


def _stream(fits: Any, file: BinaryIO, header: Any, page: Page) -> None:
    for key in ("CHECKSUM", "DATASUM"):
        header.remove(key, ignore_missing=True)
    with fits.StreamingHDU(file.name, header) as stream:
        for frame in page.frames():
            values = _values(frame)
            if zero := header.get("BZERO", 0):  # FITS has signed types only, but for bytes
                values = (values.astype(np.int64) - zero).astype(fits.BITPIX2DTYPE[header["BITPIX"]])
            stream.write(values)


def _write(fits: Any, file: BinaryIO, hdus: list[Any], page: Page) -> None:
    if page.load:
        return _stream(fits, file, hdus[0].header, page)
    coded = io.BytesIO()  # astropy leaves a real file to numpy, which hides the cause of a failure
    fits.HDUList(hdus).writeto(coded, "ignore", checksum=any("CHECKSUM" in hdu.header for hdu in hdus))
    file.write(coded.getbuffer())


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    fits, first = _library(), picture.pages[0]
    if isinstance(picture.original, Path):
        with fits.open(picture.original, memmap=False, do_not_scale_image_data=True) as hdus:
            return _write(fits, file, list(_renewed(fits, hdus, picture)), first)
    if first.load:
        raise TtcError("a stack that is too large to hold can be written only as TIFF, MRC or what it was")
    cubes = (_values(page) for page in picture.pages)
    arrays = [cube.reshape([side for side in cube.shape[:2] if side > 1] + [*cube.shape[2:]]) for cube in cubes]
    _write(fits, file, [fits.PrimaryHDU(arrays[0]), *map(fits.ImageHDU, arrays[1:])], first)
