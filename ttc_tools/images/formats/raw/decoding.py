"""Decoding a RAW file with LibRaw, as demosaicked linear light in which nothing is clipped."""

from pathlib import Path
from typing import Any

import numpy as np

from ttc_tools.errors import TtcError, require_extra
from ttc_tools.images.developing import bands
from ttc_tools.images.formats.raw import dng, metadata, mosaic, noise
from ttc_tools.images.formats.raw.shading import Shading
from ttc_tools.images.hot_pixels import describe_repair
from ttc_tools.images.picture import Page, Picture, Sensor, SensorNoise, check_size, turn_upright

_SRGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # These are EXIF's numbers for each of LibRaw's flips.
_UNIT = 65535  # Users are told of noise, and give it, in levels of the DNG.
_USUAL_PERIODS = ((1, 1), (2, 2), (6, 6))  # These are of no filter, Bayer's and X-Trans.


def _sensor(raw: Any, is_dng: bool, notes: list[str]) -> Sensor:
    """Return the camera's white balance, or else daylight's, and the colour matrix that LibRaw would use."""
    if raw.num_colors == 1:
        return Sensor(np.eye(1), np.ones(1), None)
    daylight, shot = (np.array(gains[:3]) for gains in (raw.daylight_whitebalance, raw.camera_whitebalance))
    from_xyz, to_srgb = raw.rgb_xyz_matrix[:3].astype(float), raw.color_matrix[:, :3].astype(float)
    daylight = daylight if daylight.min() > 0 else np.ones(3)
    if from_xyz.any() and not (is_dng and to_srgb.any()):
        from_srgb = from_xyz @ _SRGB_TO_XYZ
        to_srgb = np.linalg.inv(from_srgb / from_srgb.sum(1, keepdims=True))
    else:
        if not to_srgb.any():
            notes.append("LibRaw has no colour matrix for its camera, so the sensor's colours were taken for sRGB's")
            to_srgb = np.eye(3)
        from_xyz = np.linalg.inv(_SRGB_TO_XYZ @ to_srgb * (daylight / daylight[1]))
    balance = shot if shot.min() > 0 else daylight
    if np.ptp(balance) == 0:  # The camera balanced its colours before it stored them, which its matrix must allow for.
        from_xyz *= (daylight / daylight[1])[:, None]
    return Sensor(to_srgb, balance / balance.min(), from_xyz)


def _fit_noise(raw: Any, white: int) -> tuple[float, float] | None:
    """Return the slope and the floor of the noise's variance, or None if the file holds no mosaic that shows them."""
    if raw.raw_image_visible.ndim > 2 or (period := mosaic.filter_pattern(raw).shape) not in _USUAL_PERIODS:
        return None
    return noise.fit_noise(raw.raw_image_visible, period, np.mean(raw.black_level_per_channel), white)


def _describe_noise(
    rawpy: Any, sites: np.ndarray, sensor: Sensor, fitted: tuple[float, float], gains: np.ndarray
) -> SensorNoise:
    """Return what noise of the `fitted` slope and floor becomes once it is linear sRGB."""
    with rawpy.imread(noise.sample_file(sites, sensor.balance)) as grey:
        values, gain, offsets = mosaic.demosaic(rawpy, grey, sensor, noise.SAMPLE_WHITE)
    sample = ((values[2:130, 2:130] * gain + offsets) @ sensor.to_srgb.T).astype(np.float32)
    # Each colour counts by its share of the sites, and the sample tells what the later steps make of their sum.
    shares = np.bincount(sites.ravel()) * sensor.balance
    shares *= sample.var((0, 1)).mean() / (noise.SAMPLE_SLOPE * noise.SAMPLE_LIGHT * shares.sum())
    slopes = fitted[0] * shares @ np.linalg.inv(sensor.to_srgb)
    return SensorNoise(slopes, fitted[1] * shares @ sensor.balance, gains, sample)


def _crop(sizes: Any, stored: tuple[int, ...]) -> tuple[int, int, int, int] | None:
    """Return the left, top, width and height of the part that the camera means to be shown, if it names one."""
    left, top = sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin
    fits = 0 <= left < left + sizes.crop_width <= sizes.width and 0 <= top < top + sizes.crop_height <= sizes.height
    is_resampled = stored != (sizes.height, sizes.width)  # LibRaw does that if the sites are not square.
    return (left, top, sizes.crop_width, sizes.crop_height) if fits and not is_resampled else None


def _decode(rawpy: Any, raw: Any, path: Path, hot_pixels: bool) -> Picture:
    """Return an open RAW file as a picture, and close it as soon as that frees its memory."""
    if raw.num_colors not in (1, 3):
        raise TtcError(f"its sensor has {raw.num_colors} colours, and ttc takes those of 1 or 3")
    notes, sizes, own = list[str](), raw.sizes, dng.read_tags(path)
    if hot_pixels and (count := mosaic.repair_sites(raw)):
        notes.append(describe_repair(count))
    sensor, picture = _sensor(raw, own is not None, notes), metadata.read(path, raw)
    sites = mosaic.site_colours(raw)
    shading = Shading(own.opcodes if own else b"", sites, raw.num_colors)
    orientation, white = _ORIENTATIONS[sizes.flip % 8], mosaic.white_level(raw, notes)
    if fitted := _fit_noise(raw, white):
        gains = turn_upright(shading.correct(np.ones((32, 32, 1)), slice(0, 32), 32)[None], orientation)[0].mean(2)
        sensor = sensor._replace(noise=_describe_noise(rawpy, sites, sensor, fitted, gains))
    values, gain, offsets = mosaic.demosaic(rawpy, raw, sensor, white)
    raw.close()

    source = Page(values[None], "rgb" if values.shape[2] == 3 else "grey", orientation=orientation)
    page = Page(np.empty(source.pixels.shape, np.float32), source.colour, orientation=orientation, unit=_UNIT)
    stored, matrix = source.stored[0], sensor.to_srgb.T.astype(np.float32)
    for rows in bands(stored):
        balanced = mosaic.balanced_light(stored, rows, gain, offsets, sensor.balance)
        page.stored[0, rows] = shading.correct(balanced, rows, len(stored)) @ matrix
    page.sensor, page.notes = sensor, (*notes, *shading.notes)
    page.details = {
        "orientation": orientation,
        "crop": _crop(sizes, stored.shape[:2]),
        "dng": own,
        "exif": picture.exif,
    }
    picture.pages, picture.extras = [page], [*picture.extras, *(own.left_out if own else ()), *shading.left_out]
    return picture


def read(path: Path, max_megapixels: float, hot_pixels: bool = True) -> Picture:
    """Read a RAW file as one upright page of floats: linear light in sRGB's primaries, with the camera's white balance.

    1 is where the first of the sensor's colours clips. Values beyond 0 to 1 are kept, so that no noise, colour or
    highlight is lost. With `hot_pixels`, hot and dead sites are replaced.
    """
    rawpy = require_extra("rawpy", "raw", "camera RAW")
    try:
        with path.open("rb") as file, rawpy.RawPy() as raw:
            raw.open_buffer(file)
            check_size(raw.sizes.width * raw.sizes.height, max_megapixels)
            raw.unpack()
            return _decode(rawpy, raw, path, hot_pixels)
    except rawpy.LibRawError as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise TtcError(f"it is damaged, or from a camera that LibRaw does not know ({cause})") from error
