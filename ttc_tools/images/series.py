"""Finding which frames of a stack follow each other."""

from collections.abc import Sequence

Axes = dict[str, tuple[int, ...]]


def series_axis(axes: Axes, frames: Sequence[int]) -> str | None:
    """Return the axis along which these frames are neighbours: "T", or else "Z", or None."""
    lengths = {axis: len({axes[axis][frame] for frame in frames}) for axis in "TZ" if axis in axes}
    return max((axis for axis in lengths if lengths[axis] > 1), key=lambda axis: min(lengths[axis], 3), default=None)


def split_runs(axes: Axes, frames: Sequence[int], unnamed: bool) -> list[list[int]]:
    """Split the frames of one channel into runs, each in order along time or depth.

    If there is no such axis, each frame is alone, unless `unnamed` makes them one run.
    """
    if (axis := series_axis(axes, frames)) is None:
        return [[*frames]] if unnamed else [[frame] for frame in frames]
    found: dict[tuple[int, ...], list[int]] = {}
    for frame in sorted(frames, key=axes[axis].__getitem__):
        found.setdefault(tuple(places[frame] for other, places in axes.items() if other != axis), []).append(frame)
    return list(found.values())
