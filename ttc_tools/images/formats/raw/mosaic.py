"""From a sensor's sites to white-balanced light, through LibRaw. `raw` is always a file that it has unpacked."""

from typing import Any

import numpy as np

from ttc_tools.errors import TtcError
from ttc_tools.images.hot_pixels import find_hot_pixels
from ttc_tools.images.picture import Sensor

_FULL = 65535
_PEDESTAL, _BLOWN = 0.1, 1.15  # These are shares of a full site.


def filter_pattern(raw: Any) -> np.ndarray:
    """Return LibRaw's numbers for the colours of the filter, from the visible area's corner, or a single 0."""
    if raw.raw_pattern is None or raw.num_colors == 1:
        return np.zeros((1, 1), int)
    return np.roll(raw.raw_pattern, (-raw.sizes.top_margin, -raw.sizes.left_margin), (0, 1))


def site_colours(raw: Any) -> np.ndarray:
    """Return the filter's pattern as 0, 1 and 2 for red, green and blue. LibRaw calls Bayer's second green 3."""
    pattern = filter_pattern(raw)
    return np.where(pattern == 3, 1, pattern)


def repair_sites(raw: Any) -> int:
    """Replace hot and dead sites before demosaicking spreads them, and return their number."""
    count, pattern = 0, filter_pattern(raw)
    for samples in np.moveaxis(np.atleast_3d(raw.raw_image_visible), 2, 0)[: raw.num_colors]:
        places, values = find_hot_pixels(samples, pattern)
        samples[*places], count = values, count + len(values)
    return count


def white_level(raw: Any, notes: list[str]) -> int:
    """Return the value of a full site, and give it to those that saturated short of it.

    Many sensors saturate below their stated level. An editor knows that of the original's camera, but takes a DNG at
    its word, and would show what is blown as magenta.
    """
    samples, white = raw.raw_image_visible, raw.white_level
    if np.mean(samples[::8, ::8] > 2 * white) > 0.05:
        notes.append(f"its values lie far above its white level of {white}, so they were taken to have 16 bits")
        return _FULL
    linear_limit, most = max(raw.camera_white_level_per_channel or [0]), int(samples.max())
    if 0.75 * white < linear_limit <= most < white:
        samples[samples >= max(linear_limit, 0.99 * most)] = white
    return white


def _set_pedestal(raw: Any, balance: np.ndarray, white: int) -> tuple[np.ndarray, np.ndarray]:
    """Raise the values, and return each colour's black level in two parts: for LibRaw to subtract, and to leave.

    LibRaw would clip the half of the noise that lies below black. DHT also works with the ratios of colours, which
    noise would bias near 0. So a pedestal is left, which is the same for every colour after the white `balance`.
    """
    blacks = np.array(raw.black_level_per_channel)[[0, 1, 2, 3 if 3 in filter_pattern(raw) else 1]]
    if blacks.max() >= white:
        raise TtcError("it is damaged: its black level is not below its white level")
    lift = max(min(round(_PEDESTAL * white), _FULL - max(white, int(raw.raw_image.max()))), 0)
    raw.raw_image[...] += np.uint16(lift)
    left = np.rint(((blacks + lift) * balance).min() / balance).astype(int)
    return blacks + lift - left, left


def demosaic(rawpy: Any, raw: Any, sensor: Sensor, white: int) -> tuple[np.ndarray, float, np.ndarray]:
    """Return upright HWC values, and the gain and the offsets that make white-balanced light of them."""
    balance = np.resize(sensor.balance, 3)[[0, 1, 2, 1]]
    taken, left = _set_pedestal(raw, balance, white)
    span = white - raw.black_level_per_channel[1]
    top = span + int(left.max())
    # Once denoised, DHT is over a decibel ahead of LibRaw's default where the noise is faint. For X-Trans, PPG stands
    # for Markesteijn's method in one pass.
    method = rawpy.DemosaicAlgorithm.DHT if len(filter_pattern(raw)) == 2 else rawpy.DemosaicAlgorithm.PPG
    values = raw.postprocess(
        demosaic_algorithm=method,
        user_black=int(taken.min()),
        user_cblack=(taken - taken.min()).tolist(),
        user_sat=top,
        adjust_maximum_thr=0,
        user_wb=balance.tolist(),
        highlight_mode=rawpy.HighlightMode.Ignore,  # The colour with most gain then just fills the range.
        output_color=rawpy.ColorSpace.raw,
        output_bps=16,
        gamma=(1, 1),
        no_auto_bright=True,
    )
    gain = balance.max() * top / _FULL / span
    offsets = gain / 2 - left * balance / span  # LibRaw rounds down.
    return values, gain, offsets[: len(sensor.balance)]


def balanced_light(
    values: np.ndarray, rows: slice, gain: float, offsets: np.ndarray, balance: np.ndarray
) -> np.ndarray:
    """Return some rows of demosaicked values as white-balanced light, in which blown areas lie well above white.

    Denoising then leaves them above it. Editors take a colour that is even slightly below for true, and show magenta.
    """
    first = max(rows.start - 1, 0)
    full = balance.astype(np.float32)
    light = values[first : rows.stop + 1] * np.float32(gain) + offsets.astype(np.float32)
    if (is_full := light > 0.995 * full).any():
        # What was interpolated between blown sites may fall a little short.
        count = np.pad(is_full, [(1, 1), (1, 1), (0, 0)], "edge").astype(np.uint8)
        count = count[:-2] + count[1:-1] + count[2:]
        is_blown = (count[:, :-2] + count[:, 1:-1] + count[:, 2:] >= 4) & (light > 0.85 * full)
        light = np.where(is_blown, _BLOWN * full, light)
    return light[rows.start - first : rows.stop - first]
