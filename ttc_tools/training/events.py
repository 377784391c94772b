"""How a run tells its caller what is going on."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Progress:
    """Says how far a run has got. `w1` is the latest estimate of the distance left, if there is one."""

    device: str
    stage: str  # such as "step 3/30" or "refining"
    done: float  # of the whole run, 0 to 1
    seconds_left: float
    w1: float | None


class Observer:
    """Receives a run's messages, progress and pictures.

    Subclass it and pass it to `train`, which is otherwise silent.
    """

    def note(self, message: str) -> None:
        """Receive a message that the user should read."""

    def progress(self, progress: Progress) -> None:
        """Receive the run's progress. This is called many times a second."""

    def preview(self, rows: np.ndarray) -> None:
        """Receive held-out samples after a step, as (3, N, H, W, C) from 0 to 1: at the start, now, and the target."""

    def comparison(self, rows: np.ndarray, names: list[str]) -> None:
        """Receive, at the end, crops of inputs and what each bundle makes of them.

        `rows` is (rows, N, H, W, C) from 0 to 1, and `names` has a name for each row.
        """
