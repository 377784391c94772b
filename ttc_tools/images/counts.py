"""Integer results of few counts, where plain rounding would delete the signal."""

from dataclasses import replace

import numpy as np

from ttc_tools.images.picture import Page, Picture

_TOLERATED = 0.01  # of the signal, which is the mean above the least value
_BAND = 4  # rows that the error wanders across


def _signal(plane: np.ndarray) -> float:
    return float(plane.mean(dtype=np.float64) - plane.min())


def may_lose(plane: np.ndarray) -> bool:
    """Whether rounding could matter for these integers. It moves a value by a quarter on average."""
    sample = plane[:: len(plane) // 256 + 1]
    return abs(int(sample.min())) < 2**16 and _signal(sample) < 0.25 / _TOLERATED and plane.max() > plane.min()


def loses(plane: np.ndarray, exact: np.ndarray) -> bool:
    """Whether rounding `exact`, the result for `plane`, changes its total by more than is tolerated."""
    limits = np.iinfo(plane.dtype)
    error = np.rint(exact).clip(limits.min, limits.max).mean(dtype=np.float64) - exact.mean(dtype=np.float64)
    return bool(abs(error) > _TOLERATED * _signal(plane))


def _diffused(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Whole numbers with the total of one HW plane. Each pixel hands its fraction on, along a zigzag."""
    held = values.clip(low, high)
    whole = np.floor(held)
    fractions = (
        np.pad(held - whole, [(0, -len(values) % _BAND), (0, 0)]).reshape(-1, _BAND, values.shape[1]).swapaxes(1, 2)
    )
    share = (values.sum(dtype=np.float64) - whole.sum(dtype=np.float64)) / max(fractions.sum(dtype=np.float64), 1e-9)
    running = np.cumsum(fractions, dtype=np.float64) * np.clip(share, 0, 1)  # less, if clipping at black added some
    gained = np.diff(np.floor(running + 0.5), prepend=0).reshape(fractions.shape)
    return whole + gained.swapaxes(1, 2).reshape(-1, values.shape[1])[: len(values)]


def in_type_of(original: Page, result: Page) -> Page:
    """`result` with the original's type, if it was left as floats."""
    if result.pixels.dtype == original.pixels.dtype:
        return result
    pixels = np.empty(result.pixels.shape, original.pixels.dtype)
    for frame, sample in np.ndindex(len(pixels), pixels.shape[3]):
        pixels[frame, ..., sample] = _diffused(result.pixels[frame, ..., sample], *original.value_range)
    return replace(result, pixels=pixels, bits=original.bits)


def settled(original: Picture, results: list[Page], floats: bool) -> list[Page]:
    """All of a file's results as float32 if any needs that and `floats` allows it, or else each in its own type."""
    pairs = list(zip(original.pages, results, strict=True))
    if all(before.pixels.dtype == after.pixels.dtype for before, after in pairs):
        return results
    # With alpha or a profile it is a picture to look at, and viewers take floats for shares of white.
    plain = all(
        before.pixels.itemsize <= 4 and not (before.has_alpha or before.icc or before.two_level) for before, _ in pairs
    )
    if floats and original.takes_floats and plain:
        note = "rounding would have lost some of its few counts, so it was written as float32"
        return [
            replace(page.holding(page.pixels.astype(np.float32)), bits=None, notes=(*page.notes, note))
            for page in results
        ]
    return [in_type_of(*pair) for pair in pairs]
