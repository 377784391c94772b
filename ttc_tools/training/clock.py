"""Keeping a run to its budget, and telling how long is left."""

import time

import torch

from ttc_tools.runtime.stopwatch import STOPWATCH
from ttc_tools.training.checkpoint import Position
from ttc_tools.training.events import Observer, Progress
from ttc_tools.training.ranks import broadcast
from ttc_tools.training.settings import Settings

CHECKPOINT_SECONDS = 15.0


def _format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


class Clock:
    """Shares a run's time among its stages, and reports progress.

    Its readings are seconds worked, so they stand still in a pause, and carry on from one process to the next.
    """

    def __init__(
        self,
        settings: Settings,
        device: torch.device,
        stages: list[tuple[float, int | None, float]],
        position: Position,
        observer: Observer,
        started: float,
    ) -> None:
        """Start the clock.

        For each of the `stages` it takes a share of the time, a count of iterations that replaces that share if it is
        given, and the relative cost of an iteration.
        """
        self._minutes, self._device, self._position, self._observer = settings.minutes, device, position, observer
        self._shares, self._iterations, self._costs = zip(*stages, strict=True)
        self._started, self._earlier, self._saved_at = started, position.elapsed, time.monotonic()
        self._pace, self._rounds = 0.0, 0
        self._foretells = settings.method.fresh_samples  # which takes days, with no --minutes to say so

    def _now(self) -> float:
        self._position.elapsed = broadcast(self._earlier + STOPWATCH.worked_since(self._started), self._device)
        return self._position.elapsed

    def allot(self) -> None:
        """Give the present stage its share of the time that is left, so that whatever ran over is made up for."""
        if self._minutes:
            end = 60 * self._minutes - min(0.7 + 1.5 * self._minutes, 7)  # the checks and the file follow
            now, shares = self._now(), self._shares[self._position.stage :]
            self._position.stage_end = now + (end - now) * shares[0] / sum(shares)

    def share_done(self) -> float:
        """Return how much of the present stage is done. At 1 it is over."""
        position, now = self._position, self._now()
        if position.stage_start is None:
            position.stage_start = now
        if iterations := self._iterations[position.stage]:
            return position.iteration / iterations
        done = (now - position.stage_start) / max(position.stage_end - position.stage_start, 1e-3)
        return done if position.iteration >= 2 else min(done, 0.9)  # however late, a stage does something

    def checkpoint_due(self) -> bool:
        """Return whether it is time for a checkpoint. If it is, the wait for the next one starts."""
        if due := time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            self._saved_at = time.monotonic()
        return due

    def report(self, label: str, seconds_each: float, w1: float | None) -> None:
        """Tell the observer the run's progress, after a round whose iterations took `seconds_each`."""
        position, cost = self._position, self._costs[self._position.stage]
        if self._minutes:
            left = max(60 * self._minutes - position.elapsed, 0)
        else:
            self._rounds += 1
            # The first rounds pay for warming up, and a GPU has more of that to do.
            settled = self._rounds - (2 if self._device.type == "cpu" else 6)
            self._pace += (seconds_each / cost - self._pace) / min(max(settled, 1), 20)
            work = [(count or 0) * each for count, each in zip(self._iterations, self._costs, strict=True)]
            left = self._pace * (sum(work[position.stage :]) - position.iteration * cost)
            if settled == 0 and self._foretells:
                self._observer.note(
                    f"Going by its first minibatches, this run will take about {_format_duration(left)}."
                )
        done = position.elapsed / (position.elapsed + left + 1e-9)
        self._observer.progress(Progress(str(self._device), label, done, left, w1))
