"""Telling colour from separate dyes that were stored as red, green and blue."""

import numpy as np
import torch
from torch import Tensor

from ttc_tools.planes.meaning import bands
from ttc_tools.transport.pixels import extremes, floats

_CELL = 4  # pixels that are averaged, to see past the noise
_LEAST_CORRELATIONS = (0.15, 0.5)  # in a photograph, of the least and the most alike pair of channels
_MOST_NOISE_RATIO = 4


def _edges_and_noise(pixels: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of the channels' edges, and the variance of each one's noise."""
    rows = bands(pixels[:, : pixels.shape[1] // _CELL * _CELL], None, 2 * _CELL, 2**18).unflatten(1, (2, _CELL))
    # Two halves of each cell show the same edges but different noise, so their product measures the edges alone.
    halves = [(rows[:, :, half] + rows[:, :, half + 2]).unflatten(2, (-1, _CELL)).mean(3) for half in (0, 1)]
    first, second = (torch.cat([x.diff(dim=1).reshape(-1, 3), x.diff(dim=2).reshape(-1, 3)]) for x in halves)
    edges, noise = (first.T @ second + second.T @ first) / 2, (first - second).square().sum(0) / 2
    return np.array(edges.tolist()), np.array(noise.tolist())


def _correlations(edges: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    sizes = np.sqrt(np.diag(edges)[chosen])
    return (edges[chosen][:, chosen] / np.outer(sizes, sizes))[np.triu_indices(len(sizes), 1)]


def are_dyes(pixels: Tensor) -> bool:
    """Whether an RGB plane's channels show different things, so that none must borrow from another.

    In a photograph the channels share their edges, and have noise of about one size.
    """
    low, high = floats(pixels[:: len(pixels) // 16 + 1]).flatten(0, 1).T.contiguous().aminmax(dim=1)
    constant = [level and len(set(extremes(pixels[..., at]))) == 1 for at, level in enumerate((low == high).tolist())]
    if any(constant) or min(pixels.shape[:2]) < 8 * _CELL:
        return any(constant) and not all(constant)
    edges, noise = _edges_and_noise(pixels)
    if noise.max() > _MOST_NOISE_RATIO**2 * noise.min():
        return True
    strong = np.diag(edges) > 2 * noise  # a JPEG's noise is correlated, and alone makes edges of its own size
    if not strong.any():
        return False
    if (np.diag(edges) < 0.02 * noise).any() and (np.diag(edges) > 5 * noise).any():  # a channel of noise alone
        return True
    # A faint channel may still be the one that ties the others together, as green does red and blue.
    sure, seen = _correlations(edges, strong), _correlations(edges, np.diag(edges) > noise / 4)
    return len(sure) > 0 and bool(sure.min() < _LEAST_CORRELATIONS[0] or seen.max() < _LEAST_CORRELATIONS[1])
