"""Made-up RAW files, and developing RAW files as an editor would."""

import io
from pathlib import Path

import numpy as np
import rawpy
import tifffile
import tifftools

BAYER = np.array([[0, 1], [1, 2]])
X_TRANS = np.array([["RGB".index(c) for c in row] for row in "GGRGGB GGBGGR BRGRBG GGBGGR GGRGGB RBGBRG".split()])  # noqa: SIM905
FROM_XYZ = np.array([[0.82, -0.23, -0.08], [-0.45, 1.24, 0.24], [-0.06, 0.13, 0.66]])  # It is like a modern camera's.
SRGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
FROM_SRGB = FROM_XYZ @ SRGB_TO_XYZ / (FROM_XYZ @ SRGB_TO_XYZ).sum(1, keepdims=True)
NEUTRAL, BLACK, WHITE = np.array([0.45, 1, 0.65]), 512, 16383


def to_light(pixels):
    x = pixels / 255
    return np.where(x > 0.04045, ((x + 0.055) / 1.055) ** 2.4, x / 12.92)


def to_pixels(light):
    return 255 * np.where(light > 0.0031308, 1.055 * abs(light) ** (1 / 2.4) - 0.055, 12.92 * light).clip(0, 1)


def expose(light, pattern=BAYER, photons=None, read_noise=0, seed=0):
    """Return what a sensor records of linear sRGB, from 0 to 1. With no `pattern`, it has no filter."""
    values, chance = light if light.ndim == 2 else light @ FROM_SRGB.T * NEUTRAL, np.random.default_rng(seed)
    if pattern is not None:
        rows, columns = np.indices(light.shape[:2])
        values = values[rows, columns, pattern[rows % len(pattern), columns % len(pattern)]]
    values = chance.poisson(values.clip(0) * photons) / photons if photons else values
    return values + read_noise * chance.normal(size=values.shape)


def fractions(values):
    return [part for value in np.ravel(values) for part in (round(10000 * value), 10000)]


def write_dng(path, values, pattern=BAYER, tags=(), black=BLACK, byteorder="<"):
    """Write a sensor's values as a DNG. `tags` are added to the usual ones, or take their places."""
    usual = [(271, "s", 0, "Maker"), (272, "s", 0, "Model 1"), (50706, "B", 4, (1, 4, 0, 0))]
    usual += [(50714, "H", 1, BLACK), (50717, "H", 1, WHITE)]
    if pattern is not None:
        usual += [(33421, "H", 2, pattern.shape), (33422, "B", pattern.size, pattern.ravel().tolist())]
    if pattern is not None or values.ndim == 3:
        usual += [(50721, "2i", 9, fractions(FROM_XYZ)), (50728, "2I", 3, fractions(NEUTRAL)), (50778, "H", 1, 21)]
    if values.ndim == 3:
        usual += [(50714, "H", 3, [BLACK] * 3), (50717, "H", 3, [WHITE] * 3)]
    tifffile.imwrite(
        file := io.BytesIO(),
        np.rint(black + values * (WHITE - BLACK)).clip(0, WHITE).astype(np.uint16),
        byteorder=byteorder,
        photometric="cfa" if pattern is not None else "linear_raw",
        planarconfig="contig" if values.ndim == 3 else None,
        extrasamples=False,
        extratags=list({tag[0]: tag for tag in (*usual, *tags)}.values()),
        metadata=None,
    )
    contents, exif = tifftools.read_tiff(file), {34855: {"datatype": 3, "data": [6400]}}
    place = {1: {"datatype": 2, "data": "N"}, 2: {"datatype": 5, "data": [48, 1, 51, 1, 29, 1]}}
    for code, folder in ((34665, exif), (34853, place)):
        contents["ifds"][0]["tags"][code] = {"datatype": 4, "ifds": [[{"tags": folder}]]}
    tifftools.write_tiff(contents, path, allowExisting=True)
    return Path(path)


def develop(path, **options):
    """Return a RAW file as LibRaw develops it, in floats from 0 to 255."""
    with rawpy.imread(str(path)) as raw:
        usual = {"use_camera_wb": True, "no_auto_bright": True, "adjust_maximum_thr": 0, "gamma": (2.4, 12.92)}
        return raw.postprocess(**usual | options, output_bps=16) / 257
