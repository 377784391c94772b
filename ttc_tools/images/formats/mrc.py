"""MRC: electron micrographs, tilt series and tomograms."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ttc_tools.errors import TtcError, require_extra
from ttc_tools.images.picture import Destination, Page, Picture, axes_of, check_whole, lazy_or_whole

_MICRONS = 1e-4  # in an ångström


def _library() -> Any:
    require_extra("mrcfile", "science", "MRC")
    import mrcfile

    return mrcfile


def read(path: Path, max_megapixels: float) -> Picture:
    mrcfile = _library()
    # Many programs leave the format's mark or its byte order out, and their files are good otherwise.
    with mrcfile.open(path, permissive=True, header_only=True) as mrc:
        header, sizes = mrc.header, mrc.voxel_size
    dtype, shape = mrcfile.utils.data_dtype_from_header(header), mrcfile.utils.data_shape_from_header(header)
    if dtype.kind == "c":
        raise TtcError("its values are complex, which ttc does not process")
    start, count, size = header.nbytes + int(header.nsymbt), int(np.prod(shape[:-2])), shape[-2] * shape[-1]
    check_whole(min(shape) > 0 and start + count * size * dtype.itemsize <= path.stat().st_size)
    with path.open("rb") as file:
        extended = file.read(start)[header.nbytes :]

    def frame(index: int) -> Page:
        values = np.fromfile(path, dtype, size, offset=start + index * size * dtype.itemsize)
        return Page(values.reshape(1, *shape[-2:], 1), "grey")

    page = Page(np.broadcast_to(np.zeros((), dtype), (count, *shape[-2:], 1)), "grey")
    page.details = {"mrc": header, "extended": extended}
    # The images of a stack are separate views or particles. Only a volume's planes are neighbours.
    page.axes = axes_of("PZ"[4 - len(shape) :], shape[:-2]) if header.ispg else {}
    page.spacing = {axis.upper(): float(sizes[axis]) * _MICRONS for axis in "xyz" if np.isfinite(sizes[axis])}
    return Picture([lazy_or_whole(page, frame, max_megapixels)], "MRC", extras=["MRC header"])


def _new_header(mrcfile: Any, file: BinaryIO, page: Page) -> Any:
    with mrcfile.new(file.name, overwrite=True) as blank:
        header = blank.header.copy()
    count, height, width, _ = page.pixels.shape
    header.nx, header.ny, header.nz, header.ispg = width, height, count, int(count > 1 and [*page.axes] == ["Z"])
    header.mx, header.my, header.mz = width, height, count if header.ispg else 1
    for axis in "xyz":
        header.cella[axis] = header[f"m{axis}"] * page.spacing.get(axis.upper(), 0) / _MICRONS
    return header


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    mrcfile, page = _library(), picture.pages[0]
    if len(picture.pages) > 1 or page.pixels.shape[3] > 1:
        raise TtcError("MRC holds only grey planes of one size; write a TIFF")
    header = page.details["mrc"].copy() if "mrc" in page.details else _new_header(mrcfile, file, page)
    extended = page.details.get("extended", b"")
    if picture.stripped:
        extended, header.nsymbt, header.exttyp, header.nlabl, header.label = b"", 0, b"", 0, b""
    header.mode = mrcfile.utils.mode_from_dtype(page.pixels.dtype)
    dtype, moments = mrcfile.utils.data_dtype_from_header(header), []
    file.seek(header.nbytes)
    file.write(extended)
    for frame in page.frames():
        values = np.ascontiguousarray(frame.pixels, dtype)
        file.write(values.data)
        moments.append((values.min(), values.max(), values.mean(dtype=float), values.var(dtype=float)))
    least, most, means, variances = np.array(moments, float).T
    header.dmin, header.dmax, header.dmean = least.min(), most.max(), means.mean()
    header.rms = np.sqrt(variances.mean() + means.var())
    file.seek(0)
    file.write(header.tobytes())
