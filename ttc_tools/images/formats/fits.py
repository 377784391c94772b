"""FITS: astronomers' frames and cubes."""

import gzip
import io
import os
import re
import textwrap
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ttc_tools.errors import TtcError, require_extra
from ttc_tools.images.picture import Destination, Page, Picture, check_size, check_whole, is_too_large, lazy_or_whole

# An extension with one of these words in its name says something about a picture, and is none.
_ABOUT = re.compile(
    r"(PIXEL|GROUP)?DQ|ERR(S|ORS?)?|(I|INV)?VAR(IANCE)?|SIG(MA)?|STAT|STD(DEV)?|UNC(ERT|ERTAINTY)?|RMS|QUAL(ITY)?"
    r"|FLAGS?|MASKS?|BPM|WHT|WEIGHTS?|WMAP|CTX|CON(TEXT)?|EXP(OSURE|TIME|MAP)?|AREA|SAMP|TIME|WAVE(LENGTH)?"
    r"|WCSDVARR|IMARR"
)
# These cards say what the values mean, and where on the sky or in the spectrum they lie.
_MEANING = re.compile(
    r"EXTNAME|EXTVER|HDUCLAS\d|BUNIT|BAYERPAT|[XY]BAYROFF|ROWORDER"
    r"|(C(TYPE|UNIT|RVAL|RPIX|DELT|ROTA|NAME|RDER|SYER)\d+|(PC|CD|PV|PS)\d+_\d+)[A-Z]?|(PC|CD)\d{6}"
    r"|(WCSAXES|WCSNAME|RADESYS|EQUINOX|LONPOLE|LATPOLE|RESTFRQ|RESTWAV|SPECSYS|SSYSOBS|SSYSSRC|VELOSYS|ZSOURCE)[A-Z]?"
    r"|RADECSYS|EPOCH|RESTFREQ|VELREF"
    r"|[AB]P?_(ORDER|DMAX|\d+_\d+)|WAT\d_\d+|(C[PQ](DIS|ERR)|D2IM(DIS|ERR)?|D[PQ])\d(\..*)?"  # distortions
    r"|PLT(RA[HMS]|DEC(SN|[DMS])|SCALE)|AMD[XY]\d+|PPO\d|[XY]PIXELSZ|CNPIX\d"  # a scanned plate's solution
)
_WCS_TABLE = re.compile(r"PS\d+_0[A-Z]?")  # Such a card names a table of coordinates.
_HISTORY_WIDTH = 72
_GZIP_EFFORT = 2  # Higher levels take several times as long to save a few per cent.
_library = partial(require_extra, "astropy.io.fits", "science", "FITS")


def _is_about_another(hdu: Any) -> bool:
    words = re.findall("[A-Z]+", f"{hdu.name} {hdu.header.get('HDUCLAS2', '')}".upper())
    return any(_ABOUT.fullmatch(word) for word in words)


def _pictures(hdus: Any) -> dict[int, Any]:
    """Return the units to process, by their numbers. If all are named as errors or masks, the first is not one."""
    images = {number: hdu for number, hdu in enumerate(hdus) if hdu.is_image and len(hdu.shape) > 1 and all(hdu.shape)}
    return {number: hdu for number, hdu in images.items() if not _is_about_another(hdu)} or dict([*images.items()][:1])


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _unpacked_size(path: Path) -> int:
    """Return a file's size once any gzip is undone, or 0 if that is cut short."""
    with (gzip.open if _is_gzipped(path) else open)(path, "rb") as file:
        try:
            return file.seek(0, os.SEEK_END)
        except EOFError:
            return 0


def _page(path: Path, number: int, hdu: Any, max_megapixels: float, may_stream: bool) -> Page:
    """Return one unit as a page. It is lazy if it is too large to hold and the file `may_stream`."""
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
    return page.with_pixels(np.moveaxis(hdu.data, 0, -1)[None] if colour else hdu.data.reshape(frames))


def read(path: Path, max_megapixels: float) -> Picture:
    """Read a FITS file, with a page for each unit that is a picture."""
    check_whole(size := _unpacked_size(path))
    with _library().open(path, memmap=False, disable_image_compression=True) as hdus:
        for hdu in hdus:  # One at a time, since a negative size would send astropy round in circles.
            check_whole(0 <= hdu.size <= size - hdu.fileinfo()["datLoc"])
    with _library().open(path, memmap=False) as hdus:
        if not (pictures := _pictures(hdus)):
            raise TtcError("it holds no image")
        if not (may_stream := len(hdus) == 1 and not _is_gzipped(path)):  # Any other file is written in one piece.
            check_size(sum(int(np.prod(hdu.shape)) for hdu in pictures.values()), max_megapixels)
        scaled = any(hdu.header["BITPIX"] > 0 and hdu.section.dtype.kind == "f" for hdu in pictures.values())
        others = [hdu.name for number, hdu in enumerate(hdus) if hdu.is_image and hdu.shape and number not in pictures]
        pages = [_page(path, number, hdu, max_megapixels, may_stream) for number, hdu in pictures.items()]
    notes = [f"its {', '.join(others)} were copied, and still describe the input"] * bool(others)
    notes += ["its scaled integers were written as floats"] * scaled
    return Picture(pages, "FITS", path, extras=["FITS headers"], notes=notes)


