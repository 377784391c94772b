"""From a page to the planes that a bundle should see, and from their results back to pages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ttc_tools.images import counts
from ttc_tools.images.hidden import filled, hidden_in
from ttc_tools.images.meaning import is_flat_regions, is_mosaic
from ttc_tools.images.picture import Page, Place


@dataclass
class Plane:
    """One grey or RGB picture, as HWC."""

    pixels: np.ndarray  # with stand-ins for what is hidden
    hidden: np.ndarray | None
    results: list[np.ndarray]  # to be filled in; each starts as a copy, and may be floats where `pixels` is not
    index: Place  # in the page's pixels
    place: dict[str, int]  # along the page's named axes
    noise: float | None = None  # to be filled in, if the task estimates it: its typical deviation, or 0 for none


def _beside(original: np.ndarray, result: np.ndarray) -> np.ndarray:
    return (
        np.nextafter(result, original)
        if result.dtype.kind == "f"
        else np.where(original > result, result + 1, result - 1)
    )


class Planes:
    """A page taken apart. Fill in the results of the planes in `groups()`, and then take `pages()`.

    With `measured`, values are amounts of light: a mosaic's colours are taken apart, and few counts are not rounded
    away. With `spare_flat`, labels and masks are left out.
    """

    def __init__(self, page: Page, results: int, *, measured: bool = False, spare_flat: bool = False) -> None:
        self._page, self._measured, self._spare_flat, self._notes = page, measured, spare_flat, list(page.notes)
        self._places = [] if page.two_level else list(page.groups())
        if page.two_level:
            self._notes.append("it has only black and white, and was left unchanged")
        # Wider integers, and their no-data values, may not survive as float32.
        narrow = measured and page.pixels.dtype.kind != "f"
        narrow = narrow and (page.pixels.itemsize <= 2 or -(2**24) < page.pixels.min() <= page.pixels.max() < 2**24)
        self._exact = narrow and any(counts.may_lose(self._shown(place)) for group in self._places for place in group)
        self._results = [page.pixels.astype(np.float32 if self._exact else page.pixels.dtype) for _ in range(results)]
        self._errors, self._noise = [False] * results, list[float]()

    def are(self, test: Callable[[np.ndarray], bool]) -> bool:
        """Whether `test` holds for most of a few planes from across the page."""
        places = [place for group in self._places for place in group]
        few = places[:: len(places) // 5 + 1]
        return 2 * sum(test(self._plane(place).pixels) for place in few) > len(few)

    def split_colours(self) -> None:
        """Take red, green and blue for three grey planes."""
        self._places = self._places and list(self._page.groups(split_colours=True))

    def _shown(self, place: Place) -> np.ndarray:
        """The samples that are picture, in any shape."""
        plane = self._page.pixels[place]
        if (hidden := hidden_in(self._page, place)) is None or hidden.all():
            return plane
        return plane[~hidden]

    def _sites(self, group: list[Place]) -> Iterator[list[Place]]:
        """The group itself, or one for each site of its mosaic."""
        period = self._page.mosaic
        if self._measured and not period and is_mosaic(self._page.pixels[group[0]], hidden_in(self._page, group[0])):
            period = (2, 2)
            self._notes.append("it looks like a colour mosaic, so each of its four sites was processed on its own")
        down, across = period if period and self._measured else (1, 1)
        for row, column in product(range(down), range(across)):
            yield [
                (frame, slice(row, None, down), slice(column, None, across), samples) for frame, *_, samples in group
            ]

    def _is_spared(self, place: Place) -> bool:
        plane, hidden = self._page.pixels[place], hidden_in(self._page, place)
        if self._spare_flat and is_flat_regions(plane, hidden):
            self._notes.append("flat regions, such as labels or a mask, were left unchanged")
            self._noise.append(0.0)
            return True
        return hidden is not None and bool(hidden.all())

    def groups(self) -> Iterator[list[Plane]]:
        """The frames of one channel at a time. A group's results must be there before the next is asked for."""
        for group in self._places:
            group = [place for place in group if not self._is_spared(place)]
            for places in self._sites(group) if group else ():
                planes = [self._plane(place) for place in places]
                yield planes
                for place, plane in zip(places, planes, strict=True):
                    self._finish(place, plane)

    def _plane(self, place: Place) -> Plane:
        pixels, hidden = self._page.pixels[place], hidden_in(self._page, place)
        at = {axis: places[place[0]] for axis, places in self._page.axes.items()}
        shown = pixels if hidden is None else filled(pixels, hidden)
        return Plane(shown, hidden, [each[place] for each in self._results], place, at)

    def _finish(self, place: Place, plane: Plane) -> None:
        original, shown = self._page.pixels[place], ... if plane.hidden is None else ~plane.hidden
        self._noise += [] if plane.noise is None else [plane.noise]
        for index, result in enumerate(plane.results):
            if plane.hidden is not None:
                np.copyto(result, original, where=plane.hidden)
            if self._exact and not self._errors[index]:
                self._errors[index] = counts.loses(original[shown], result[shown])

    def pages(self) -> list[Page]:
        """One for each result. It holds float32 in place of integers where rounding would lose signal."""
        page, pages = self._page, []
        for pixels, loses in zip(self._results, self._errors, strict=True):
            if self._exact and not loses:
                pixels = np.rint(pixels, out=pixels).clip(*page.value_range, out=pixels).astype(page.pixels.dtype)
            elif page.bits and not loses:
                np.minimum(pixels, int(page.value_range[1]), out=pixels)
            if page.no_data is not None and (fills := page.pixels[np.broadcast_to(page.no_data, pixels.shape)]).size:
                # A measurement must not come out as the value that stands for none.
                clash = (pixels == fills[0]) & (page.pixels != fills[0])
                pixels[clash] = _beside(page.pixels[clash].astype(pixels.dtype), pixels[clash])
            pages.append(replace(page.holding(pixels), notes=tuple(self._notes), noise=tuple(self._noise)))
        return pages
