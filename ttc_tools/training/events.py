"""How a run tells its caller what is going on."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Progress:
    device: str
    stage: str  # such as "step 3/30" or "refining"
    done: float  # of the whole run, 0 to 1
    seconds_left: float
    w1: float | None


class Observer:
    """Subclass this and pass it to `train`. By default a run is silent."""

    def note(self, message: str) -> None:
        """Something that the user should read."""

    def progress(self, progress: Progress) -> None:
        """Called many times a second."""

    def preview(self, rows: np.ndarray) -> None:
        """Held-out samples after each step, as (rows, N, H, W, C) from 0 to 1: the start, the present, the target."""

    def comparison(self, rows: np.ndarray, names: list[str]) -> None:
        """At the end, crops of inputs and what each bundle makes of them, as in `preview`, with each row's name."""
