"""Telling from the values alone that a plane is not an ordinary picture."""

import numpy as np

_SAMPLE = 2**17  # pixels
_BLOCK = 8  # cells of a mosaic


def _bands(plane: np.ndarray, hidden: np.ndarray | None, height: int) -> np.ndarray:
    """Bands of rows from all over an HWC plane, as (bands, height, W, C), with NaN for what is hidden."""
    starts = np.arange(len(plane) // height)[:: max(plane.shape[0] * plane.shape[1] // _SAMPLE, 1)] * height
    rows = starts[:, None] + np.arange(height)
    return np.where(hidden is not None and hidden[rows], np.nan, plane[rows].astype(np.float64))


def is_flat_regions(plane: np.ndarray, hidden: np.ndarray | None = None) -> bool:
    """Whether an HWC plane is labels, a mask or a dither, in which values are names and their mean would be wrong.

    In those, most values come in patches. In a noisy picture most do not, however large its blank parts.
    """
    if min(plane.shape[:2]) < 4:
        return False
    rows = _bands(plane, hidden, 3)
    keys = rows @ np.pi ** np.arange(rows.shape[3])  # one number for each colour
    here = keys[:, :-1, :-1]
    shown = np.isfinite(here)
    values, which, counts = np.unique(here[shown], return_inverse=True, return_counts=True)
    if len(values) < 2:
        return False
    if len(values) == 2 and values[1] - values[0] > 1 and counts.min() > counts.sum() / 50:
        return True  # whereas 0 and 1, or a few specks, could be photons
    inside = (here == keys[:, :-1, 1:]) & (here == keys[:, 1:, :-1])
    return bool(np.mean(np.bincount(which, inside[shown]) > counts / 2) > 0.5)


def is_mosaic(plane: np.ndarray, hidden: np.ndarray | None = None) -> bool:
    """Whether a grey HWC plane lies under a 2×2 colour filter.

    Then the differences within a cell keep their sign from cell to cell, which those of noise and detail do not.
    """
    side = 2 * _BLOCK
    if plane.shape[2] > 1 or min(plane.shape[:2]) < 2 * side:
        return False
    rows = _bands(plane, hidden, side)[:, :, : plane.shape[1] // side * side, 0]
    taper, turns = np.hanning(side + 2)[1:-1], (-1.0) ** np.arange(side)  # tapered, so that slopes count for nothing
    nearby = np.cos(np.pi * (1 - 2 / _BLOCK) * (np.arange(side) - (side - 1) / 2)) * 2**0.5
    blocks = rows.reshape(len(rows), side, -1, side).swapaxes(1, 2).reshape(-1, side, side)
    blocks = blocks[np.isfinite(blocks).all((1, 2))]
    if not len(blocks):
        return False
    blocks -= blocks.mean((1, 2), keepdims=True)
    waves = np.stack([np.ones(side), turns, nearby]) * taper
    energy = np.square(waves @ blocks @ waves.T).mean(0)
    lead = 4 + 100 / len(blocks)
    striped = energy[1, 0] > lead * energy[2, 0] and energy[0, 1] > lead * energy[0, 2]
    return bool(striped or energy[1, 1] > lead * max(energy[2, 2], energy[1, 2], energy[2, 1]))
