"""Reading noisy images as the denoiser will see them, alone or beside a second view of the same scene."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ttc_tools.errors import TtcError
from ttc_tools.images.files import read_picture
from ttc_tools.images.picture import Page
from ttc_tools.planes.planes import Plane, Planes
from ttc_tools.planes.raster import Raster
from ttc_tools.tasks.denoise.applying import split_series
from ttc_tools.training.corpus import PagePlane, standard_pages

_CELL = 8  # pixels that are averaged before gains are fitted, so that noise does not bias them
_LEAST_CORRELATION = 0.5
_MOST_PLANES = 48  # of one series


def _cell_means(plane: np.ndarray) -> np.ndarray:
    rows, columns = (side // _CELL for side in plane.shape[:2])
    cut = plane[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL, -1)
    return cut.mean((1, 3), dtype=np.float64).reshape(rows * columns, -1)


def _join_views(own: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """Return six channels: a plane's, and then the other's at its gain and offset.

    It is None if their scenes differ.
    """
    if min(own.shape[:2]) < 2 * _CELL:
        return None
    other = np.where(np.isfinite(other), other, np.nanmedian(other[::4, ::4])).astype(np.result_type(other, np.float32))
    ours, theirs = _cell_means(own), _cell_means(other)
    shown = (theirs < theirs.max(0)).all(1)  # a long exposure may be blown where the short one is not
    if shown.sum() < 4 or not ours[shown].std():
        return None
    ours, theirs = ours[shown], theirs[shown]
    centred, theirs_centred = ours - ours.mean(0), theirs - theirs.mean(0)
    gain = (centred * theirs_centred).sum(0) / (np.square(theirs_centred).sum(0) + 1e-300)
    if not np.square(gain * theirs_centred).sum() > _LEAST_CORRELATION**2 * np.square(centred).sum():
        return None
    fitted = ((other - theirs.mean(0)) * gain + ours.mean(0)).astype(other.dtype)
    return np.concatenate([np.broadcast_to(side, (*own.shape[:2], 3)) for side in (own, fitted)], 2)


def _groups(page: Page) -> list[list[Plane]]:
    return Planes(Raster.from_page(page), 0, measured=True, guesses=True).groups


def _is_series(page: Page) -> bool:
    return len(set(page.axes.get("T", ()))) > 1


@dataclass
class SourceReader:
    """Offers three ways to take a file's pages apart, each of which can be `planes_of` for `load_corpus`."""

    partners: dict[Path, Path]  # for each source file, the target of the same name; empty unless they are paired
    met_series: bool = False

    def alone(self, file: Path, pages: list[Page]) -> list[PagePlane]:
        """Return each plane that the denoiser would process, and note whether the file is a time series."""
        self.met_series |= any(map(_is_series, pages))
        return [(page, each.pixels.numpy()) for page in pages for group in _groups(page) for each in group]

    def with_partner(self, file: Path, pages: list[Page]) -> list[PagePlane]:
        """Return each plane joined to that of its target. Raises TtcError if the files do not show the same scene."""
        others = standard_pages(read_picture(self.partners[file]))
        sizes = [[(*page.pixels.shape[1:3], page.colours) for page in side] for side in (pages, others)]
        if sizes[0] != sizes[1] or any(
            len(b.pixels) not in (1, len(a.pixels)) for a, b in zip(pages, others, strict=True)
        ):
            raise TtcError(f"{file} and {self.partners[file]} differ in size or channels")
        found = []
        for page, other in zip(pages, others, strict=True):
            frames = np.broadcast_to(other.pixels, (len(page.pixels), *other.pixels.shape[1:]))  # one average for all
            for group in _groups(page):
                few = group[:: len(group) // _MOST_PLANES + 1]
                found += [(page, _join_views(plane.pixels.numpy(), frames[plane.index])) for plane in few]
        if not (pairs := [(page, pair) for page, pair in found if pair is not None]):
            raise TtcError(f"{file} and {self.partners[file]} do not show the same scene")
        return pairs

    def with_neighbours(self, file: Path, pages: list[Page]) -> list[PagePlane]:
        """Return each frame of a time series joined to the mean of the two beside it, where steady motion cancels."""
        found = []
        for page in filter(_is_series, pages):
            for group in _groups(page):
                for series in split_series(group, unnamed=False):
                    for index in range(0, len(series) * (len(series) > 1), len(series) // _MOST_PLANES + 1):
                        near = [series[at].pixels.numpy() for at in (index - 1, index + 1) if 0 <= at < len(series)]
                        found.append((page, _join_views(series[index].pixels.numpy(), np.stack(near).mean(0))))
        return [(page, pair) for page, pair in found if pair is not None]
