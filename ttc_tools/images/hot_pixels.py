"""Finding hot and dead pixels: lone samples that differ from their neighbours more sharply than any lens allows."""

import math
from collections.abc import Iterator

import numpy as np

_RING = 8  # A sample is compared with so many of the nearest of its own colour.
_REACH = 4  # They lie within so many pixels, and so do those whose spread stands for the noise and the texture.
_BAND = 96  # So many rows are screened at a time, which keeps them in the processor's cache.
_DEVIATIONS = 7  # A faulty sample is off by at least so many deviations of what is around it.
# Light from a point gives the four pixels beside it over this share of its height, if it is 1.3 pixels wide or more at
# half of that height. Where noise is no excuse, a far smaller share shows it, as it must under a colour filter.
_BLUR, _FAINT_BLUR = 0.15, 0.03
_ADJACENT = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_AROUND = np.argwhere(np.ones((2 * _REACH + 1,) * 2)) - _REACH


def _rings(pattern: np.ndarray) -> np.ndarray:
    """Return, for each site of a filter's pattern, the offsets of the nearest of its colour, as (h, w, 8, 2)."""
    offsets = _AROUND[np.argsort(np.square(_AROUND).sum(1), kind="stable")][1:]
    rings = np.empty((*pattern.shape, _RING, 2), int)
    for site in np.ndindex(pattern.shape):
        rings[site] = np.resize(offsets[pattern[*((site + offsets) % pattern.shape).T] == pattern[site]], (_RING, 2))
    return rings


def _stands_out(own: np.ndarray, ring: list[np.ndarray]) -> np.ndarray:
    """Return where samples lie far outside their ring's range. Its ends are left out, since those may be faulty too."""
    highest, lowest = np.maximum(*ring[:2]), np.minimum(*ring[:2])
    high, low = lowest.copy(), highest.copy()
    for values in ring[2:]:
        high, low = np.maximum(high, np.minimum(highest, values)), np.minimum(low, np.maximum(lowest, values))
        highest, lowest = np.maximum(highest, values), np.minimum(lowest, values)
    margin = 2 * (high - low)
    return (own > high + margin) | (own < low - margin)


def _suspects(padded: np.ndarray, rings: np.ndarray, margin: int) -> Iterator[np.ndarray]:
    """Yield the (count, 2) places, in a padded band, of the few samples that are worth a closer look."""
    down, across = rings.shape[:2]
    for row, column in np.ndindex(down, across):
        own, *ring = (
            padded[margin + top : top - margin, margin + left : left - margin][row::down, column::across].copy()
            for top, left in [(0, 0), *rings[row, column]]
        )
        yield np.argwhere(_stands_out(own, ring)) * (down, across) + (margin + row, margin + column)


def _expected(padded: np.ndarray, rings: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the median of the ring of each of (..., 2) places."""
    around = places[..., None, :] + rings[*np.moveaxis(places % rings.shape[:2], -1, 0)]
    return np.sort(padded[around[..., 0], around[..., 1]], -1)[..., _RING // 2 - 1 : _RING // 2 + 1].mean(-1)


def _excess(padded: np.ndarray, rings: np.ndarray, places: np.ndarray) -> np.ndarray:
    return padded[places[..., 0], places[..., 1]] - _expected(padded, rings, places)


def _confirm(padded: np.ndarray, rings: np.ndarray, places: np.ndarray, step: float) -> np.ndarray:
    """Return those of the suspects' places that are far out of the noise, and that the pixels beside do not follow."""
    own = _excess(padded, rings, places)
    beside = np.sign(own) * _excess(padded, rings, places[:, None] + _ADJACENT).mean(1)
    lone = (beside < _BLUR * abs(own)) & (abs(own) > _DEVIATIONS * step)
    places, own, beside = places[lone], abs(own[lone]), beside[lone]
    near = places[:, None] + _AROUND
    partners = near + rings[*np.moveaxis(near % rings.shape[:2], -1, 0), 0]
    differences = np.sort(abs(padded[near[..., 0], near[..., 1]] - padded[partners[..., 0], partners[..., 1]]))
    # Two quantiles of the differences between neighbours give a deviation each. The upper one takes in texture, and the
    # lower one leaves out the flanks of a star.
    texture, noise = (differences[:, round(rank * len(_AROUND))] / size for rank, size in ((0.75, 1.63), (0.4, 0.74)))
    return places[(own > _DEVIATIONS * texture) & (beside < _FAINT_BLUR * own + 1.3 * noise)]


def _mirror(length: int, period: int, start: int, stop: int) -> np.ndarray:
    """Return the indices from `start` to `stop`. Those beyond the axis are mirrored, onto a site of the same kind."""
    at = np.arange(start, stop)
    mirrored = length - 1 - abs(length - 1 - abs(at))
    mirrored += np.where(at < 0, (at - mirrored) % period, -((mirrored - at) % period))
    return mirrored.clip(0, length - 1)


def find_hot_pixels(samples: np.ndarray, pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, count) rows and columns of the hot and dead samples of an HW plane, and values to put there.

    `pattern` numbers the colours of the filter that repeats over the plane. With no filter it is 1 × 1. Stars, glints
    and single molecules are not found, since the optics spread them over the pixels beside them.
    """
    rings, (height, width), (down, across) = _rings(pattern), samples.shape, pattern.shape
    period = math.lcm(down, across)  # Bands and their margins keep the pattern in step.
    margin, rows = (math.ceil(length / period) * period for length in (2 * _REACH, _BAND))
    columns, step = _mirror(width, across, -margin, width + margin), float(samples.dtype.kind != "f")
    places, values = [], []
    for top in range(0, height, rows):
        band = samples[_mirror(height, down, top - margin, min(top + rows, height) + margin)].take(columns, 1)
        padded = band.astype(np.result_type(band, np.float32))
        found = _confirm(padded, rings, np.concatenate([*_suspects(padded, rings, margin)]), step)
        places.append(found - np.array([margin - top, margin]))
        values.append(_expected(padded, rings, found))
    return np.concatenate(places).T, np.concatenate(values).round() if step else np.concatenate(values)


def describe_repair(count: int) -> str:
    """Return the note that tells the user how many pixels were replaced."""
    return f"{count:,} hot or dead pixel{'s were' if count != 1 else ' was'} replaced; --no-hot-pixels keeps them"
