"""From a RAW file's linear light back to its sensor's colours, or on to a picture that can be looked at."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ttc_tools.images.picture import Page, Picture, Sensor

_BAND_PIXELS = 2**16  # So many are converted at a time, which keeps them in the processor's cache.


def bands(pixels: np.ndarray) -> list[slice]:
    """Return slices that take the rows of an HWC image a few at a time."""
    rows = _BAND_PIXELS // pixels.shape[1] + 1
    return [slice(top, top + rows) for top in range(0, len(pixels), rows)]


def linear_to_srgb(light: np.ndarray) -> np.ndarray:
    """Apply sRGB's transfer curve. Its straight part goes on below 0."""
    return np.where(light > 0.0031308, 1.055 * np.abs(light) ** (1 / 2.4) - 0.055, 12.92 * light)


def _convert(light: np.ndarray, dtype: Any, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return a function of an HWC image, clipped to 0 to 1, and spread over the range of `dtype` if that is whole."""
    result = np.empty(light.shape, dtype)
    for rows in bands(light):
        values = change(light[rows]).clip(0, 1)
        result[rows] = values if result.dtype.kind == "f" else np.rint(values * np.iinfo(dtype).max)
    return result


def to_sensor_values(light: np.ndarray, sensor: Sensor) -> np.ndarray:
    """Return HWC linear sRGB as 16-bit values of the sensor's own colours, with no white balance."""
    matrix = (np.linalg.inv(sensor.to_srgb) / sensor.balance[:, None]).T.astype(np.float32)
    return _convert(light, np.uint16, lambda band: band @ matrix)


def develop_page(page: Page, dtype: Any = np.uint16) -> Page:
    """Return a page of a sensor's light as sRGB, with a brightness that the exposure alone decides.

    Any other page is returned as it is.
    """
    if page.sensor is None:
        return page
    import imagecodecs

    there, back = (each.T.astype(np.float32) for each in (np.linalg.inv(page.sensor.to_srgb), page.sensor.to_srgb))
    # White balance makes the sensor's colours clip at different heights, so all are cut at the lowest, or what is blown
    # would be magenta.
    pixels = _convert(page.pixels[0], dtype, lambda band: linear_to_srgb(np.minimum(band @ there, 1) @ back))
    icc = imagecodecs.cms_profile("srgb") if page.colour == "rgb" else None
    return replace(page.with_pixels(pixels[None]), icc=icc, sensor=None, orientation=1, unit=1.0, details={})


def develop(picture: Picture, dtype: Any = np.uint16) -> Picture:
    """Return a RAW file's picture developed as sRGB of this type. Any other picture stays as it is."""
    return replace(picture, pages=[develop_page(page, dtype) for page in picture.pages])
