"""Taking a raster apart into the planes that a bundle should see, and putting their results together again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ttc_tools.errors import OVERRIDE
from ttc_tools.images.hot_pixels import describe_repair, find_hot_pixels
from ttc_tools.images.picture import Place
from ttc_tools.ops.pixels import as_signed, min_max, store_rounded, to_float
from ttc_tools.planes import counts
from ttc_tools.planes.guesses import is_flat_regions, is_mosaic
from ttc_tools.planes.hidden import fill_hidden, find_hidden
from ttc_tools.planes.raster import Raster

_SOFT = f"its signal is far below its noise, so the result was kept soft; {OVERRIDE}"


@dataclass
class Plane:
    """This is one grey or RGB picture, as HWC, with room for its results."""

    pixels: Tensor  # with stand-ins for what is hidden
    hidden: Tensor | None
    results: list[Tensor]  # to be filled in; each starts as a copy, and may be floats where `pixels` is not
    index: Place  # in the raster's pixels
    raster: Raster
    noise: float | None = None  # to be filled in, if the task estimates it: its typical deviation, or 0 for none
    softness: float = 0  # to be filled in: the share of its result's fine detail that the data do not support

    @property
    def is_wanted(self) -> bool:
        """This is false for a frame that is there only to help its neighbours."""
        window = self.raster.page.window
        return window is None or self.index[0] in window.wanted


def batch_planes(planes: Iterable[Plane], pixels: int) -> Iterator[list[Plane]]:
    """Yield lists of planes of one shape, each with up to so many pixels in all, or else a single plane."""
    alike = defaultdict(list)
    for plane in planes:
        # A video's frames share their estimates, and a RAW file brings its own, so neither mixes with other planes.
        page = plane.raster.page
        alike[plane.pixels.shape, page.window and id(page.window.memory), id(page.sensor)].append(plane)
    for ((height, width, _), *_), some in alike.items():
        count = max(pixels // (height * width), 1)
        yield from (some[start : start + count] for start in range(0, len(some), count))


def _step_towards(original: Tensor, result: Tensor, whole: bool) -> Tensor:
    """Return the next value from `result` towards `original`: the next whole number, or the next float."""
    return result + (original - result).sign() if whole else result.nextafter(original)


class Planes:
    """This is a raster taken apart. Fill in the results of the planes in `groups`, and then take `rasters()`.

    With `measured`, values are amounts of light: a declared mosaic's colours are taken apart, and few counts are not
    rounded away. With `guesses`, so are those of what looks like a mosaic, and what looks like labels or a mask is left
    out. Each guess is noted. With `repairs`, hot and dead pixels are replaced.
    """

    def __init__(
        self, raster: Raster, results: int, *, measured: bool = False, guesses: bool = False, repairs: bool = False
    ) -> None:
        raster, self._repaired = replace(raster, pixels=raster.pixels.clone()) if repairs else raster, 0
        page, pixels, self._repairs = raster.page, raster.pixels, repairs
        self.raster, self._measured, self._guesses, self._notes = raster, measured, guesses, list(page.notes)
        self._places, self._mask, self._spared = [] if page.two_level else list(page.groups()), find_hidden(raster), 0
        if page.two_level:
            self._notes.append("it has only black and white, and was left unchanged")
        # Wider integers, and their no-data values, may not survive as float32.
        narrow = measured and not (raster.unrounded or pixels.is_floating_point())
        narrow = narrow and (pixels.itemsize <= 2 or max(map(abs, min_max(pixels.flatten(0, 1)))) < 2**24)
        self._exact = narrow and any(self._has_few_counts(place) for group in self._places for place in group)
        dtype = torch.float32 if self._exact else to_float(pixels[:0]).dtype if raster.unrounded else pixels.dtype
        self._results = [pixels.to(dtype, copy=True) for _ in range(results)]

    def split_colours(self) -> None:
        """Take red, green and blue for three grey planes."""
        self._places = self._places and list(self.raster.page.groups(split_colours=True))

    def _hidden(self, place: Place) -> Tensor | None:
        return self._mask[place] if self._mask is not None and self._mask[place].any() else None

    def _has_few_counts(self, place: Place) -> bool:
        """Return whether a plane's shown values are so low that rounding its result could lose signal."""
        plane, hidden = self.raster.pixels[place], self._hidden(place)
        if hidden is not None:
            if hidden.all():
                return False
            plane = as_signed(plane)[~hidden].view(plane.dtype)
        sample = plane[:: min(len(plane) // 256, plane.numel() // 2**17) + 1]
        return counts.has_few_counts(to_float(sample)) and len(set(min_max(plane))) > 1

    def _repair(self, place: Place, pattern: np.ndarray) -> None:
        """Replace a plane's hot and dead pixels, in the raster's own copy and in the results."""
        plane, hidden = self.raster.pixels[place], self._hidden(place)
        shown = (plane if hidden is None else fill_hidden(plane, hidden)).cpu().numpy()
        for channel in range(plane.shape[2]):
            places, values = map(torch.from_numpy, find_hot_pixels(shown[..., channel], pattern))
            wanted = torch.ones_like(values, dtype=torch.bool) if hidden is None else ~hidden.cpu()[*places, channel]
            self._repaired += int(wanted.sum())
            for pixels in (self.raster.pixels, *self._results):
                new = as_signed(values[wanted].to(pixels.dtype)).to(pixels.device)
                as_signed(pixels[place])[*places[:, wanted].to(pixels.device), channel] = new

    def _sites(self, group: list[Place]) -> Iterator[list[Place]]:
        """Yield the group itself, or if it lies under a colour mosaic, one group for each site of that."""
        period = self.raster.page.mosaic
        if self._guesses and not period and is_mosaic(self.raster.pixels[group[0]], self._hidden(group[0])):
            period = (2, 2)
            self._notes.append(f"it looks like a colour mosaic, so its four sites were processed apart; {OVERRIDE}")
        down, across = period if period and self._measured else (1, 1)
        for place in group if self._repairs else ():
            self._repair(place, np.arange(down * across).reshape(down, across))
        for row, column in product(range(down), range(across)):
            yield [
                (frame, slice(row, None, down), slice(column, None, across), samples) for frame, *_, samples in group
            ]

    def _is_spared(self, place: Place) -> bool:
        """Return whether a plane is left unchanged, because it looks like labels or is wholly hidden."""
        plane, hidden = self.raster.pixels[place], self._hidden(place)
        if self._guesses and is_flat_regions(plane, hidden):
            self._notes.append(f"flat regions, such as labels or a mask, were left unchanged; {OVERRIDE}")
            self._spared += 1
            return True
        return hidden is not None and bool(hidden.all())

    @cached_property
    def groups(self) -> list[list[Plane]]:
        """These are the planes to process: a list of frames for each channel."""
        kept = ([place for place in group if not self._is_spared(place)] for group in self._places)
        return [[self._plane(place) for place in places] for group in kept if group for places in self._sites(group)]

    def _plane(self, place: Place) -> Plane:
        pixels, hidden = self.raster.pixels[place], self._hidden(place)
        shown = pixels if hidden is None else fill_hidden(pixels, hidden)
        return Plane(shown, hidden, [each[place] for each in self._results], place, self.raster)

    def _rounding_loses_signal(self, plane: Plane, result: Tensor) -> bool:
        """Return whether rounding would change the total of a plane's shown result by too much."""
        shown = ... if plane.hidden is None else ~plane.hidden
        if plane.hidden is not None and plane.hidden.all():
            return False
        return counts.rounding_loses_signal(
            to_float(plane.pixels)[shown], result[plane.index][shown], torch.iinfo(plane.pixels.dtype)
        )

    def _finish(self, result: Tensor, planes: list[Plane]) -> Tensor:
        """Put hidden values back into a result, round it if that loses nothing, and keep it within the page's range."""
        page, original = self.raster.page, self.raster.pixels
        for plane in planes:
            if plane.hidden is not None:
                ours, before = as_signed(result[plane.index]), as_signed(original[plane.index].to(result.dtype))
                ours.copy_(before.where(plane.hidden, ours))
        if self._exact and not any(self._rounding_loses_signal(plane, result) for plane in planes):
            store_rounded(rounded := torch.empty_like(original), result)
            result = rounded
        if page.bits and not result.is_floating_point():
            for frame in result:
                frame.copy_(to_float(frame).clamp_(max=page.value_range[1]))
        if page.no_data is not None and page.no_data.any():
            # A measurement must not come out as the value that stands for none.
            fill = page.no_data_value()
            for frame, before in zip(result, original, strict=True):
                after, before = to_float(frame), to_float(before.to(frame.dtype))
                moved = _step_towards(before, after, whole=not frame.is_floating_point())
                frame.copy_(moved.where((after == fill) & (before != fill), after))
        return result

    def rasters(self) -> list[Raster]:
        """Return a raster for each result. It holds floats in place of integers where rounding would lose signal."""
        planes = [plane for group in self.groups for plane in group if plane.is_wanted]
        noise = [0.0] * self._spared + [
            plane.noise * self.raster.page.unit for plane in planes if plane.noise is not None
        ]
        soft = [_SOFT] * any(plane.softness > 0 for plane in planes)
        page = replace(
            self.raster.page,
            notes=(*self._notes, *soft, *[describe_repair(self._repaired)] * bool(self._repaired)),
            noise=tuple(noise),
        )
        return [replace(self.raster, page=page, pixels=self._finish(result, planes)) for result in self._results]