def _values(page: Page) -> np.ndarray:
    if page.has_alpha:
        raise TtcError("FITS cannot hold transparency; write a TIFF")
    values = np.moveaxis(page.pixels, -1, 1)
    return np.ascontiguousarray(values, np.float32 if values.dtype == np.float16 else None)


def _rebuild_unit(fits: Any, old: Any, values: np.ndarray) -> Any:
    """Return a unit like `old` that holds these values, unscaled. A compressed one loses none of their bits."""
    header = old.header.copy()
    for key in ("BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX"):
        header.remove(key, ignore_missing=True)
    if not isinstance(old, fits.CompImageHDU):
        return type(old)(values, header)
    # Only gzip takes floats without rounding them, and PLIO takes no negative numbers.
    method = old.compression_type.replace("PLIO_1", "RICE_1")
    method = "GZIP_2" if values.dtype.kind == "f" and not method.startswith("GZIP") else method
    return fits.CompImageHDU(values, header, compression_type=method, tile_shape=old.tile_shape, quantize_level=0)


def _strip(fits: Any, hdu: Any) -> None:
    plain = fits.ImageHDU(hdu.data).header
    for key in set(hdu.header) - {*plain, "SIMPLE", "EXTEND", "BSCALE", "BZERO", "BLANK"}:
        if not _MEANING.fullmatch(key):
            hdu.header.remove(key, remove_all=True)


def _add_history(hdu: Any, picture: Picture) -> None:
    for line in textwrap.wrap(picture.history, _HISTORY_WIDTH):
        hdu.header.add_history(line)


def _new_units(fits: Any, hdus: Any, picture: Picture) -> Iterator[Any]:
    """Yield the file's units, with new values in its pictures. The others keep their bytes."""
    pages = {page.details["number"]: page for page in picture.pages}
    tables = {hdu.header[key] for hdu in hdus for key in hdu.header if _WCS_TABLE.fullmatch(key)}
    for number, hdu in enumerate(hdus):
        if page := pages.get(number):
            blank = np.broadcast_to(np.zeros((), page.pixels.dtype), hdu.shape)
            hdu = _rebuild_unit(fits, hdu, blank if page.load else _values(page).reshape(hdu.shape))
        elif picture.stripped and isinstance(hdu, fits.CompImageHDU):  # A new header has it compressed again.
            hdu = _rebuild_unit(fits, hdu, fits.getdata(picture.original, number))
        if picture.stripped and hdu.is_image:
            _strip(fits, hdu)
        if page or not number:
            _add_history(hdu, picture)
        if hdu.is_image or not picture.stripped or hdu.name in tables:
            yield hdu


def _stream(fits: Any, file: BinaryIO, header: Any, page: Page) -> None:
    """Write a lazy page as a file's only unit, one plane at a time."""
    for key in ("CHECKSUM", "DATASUM"):
        header.remove(key, ignore_missing=True)
    with fits.StreamingHDU(file.name, header) as stream:
        for frame in page.frames():
            values = _values(frame)
            if zero := header.get("BZERO", 0):  # FITS has signed types only, but for bytes
                values = (values.astype(np.int64) - zero).astype(fits.BITPIX2DTYPE[header["BITPIX"]])
            stream.write(values)


def _write(fits: Any, file: BinaryIO, hdus: list[Any], page: Page, gzipped: bool) -> None:
    """Write the units as a file. If the first `page` is lazy, its planes are streamed."""
    if page.load and gzipped:
        raise TtcError("a stack that is too large to hold cannot be gzipped; write a .fits")
    if page.load:
        return _stream(fits, file, hdus[0].header, page)
    coded = io.BytesIO()  # astropy leaves a real file to numpy, which hides the cause of a failure
    fits.HDUList(hdus).writeto(coded, "ignore", checksum=any("CHECKSUM" in hdu.header for hdu in hdus))
    file.write(gzip.compress(coded.getbuffer(), _GZIP_EFFORT) if gzipped else coded.getbuffer())


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as FITS, with the original's headers and other units. A name that ends in .gz gzips it."""
    fits, first, gzipped = _library(), picture.pages[0], destination.path.suffix.lower() == ".gz"
    if isinstance(picture.original, Path):
        with fits.open(picture.original, memmap=False, do_not_scale_image_data=True) as hdus:
            return _write(fits, file, list(_new_units(fits, hdus, picture)), first, gzipped)
    if first.load:
        raise TtcError("a stack that is too large to hold can be written only as TIFF, MRC or what it was")
    cubes = (_values(page) for page in picture.pages)
    arrays = [cube.reshape([side for side in cube.shape[:2] if side > 1] + [*cube.shape[2:]]) for cube in cubes]
    _add_history(primary := fits.PrimaryHDU(arrays[0]), picture)
    _write(fits, file, [primary, *map(fits.ImageHDU, arrays[1:])], first, gzipped)
