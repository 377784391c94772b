"""Taking a stack through the stages of a training run, with checkpoints."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from ttc_tools.training.checkpoint import Position, write_checkpoint
from ttc_tools.training.clock import Clock
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.events import Observer
from ttc_tools.training.learner import Learner
from ttc_tools.training.pools import Pool, Samples, pool_size, reseed
from ttc_tools.training.ranks import broadcast, rank
from ttc_tools.training.settings import Settings
from ttc_tools.training.stages import Diverged, Stage
from ttc_tools.transport.stack import Stack, new_critic

_MOST_EXTENSIONS = 3


def _part(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """Return the tensors whose names begin with `name` and a dot, under the rest of their names."""
    return {key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")}


def _rate_factor(iteration: int, done: float) -> float:
    """Return the share of the peak learning rate: a short warm-up, and a straight fall over the last two thirds."""
    return min((iteration + 1) / 20, 1, 1.5 * (1 - done))


class Run:
    """This is one training run.

    It can be rebuilt between any two rounds of iterations from a position and tensors.
    """

    def __init__(
        self, stack: Stack, settings: Settings, position: Position, saved: dict[str, Tensor], observer: Observer
    ) -> None:
        """Set up a run, new or from a checkpoint's `saved` tensors.

        `stack` is on the run's device, and has as many critics as `position` has step sizes.
        """
        self.stack, self.settings, self.position, self.observer = stack, settings, position, observer
        self.device, position.step_sizes = stack.device, stack.step_sizes  # one list: checkpoints see every change
        # Iterations between looks at the clock. A GPU must not be kept waiting for each.
        self.round = 20 if self.device.type == "cuda" and not settings.method.fresh_samples else 1
        reseed(self.device, settings.seed, "critic")
        self.critic = new_critic(stack.architecture)  # the one that is being fitted
        self.critic.initialise()
        self.critic.to(self.device)
        for name, load in (("stack", self.stack.load_from), ("critic", self.critic.load_state_dict)):
            if state := _part(saved, name):
                load(state)
        self.found = {name: value.to(self.device) for name, value in _part(saved, "found").items()}  # by stages
        self._saved_learner = _part(saved, "learner")

    def pool_size(
        self, share: float, iterations: int | None, crop: tuple[int, int], images: Corpus, most: int
    ) -> tuple[int, int]:
        """Return the samples in a chunk, and the number of chunks, for a stage of this share or length."""
        pixels = (iterations or 0) * self.settings.batch_size * math.prod(crop)
        seconds = share * 60 * (self.settings.minutes or 0)
        patch_pixels = images.patches[0, 0].numel()
        return pool_size(self.device, pixels, seconds, self.settings.method.pool_share, patch_pixels, most)

    def pool(self, draw: Callable[[], Samples], chunks: int, name: object, pushed: bool = False) -> Pool:
        """Return a pool of so many chunks from `draw`, seeded by `name`. If `pushed`, they go through the stack."""

        def numbered(serial: int) -> Samples:
            reseed(self.device, self.settings.seed, name, serial)
            return draw()

        return Pool(numbered, chunks, self.stack if pushed else None)

    def complete(self, stages: list[Stage], started: float, checkpoint: Path | None) -> None:
        """Run the stages that are left. `started` is when, by the monotonic clock, this process began to use time.

        Each is taken out of the list as it starts, so that its pool is freed when it ends.
        """
        position = self.position
        plan = [(stage.share, stage.iterations, stage.cost) for stage in stages]
        clock = Clock(self.settings, self.device, plan, position, self.observer, started)
        del stages[: position.stage]
        while stages:
            stage = stages.pop(0)
            if position.stage_start is None:
                clock.allot()
                if stage.before:
                    stage.before()
                stage.begin()
            try:
                stage.finish(self._fit(stage, clock, checkpoint))
            except Diverged:
                stage.abandon()
                raise
            position.phases += [] if stage.phase in position.phases else [stage.phase]
            position.stage, position.iteration, position.extensions, position.stage_start = (
                position.stage + 1,
                0,
                0,
                None,
            )

    def _fit(self, stage: Stage, clock: Clock, checkpoint: Path | None) -> Tensor:
        """Iterate until the stage's time is up, and again if it was too short. Returns the latest losses."""
        position, learner = self.position, stage.learner()
        for name in list(self._saved_learner):
            learner.state[name].copy_(self._saved_learner.pop(name))
        while True:
            stage.refresh(position.iteration)
            while (done := clock.share_done()) < 1:
                if checkpoint and rank() == 0 and clock.checkpoint_due():
                    self._save(checkpoint, learner)
                self._iterate(stage, learner, done, clock)
            losses = learner.recent(position.iteration)
            problem = stage.why_unready(losses)
            if not broadcast(problem is not None, self.device):
                return losses
            if stage.iterations or position.extensions == _MOST_EXTENSIONS:
                self.observer.note(f"The critic of {stage.label} needs longer to learn: {problem}.")
                return losses
            position.extensions, position.stage_start = position.extensions + 1, None
            clock.allot()

    def _iterate(self, stage: Stage, learner: Learner, done: float, clock: Clock) -> None:
        """Run one round of iterations, and report it. Raises Diverged if the loss is no longer finite."""
        position, began = self.position, time.monotonic()
        count = min(self.round, (stage.iterations or 10**12) - position.iteration)
        stage.refresh(position.iteration)
        reseed(self.device, self.settings.seed, rank(), position.stage, position.iteration)
        factor = _rate_factor(position.iteration + count // 2, done) if self.settings.method.falling_rate else 1
        learner.run(count, stage.rate * factor)
        position.iteration, position.minibatches = position.iteration + count, position.minibatches + count
        loss = learner.recent(position.iteration).mean().item()
        if not math.isfinite(loss):
            raise Diverged(stage.label)
        stage.observe(count, done)
        w1 = stage.w1(loss)
        clock.report(
            stage.label, (time.monotonic() - began) / count, position.w1[-1] if w1 is None and position.w1 else w1
        )

    def _save(self, path: Path, learner: Learner) -> None:
        parts = {"stack": self.stack.state_dict(), "critic": self.critic.state_dict()}
        parts |= {"learner": learner.state, "found": self.found}
        tensors = {f"{name}.{key}": value for name, part in parts.items() for key, value in part.items()}
        write_checkpoint(path, self.position, tensors)
