"""Processing clips and very large stacks a few frames at a time, each with the neighbours that it needs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from ttc_tools.images import series
from ttc_tools.images.picture import Page, Window, join_frames

_WINDOW_BYTES = 2**26

Render = Callable[[Page], Page]


def render_by_windows(frames: Iterable[Page], reach: int, render: Render, is_video: bool = False) -> Iterator[Page]:
    """Yield each frame's result, as it would be if all were rendered together. `reach` frames on each side help it."""
    held: list[Page] = []
    window = Window(range(0), is_video)

    def results(wanted: range) -> Iterator[Page]:
        result = render(replace(join_frames(held), window=replace(window, wanted=wanted)))
        for index in wanted:
            own = result if index == wanted.start else replace(result, notes=(), noise=())
            yield replace(own.with_pixels(result.pixels[index : index + 1]), window=None)

    start = 0
    for frame in frames:
        held.append(frame)
        enough = max(min(_WINDOW_BYTES // frame.pixels.nbytes, 256), 2 * reach, 1)
        if len(held) >= start + enough + reach:
            yield from results(range(start, len(held) - reach))
            # The last frame's helpers are all before it.
            held, start = (held[-2 * reach - 1 :], reach + 1) if reach else ([], 0)
    if len(held) > start:
        yield from results(range(start, len(held)))


def render_to_spool(
    page: Page, reach: int, render: Render, spool: IO[bytes], done: Callable[[float, int], None]
) -> Page:
    """Return the result for a lazy page, as a lazy page that reads from the file `spool`.

    It must be stored because its frames are made along time or depth, and not in the order that they are written.
    """
    assert page.load is not None
    offsets, kinds, notes, noise = dict[int, int](), dict[np.dtype, Page](), dict[str, None](), list[float]()
    for frames in page.channels():
        for run in series.split_runs(page.axes, frames, unnamed=True) if reach else [frames]:
            for index, result in zip(run, render_by_windows(map(page.frame, run), reach, render), strict=True):
                offsets[index] = spool.tell()
                np.save(spool, result.pixels)
                kinds[result.pixels.dtype] = result.with_pixels(result.pixels[:, :0].copy())
                notes, noise = notes | dict.fromkeys(result.notes), [*noise, *result.noise]
                done(len(offsets) / len(page.pixels), len(offsets))
    dtype = max(kinds, key=lambda kind: kind.kind == "f")  # if any frame needs floats, all get them

    def load(index: int) -> Page:
        spool.seek(offsets[index])
        return Page(np.load(spool).astype(dtype, copy=False), page.colour)

    blank = np.broadcast_to(np.zeros((), dtype), page.pixels.shape)
    whole = replace(kinds[dtype], pixels=blank, axes=page.axes, no_data=None, load=load)
    return replace(whole, notes=tuple(notes), noise=tuple(noise))
