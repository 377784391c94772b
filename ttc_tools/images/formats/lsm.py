"""Zeiss LSM, which tifffile interprets. It is only read."""

from pathlib import Path

import numpy as np
import tifffile

from ttc_tools.errors import TtcError
from ttc_tools.images.picture import Page, Picture, axes_of, check_whole, lazy_or_whole

_MICRONS = 1e6  # in a metre


def read(path: Path, max_megapixels: float) -> Picture:
    """Read an LSM file as one page of grey frames, with its axes and voxel size."""
    with tifffile.TiffFile(path) as tiff:
        if not tiff.is_lsm:
            raise TtcError("it has none of an LSM file's own tags")
        series, about, file = tiff.series[0], tiff.lsm_metadata, tiff.filehandle
        parts = list(series)  # each holds all the channels of one plane
        check_whole(all(part and part.dataoffsets[-1] + part.databytecounts[-1] <= file.size for part in parts))
        if not series.axes.endswith("YX"):
            raise TtcError(f"it is a scan along {series.axes}, not a stack of images")
        size, channels = series.shape[-2:], series.keyframe.samplesperpixel

    def frame(index: int) -> Page:
        with file:
            file.open()
            return Page(parts[index // channels].asarray().reshape(-1, 1, *size, 1)[index % channels], "grey")

    page = Page(np.broadcast_to(np.zeros((), series.dtype), (len(parts) * channels, *size, 1)), "grey")
    page.axes = axes_of(series.axes[:-2], series.shape[:-2])
    page.spacing = {axis: about[f"VoxelSize{axis}"] * _MICRONS for axis in "XYZ"} | {"T": about.get("TimeIntervall", 0)}
    return Picture([lazy_or_whole(page, frame, max_megapixels)], "LSM", extras=["scan settings"])
