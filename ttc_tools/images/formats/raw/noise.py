"""Measuring a sensor's noise in its mosaic, where it is still white, and so can be told from the finest texture."""

import io
from typing import Any

import numpy as np
import tifffile

_SIDE = 8  # samples of one site, in a block
_MOST_BLOCKS, _LEAST_BLOCKS = 2**17, 256
_BINS = 16  # of brightness
_FLATTEST, _LEAST_CHOSEN = 0.02, 16  # That share of a bin's blocks, or at least so many, show its noise.
_RANK = 0.1  # Texture only ever adds to a bin's variance, so the line is fitted to this quantile of them.
_USUAL_KNEE = 0.003  # Read noise equals shot noise at about this share of a full site.
SAMPLE_LIGHT, SAMPLE_SLOPE, SAMPLE_WHITE = 0.1, 1e-4, 32767
_CFA_PATTERN = 33422  # Two tags have this name.


def _blocks(mosaic: np.ndarray, period: tuple[int, ...]) -> np.ndarray:
    """Return (count, 8, 8) blocks from all over a mosaic, each of the samples of one site."""
    down, across = (side // (_SIDE * each) for side, each in zip(mosaic.shape, period, strict=True))
    cells = mosaic[: down * _SIDE * period[0], : across * _SIDE * period[1]]
    cells = cells.reshape(down, _SIDE, period[0], across, _SIDE, period[1])[
        :: mosaic.size // _SIDE**2 // _MOST_BLOCKS + 1
    ]
    return cells.transpose(0, 2, 3, 5, 1, 4).reshape(-1, _SIDE, _SIDE)


def _measure_bins(blocks: np.ndarray) -> np.ndarray:
    """Return a row of brightness and variance for each bin, by the method of Ponomarenko et al. (2007).

    Blocks are chosen for their weak low frequencies, and measured in their high ones, so the choice biases nothing.
    """
    at = np.arange(_SIDE, dtype=np.float32)
    waves = np.cos(np.pi * (at + 0.5) * at[:, None] / _SIDE)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    means, order = blocks.mean((1, 2)), at + at[:, None]
    power = np.square(waves @ (blocks - means[:, None, None]) @ waves.T)
    low, high = power[:, order <= _SIDE].sum(1), power[:, order > _SIDE].mean(1)
    bins = np.array_split(means.argsort(), min(_BINS, len(blocks) // (4 * _LEAST_CHOSEN)))
    chosen = (rows[low[rows].argsort()[: max(round(_FLATTEST * len(rows)), _LEAST_CHOSEN)]] for rows in bins)
    return np.array([(means[rows].mean(), high[rows].mean()) for rows in chosen], float)


def fit_noise(mosaic: np.ndarray, period: tuple[int, ...], black: float, white: float) -> tuple[float, float] | None:
    """Return the slope and the floor of a Poisson–Gaussian model: variance = slope × light + floor, for light up to 1.

    The result is None if too little of the mosaic is neither blown nor blank.
    """
    blocks = _blocks(mosaic, period)
    lowest, highest = blocks.min((1, 2)), blocks.max((1, 2))
    blocks = blocks[(lowest < highest) & (highest < white)]
    if len(blocks) < _LEAST_BLOCKS:
        return None
    light, variance = _measure_bins((blocks - np.float32(black)) / np.float32(white - black)).T
    knees = np.geomspace(1e-4, 1, 81)  # Each is a ratio of floor to slope that is tried.
    log_slopes = np.log((variance + 1e-14) / (light.clip(0) + knees[:, None]))
    fitted = np.quantile(log_slopes, _RANK, axis=1)
    misses = log_slopes - fitted[:, None]
    # An evenly lit frame fits any knee, so the usual one is slightly preferred.
    best = np.argmin(
        np.maximum(_RANK * misses, (_RANK - 1) * misses).mean(1) + 0.002 * abs(np.log(knees / _USUAL_KNEE))
    )
    return float(np.exp(fitted[best])), float(np.exp(fitted[best]) * knees[best])


def sample_file(sites: np.ndarray, balance: np.ndarray) -> io.BytesIO:
    """Return a small DNG of a plain grey with shot noise, under a filter whose `sites` have these colours.

    Demosaicked as the photo is, it shows what that does to noise, with no picture in the way.
    """
    side = 516 if len(sites) > 2 else 132  # LibRaw demosaics no smaller X-Trans frame.
    light = SAMPLE_LIGHT / balance[np.tile(sites, (side // len(sites),) * 2)]
    light += np.sqrt(SAMPLE_SLOPE * light) * np.random.default_rng(0).standard_normal(light.shape)
    tags: list[Any] = [("DNGVersion", "B", 4, (1, 4, 0, 0)), ("Make", "s", 0, "ttc")]
    if sites.size > 1:
        tags += [("CFARepeatPatternDim", "H", 2, sites.shape), (_CFA_PATTERN, "B", sites.size, sites.ravel().tolist())]
    tifffile.imwrite(
        file := io.BytesIO(),
        np.rint(light * SAMPLE_WHITE).astype(np.uint16),
        photometric="cfa" if sites.size > 1 else "linear_raw",
        extratags=tags,
        metadata=None,
    )
    return io.BytesIO(file.getvalue())
