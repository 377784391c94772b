"""From a file's picture, or a clip's frames, to what is to be written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from ttc_tools.batch import streaming, workers
from ttc_tools.errors import TtcError
from ttc_tools.images import depth
from ttc_tools.images.axes import with_axes, with_own_axes
from ttc_tools.images.picture import Page, Picture
from ttc_tools.model import Model
from ttc_tools.planes import counts
from ttc_tools.tasks.options import Options


@dataclass
class Renderer:
    """Threads may share one. On a GPU their pages are then batched."""

    model: Model
    options: Options
    depth: str | None = None
    axes: str | None = None

    def __post_init__(self) -> None:
        self._pages = workers.Gatherer(self._unrounded) if workers.is_fed(self.model.device) else self._unrounded

    def _unrounded(self, pages: list[Page]) -> list[Page]:
        stops = [self.model.count_steps(self.options.steps)]
        paths = self.model.render_all(pages, stops, self.options, lambda page: depth.changes(page, self.depth))
        return [path[0] for path in paths]

    def pages(self, picture: Picture, name: str) -> list[Page]:
        """In the input's own units, as floats where the format `name` can hold them or the depth is to change."""
        return self._rendered(picture, self.named(picture.pages), name)

    def named(self, pages: list[Page]) -> list[Page]:
        """Return the pages with the axes that the user gave them."""
        return [with_axes(page, self.axes) for page in pages]

    def _rendered(self, picture: Picture, named: list[Page], name: str) -> list[Page]:
        results = list(map(with_own_axes, self._pages(named), picture.pages))
        if any(depth.changes(page, self.depth) for page in picture.pages):
            return results
        return counts.settled(picture, results, floats=not self.depth and depth.holds(name, "float"))

    def _at_depth(self, picture: Picture, results: list[Page]) -> list[Page]:
        if not self.depth or not any(depth.changes(page, self.depth) for page in picture.pages):
            return results
        return [depth.at_depth(picture, *pair, self.depth) for pair in zip(picture.pages, results, strict=True)]

    def _holding(self, picture: Picture, pages: list[Page]) -> Picture:
        if any(depth.changes(page, self.depth) for page in picture.pages) and not depth.keeps_layout(picture):
            picture = replace(picture, relaid=True)
        return replace(picture, pages=pages)

    def finished(self, picture: Picture, results: list[Page]) -> Picture:
        """From what `pages` gave."""
        results = self._at_depth(picture, results)
        for old, new in zip(picture.pages, results, strict=True):
            same = old.pixels.dtype == new.pixels.dtype and (old.bits, old.two_level) == (new.bits, new.two_level)
            new.untouched = same and all(np.array_equal(old.pixels[:, ::n], new.pixels[:, ::n]) for n in (64, 1))
        return self._holding(picture, results)

    def streamed(self, picture: Picture, name: str, spool: IO[bytes], done: Callable[[float], None]) -> Picture:
        """Of lazy pages. The result reads from `spool`."""

        def render(page: Page) -> Page:
            part = replace(picture, pages=[page])
            return self._at_depth(part, self._rendered(part, [page], name))[0]

        def reach(page: Page) -> int:
            return self.model.applier.reach(page, self.options)

        results = [streaming.spooled(page, reach(page), render, spool, done) for page in self.named(picture.pages)]
        return self._holding(picture, list(map(with_own_axes, results, picture.pages)))

    def frames(self, frames: Iterator[Page]) -> Iterator[Page]:
        """Of a video."""
        axes = self.axes and self.axes.removeprefix("T")
        if axes and not axes.startswith("YX"):
            raise TtcError(f"a video's frames are along T, not {axes.partition('YX')[0]}")
        reach = self.model.applier.reach(None, self.options)

        def render(page: Page) -> Page:
            return self._rendered(Picture([page]), [with_axes(page, axes)], "")[0]

        return streaming.by_windows(frames, reach, render, is_video=True)
