"""Samples that are no part of the picture: no-data, NaN, and colour under zero alpha."""

import numpy as np

from ttc_tools.images.picture import Page, Place

_REACH = 24  # pixels: critics hardly see further


def hidden_in(page: Page, place: Place) -> np.ndarray | None:
    """An HWC mask for one plane, or None if nothing is hidden."""
    plane = page.pixels[place]
    masks = [] if plane.dtype.kind != "f" else [~np.isfinite(plane)]
    if page.no_data is not None:
        masks.append(np.broadcast_to(page.no_data[..., : page.colours], (*page.pixels.shape[:3], page.colours))[place])
    if page.has_alpha and page.details.get("alpha_hides", True):
        masks.append(page.pixels[(*place[:3], slice(page.colours, page.colours + 1))] == 0)
    masks = [np.broadcast_to(mask, plane.shape) for mask in masks if mask.any()]
    return np.logical_or.reduce(masks) if masks else None


def _mirrors(hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hidden pixels near shown ones, and their mirror images across the nearest edge, as rows and columns."""
    waiting = np.pad(hidden, 1)
    beside = waiting[:-2, 1:-1] | waiting[2:, 1:-1] | waiting[1:-1, :-2] | waiting[1:-1, 2:]
    front = origin = np.array(np.nonzero(beside & ~hidden))
    places, origins = [], []
    for _ in range(_REACH):
        reached = []
        for step in ((0, 1), (0, -1), (1, 0), (-1, 0)):
            ahead = front + np.array(step)[:, None]
            free = waiting[*(ahead + 1)]
            waiting[*(ahead[:, free] + 1)] = False
            reached.append((ahead[:, free], origin[:, free]))
        front, origin = (np.concatenate(parts, 1) for parts in zip(*reached, strict=True))
        places.append(front)
        origins.append(origin)
    place, origin = np.concatenate(places, 1), np.concatenate(origins, 1)
    mirror = (2 * origin - place + np.sign(place - origin)).clip(0, np.array(hidden.shape)[:, None] - 1)
    return place, np.where(hidden[*mirror], origin, mirror)


def filled(plane: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """A copy in which hidden samples depend only on shown ones: mirrored near them, so that no edge appears."""
    result, mask = plane.copy(), None
    for channel in range(plane.shape[2]):
        if mask is None or not np.array_equal(mask, hidden[..., channel]):
            mask = hidden[..., channel]
            place, mirror = _mirrors(mask)
        values, shown = result[..., channel], plane[..., channel][~mask]
        values[mask] = np.median(shown[:: shown.size // 10**5 + 1]) if shown.size else 0
        values[*place] = values[*mirror]
    return result
