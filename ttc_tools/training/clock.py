"""Keeping a run to its budget, and telling how long is left."""

import time

from ttc_tools.training.checkpoint import Position
from ttc_tools.training.events import Observer, Progress
from ttc_tools.training.job import Job
from ttc_tools.training.ranks import agree
from ttc_tools.training.schedule import TRAINING_COST, Stage

CHECKPOINT_SECONDS = 15.0


def _spoken(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


class Clock:
    """Its readings are seconds of the budget used, so they carry on from one process to the next."""

    def __init__(self, job: Job, stages: list[Stage], position: Position, observer: Observer, started: float) -> None:
        self._job, self._stages, self._position, self._observer = job, stages, position, observer
        self._origin, self._saved_at = started - position.elapsed, time.monotonic()
        self._pace, self._rounds = 0.0, 0

    def _now(self) -> float:
        self._position.elapsed = agree(time.monotonic() - self._origin, self._job.device)
        return self._position.elapsed

    def allot(self, stage: Stage) -> None:
        """A share of what is left, so that whatever ran over is made up for."""
        if minutes := self._job.settings.minutes:
            end = 60 * minutes - min(0.7 + minutes / 2, 4)  # the checks and the file follow
            now, rest = self._now(), sum(later.weight for later in self._stages[self._position.stage :])
            self._position.stage_end = now + (end - now) * stage.weight / rest

    def share_done(self, stage: Stage) -> float:
        position, now = self._position, self._now()
        if position.stage_start is None:
            position.stage_start = now
        if stage.iterations:
            return position.iteration / stage.iterations
        done = (now - position.stage_start) / max(position.stage_end - position.stage_start, 1e-3)
        return done if position.iteration >= 2 else min(done, 0.9)  # however late, a stage does something

    def checkpoint_due(self) -> bool:
        due = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        if due:
            self._saved_at = time.monotonic()
        return due

    def _cost(self, index: int) -> float:
        """Of one of a stage's iterations, roughly, beside a critic's."""
        settings = self._job.settings
        critic = 1 + index / TRAINING_COST * settings.paper  # the paper pushes every sample through the whole stack
        return {"judge": 0.5, "critic": critic, "refine": settings.steps / 2}[self._stages[index].kind]

    def report(self, stage: Stage, seconds_each: float, w1: float | None) -> None:
        """After a round of iterations."""
        position, settings = self._position, self._job.settings
        if settings.minutes:
            left = max(60 * settings.minutes - position.elapsed, 0)
        else:
            self._rounds += 1
            # The first rounds pay for warming up, and a GPU has more of that to do.
            settled = self._rounds - (6 if settings.large else 2)
            self._pace += (seconds_each / self._cost(position.stage) - self._pace) / min(max(settled, 1), 20)
            work = sum(
                (each.iterations or 0) * self._cost(i) for i, each in enumerate(self._stages) if i >= position.stage
            )
            left = self._pace * (work - position.iteration * self._cost(position.stage))
            if settled == 0 and settings.paper:
                self._observer.note(f"Going by its first minibatches, this run will take about {_spoken(left)}.")
        done = position.elapsed / (position.elapsed + left + 1e-9)
        self._observer.progress(Progress(str(self._job.device), stage.label, done, left, w1))
