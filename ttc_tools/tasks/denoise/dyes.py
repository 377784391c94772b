"""Telling colour from separate dyes that were stored as red, green and blue."""

import numpy as np

_CELL = 4  # pixels that are averaged, to see past the noise
_LEAST_CORRELATIONS = (0.15, 0.5)  # in a photograph, of the least and the most alike pair of channels
_MOST_NOISE_RATIO = 4


def are_dyes(pixels: np.ndarray) -> bool:
    """Whether an RGB plane's channels show different things, so that none must borrow from another.

    In a photograph the channels share their edges, and have noise of about one size.
    """
    rows = np.arange(len(pixels) // (2 * _CELL))[:: pixels[..., 0].size // 2**19 + 1, None] * 2 * _CELL + np.arange(
        2 * _CELL
    )
    constant = [
        channel[0, 0] == channel[-1, -1] and channel.min() == channel.max() for channel in np.moveaxis(pixels, 2, 0)
    ]
    if any(constant) or len(rows) < 4 or pixels.shape[1] < 8 * _CELL:
        return any(constant) and not all(constant)
    sample = pixels[rows, : pixels.shape[1] // _CELL * _CELL].astype(np.float64)
    cells = sample.reshape(len(rows), 2, _CELL, -1, _CELL, 3)
    # Two halves of each cell show the same edges but different noise, so their product measures the edges alone.
    halves = [cells[:, :, half::2].mean((2, 4)) for half in (0, 1)]
    first, second = (
        np.concatenate([np.diff(x, axis=1).reshape(-1, 3), np.diff(x, axis=2).reshape(-1, 3)]) for x in halves
    )
    edges, noise = (first.T @ second + second.T @ first) / 2, np.square(first - second).sum(0) / 2
    if noise.max() > _MOST_NOISE_RATIO**2 * noise.min():
        return True
    strong = np.diag(edges) > noise
    if not strong.any():
        return False
    if (np.diag(edges) < 0.02 * noise).any() and (np.diag(edges) > 5 * noise).any():  # a channel of noise alone
        return True
    sizes = np.sqrt(np.diag(edges)[strong])
    pairs = (edges[strong][:, strong] / np.outer(sizes, sizes))[np.triu_indices(len(sizes), 1)]
    return len(pairs) > 0 and bool(pairs.min() < _LEAST_CORRELATIONS[0] or pairs.max() < _LEAST_CORRELATIONS[1])
