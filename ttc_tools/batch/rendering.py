"""Applying a model to a file's picture, or a clip's frames, to give what is to be written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from ttc_tools.batch import streaming, workers
from ttc_tools.errors import TtcError
from ttc_tools.images import depth
from ttc_tools.images.axes import with_axes, with_own_axes
from ttc_tools.images.developing import develop
from ttc_tools.images.picture import Page, Picture
from ttc_tools.model import Model
from ttc_tools.planes import counts
from ttc_tools.tasks.options import Options


@dataclass
class Renderer:
    """Applies a model to files' pages, and sets their depth.

    Threads may share one, and a GPU then batches their pages.
    """

    model: Model
    options: Options
    depth: str | None = None
    axes: str | None = None

    def __post_init__(self) -> None:
        self._pages = (
            workers.Gatherer(self._unrounded) if workers.leaves_cores_free(self.model.device) else self._unrounded
        )

    def _unrounded(self, pages: list[Page]) -> list[Page]:
        """Return pages after the steps, as floats wherever rounding them now would lose something."""
        stops = [self.model.count_steps(self.options.steps)]
        paths = self.model.render_all(pages, stops, self.options, lambda page: depth.changes_depth(page, self.depth))
        return [path[0] for path in paths]

    def pages(self, picture: Picture, name: str) -> list[Page]:
        """Return a picture's processed pages, in the input's own units.

        They are floats where that saves signal and the format `name` can hold them, or if the depth is to change.
        """
        return self._render(picture, self.with_user_axes(picture.pages), name)

    def with_user_axes(self, pages: list[Page]) -> list[Page]:
        """Return the pages with the axes that the user gave them."""
        return [with_axes(page, self.axes) for page in pages]

    def _render(self, picture: Picture, named: list[Page], name: str) -> list[Page]:
        """Return the results for `named`, a picture's pages with the user's axes, under the file's own axes."""
        results = list(map(with_own_axes, self._pages(named), picture.pages))
        if any(depth.changes_depth(page, self.depth) for page in picture.pages):
            return results
        return counts.settle_types(picture, results, floats=not self.depth and depth.format_holds(name, "float"))

    def _at_depth(self, picture: Picture, results: list[Page]) -> list[Page]:
        """Return the results at the depth that was asked for, if that is not the picture's own."""
        if not self.depth or not any(depth.changes_depth(page, self.depth) for page in picture.pages):
            return results
        return [depth.convert_depth(picture, *pair, self.depth) for pair in zip(picture.pages, results, strict=True)]

    def _with_pages(self, picture: Picture, pages: list[Page]) -> Picture:
        """Return the picture with new pages, marked to be laid out anew if its file cannot hold their depth."""
        changes_depth = any(depth.changes_depth(page, self.depth) for page in picture.pages)
        return replace(picture, pages=pages, relaid=changes_depth and not depth.keeps_layout(picture))

    def finish(self, picture: Picture, results: list[Page], name: str) -> Picture:
        """Return the picture to write as `name`, given the `results` of `pages`. Unchanged pages are marked so."""
        if picture.pages[0].sensor:
            picture = replace(picture, pages=results)
            dtype = depth.DEPTHS[self.depth or ("16" if depth.format_holds(name, "16") else "8")]
            return picture if name == "DNG" else develop(picture, dtype)
        results = self._at_depth(picture, results)
        for old, new in zip(picture.pages, results, strict=True):
            same = old.pixels.dtype == new.pixels.dtype and (old.bits, old.two_level) == (new.bits, new.two_level)
            new.untouched = same and all(np.array_equal(old.pixels[:, ::n], new.pixels[:, ::n]) for n in (64, 1))
        return self._with_pages(picture, results)

    def render_streamed(
        self, picture: Picture, name: str, spool: IO[bytes], done: Callable[[float, int], None]
    ) -> Picture:
        """Return the picture to write for one that is too large to hold. Its pages read their frames from `spool`."""

        def render(page: Page) -> Page:
            part = replace(picture, pages=[page])
            return self._at_depth(part, self._render(part, [page], name))[0]

        def reach(page: Page) -> int:
            return self.model.applier.reach(page, self.options)

        results = [
            streaming.render_to_spool(page, reach(page), render, spool, done)
            for page in self.with_user_axes(picture.pages)
        ]
        return self._with_pages(picture, list(map(with_own_axes, results, picture.pages)))

    def frames(self, frames: Iterator[Page]) -> Iterator[Page]:
        """Yield the processed frames of a video, each as a page."""
        axes = self.axes and self.axes.removeprefix("T")
        if axes and not axes.startswith("YX"):
            raise TtcError(f"a video's frames are along T, not {axes.partition('YX')[0]}")
        reach = self.model.applier.reach(None, self.options)

        def render(page: Page) -> Page:
            return self._render(Picture([page]), [with_axes(page, axes)], "")[0]

        return streaming.render_by_windows(frames, reach, render, is_video=True)
