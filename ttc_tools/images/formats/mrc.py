"""MRC: electron micrographs, tilt series and tomograms."""

import math
import textwrap
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ttc_tools.errors import TtcError, require_extra
from ttc_tools.images.picture import Destination, Page, Picture, axes_of, check_whole, lazy_or_whole

_MICRONS = 1e-4  # in an ångström
_HEADER_BYTES, _LAST_MODE = 1024, 101
_IMOD_STAMP, _FIRST_STANDARD = 1146047817, 20140
_STACKS = (".mrcs", ".st", ".ali")  # These hold particles or tilts, whatever their headers say.
_library = partial(require_extra, "mrcfile", "science", "MRC")


def _read_header(mrcfile: Any, path: Path) -> Any:
    """Return the fixed header. Many programs misstate the byte order, so it is the one that makes sense."""
    with path.open("rb") as file:
        data = bytearray(file.read(_HEADER_BYTES))
    check_whole(len(data) == _HEADER_BYTES)
    orders = "><" if data[212] == 0x11 else "<>"
    for order in orders:
        header = np.frombuffer(data, mrcfile.dtypes.HEADER_DTYPE.newbyteorder(order)).reshape(()).view(np.recarray)
        if 0 <= header.mode <= _LAST_MODE and header.nsymbt >= 0:
            return header
    raise TtcError("it is not an MRC file")


def _sample_type(mrcfile: Any, header: Any) -> np.dtype:
    """Return the type of a file's values. The standard's bytes are signed, but IMOD's and older ones need not be."""
    if header.mode != 0:
        return mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, offset=152)
    signed = flags & 1 if stamp == _IMOD_STAMP else header.nversion >= _FIRST_STANDARD or header.dmax <= 127
    return np.dtype(np.int8 if signed else np.uint8)


def read(path: Path, max_megapixels: float) -> Picture:
    """Read an MRC file as one page of grey frames."""
    mrcfile = _library()
    header = _read_header(mrcfile, path)
    dtype, shape = _sample_type(mrcfile, header), mrcfile.utils.data_shape_from_header(header)
    if dtype.kind == "c":
        raise TtcError("its values are complex, which ttc does not process")
    start, count, size = header.nbytes + int(header.nsymbt), math.prod(shape[:-2]), shape[-2] * shape[-1]
    check_whole(min(shape) > 0 and start + count * size * dtype.itemsize <= path.stat().st_size)
    with path.open("rb") as file:
        extended = file.read(start)[header.nbytes :]

    def frame(index: int) -> Page:
        values = np.fromfile(path, dtype, size, offset=start + index * size * dtype.itemsize)
        return Page(values.reshape(1, *shape[-2:], 1), "grey")

    page = Page(np.broadcast_to(np.zeros((), dtype), (count, *shape[-2:], 1)), "grey")
    page.details = {"mrc": header, "extended": extended}
    # The images of a stack are separate views or particles. Only a volume's planes are neighbours.
    page.axes = (
        axes_of("PZ"[4 - len(shape) :], shape[:-2]) if header.ispg and path.suffix.lower() not in _STACKS else {}
    )
    sizes = {axis.upper(): float(header.cella[axis]) / (int(header[f"m{axis}"]) or math.nan) for axis in "xyz"}
    page.spacing = {axis: size * _MICRONS for axis, size in sizes.items() if math.isfinite(size)}
    return Picture([lazy_or_whole(page, frame, max_megapixels)], "MRC", extras=["MRC header"])


def _new_header(mrcfile: Any, file: BinaryIO, page: Page) -> Any:
    """Return a header for a page from another format, with its shape and voxel size."""
    with mrcfile.new(file.name, overwrite=True) as blank:
        header = blank.header.copy()
    count, height, width, _ = page.pixels.shape
    header.nx, header.ny, header.nz, header.ispg = width, height, count, int(count > 1 and [*page.axes] == ["Z"])
    header.mx, header.my, header.mz = width, height, count if header.ispg else 1
    for axis in "xyz":
        header.cella[axis] = header[f"m{axis}"] * page.spacing.get(axis.upper(), 0) / _MICRONS
    return header


def _add_labels(header: Any, history: str, notes: list[str]) -> None:
    """Add lines to a header's ten labels. If they are full, the oldest but the first give way, as in IMOD."""
    old = [*header.label[: max(int(header.nlabl), 0)]]
    new = [line.encode() for line in textwrap.wrap(history, header.label.itemsize)]
    if (excess := len(old) + len(new) - len(header.label)) > 0:
        del old[1 : 1 + excess]
        notes.append(f"its labels were full, so {excess} gave way to the record of this processing")
    if new:
        header.label[: len(old) + len(new)], header.nlabl = old + new, len(old) + len(new)


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as MRC, with the original's header and new statistics."""
    mrcfile, page = _library(), picture.pages[0]
    if len(picture.pages) > 1 or page.pixels.shape[3] > 1:
        raise TtcError("MRC holds only grey planes of one size; write a TIFF")
    header = page.details["mrc"].copy() if "mrc" in page.details else _new_header(mrcfile, file, page)
    extended = page.details.get("extended", b"")
    if picture.stripped:
        extended, header.nsymbt, header.exttyp, header.nlabl, header.label = b"", 0, b"", 0, b""
    _add_labels(header, picture.history, destination.notes)
    if "mrc" not in page.details or (dtype := _sample_type(mrcfile, header)).type != page.pixels.dtype.type:
        header.mode = mrcfile.utils.mode_from_dtype(page.pixels.dtype)
        dtype = mrcfile.utils.data_dtype_from_header(header)
    moments = []
    file.seek(header.nbytes)
    file.write(extended)
    for frame in page.frames():
        values = np.ascontiguousarray(frame.pixels, dtype)
        file.write(values.data)
        moments.append((values.min(), values.max(), values.mean(dtype=float), values.var(dtype=float)))
    least, most, means, variances = np.array(moments, float).T
    header.dmin, header.dmax, header.dmean = least.min(), most.max(), means.mean()
    if dtype == np.uint8 and _sample_type(mrcfile, header) != dtype:  # Only its old maximum said that it is unsigned.
        header.dmax = 128
    header.rms = np.sqrt(variances.mean() + means.var())
    file.seek(0)
    file.write(header.tobytes())
