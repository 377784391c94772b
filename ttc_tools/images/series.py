"""Which frames of a stack follow each other."""

from collections.abc import Sequence

Axes = dict[str, tuple[int, ...]]


def along(axes: Axes, frames: Sequence[int]) -> str | None:
    """The axis on which these frames are neighbours: time, or else depth."""
    lengths = {axis: len({axes[axis][frame] for frame in frames}) for axis in "TZ" if axis in axes}
    return max((axis for axis in lengths if lengths[axis] > 1), key=lambda axis: min(lengths[axis], 3), default=None)


def runs(axes: Axes, frames: Sequence[int], unnamed: bool) -> list[list[int]]:
    """Frames of one channel, in order along that axis. If there is none, they are one run only if `unnamed`."""
    if (axis := along(axes, frames)) is None:
        return [[*frames]] if unnamed else [[frame] for frame in frames]
    found: dict[tuple[int, ...], list[int]] = {}
    for frame in sorted(frames, key=axes[axis].__getitem__):
        found.setdefault(tuple(places[frame] for other, places in axes.items() if other != axis), []).append(frame)
    return list(found.values())
