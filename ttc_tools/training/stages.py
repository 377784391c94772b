"""A stage of a training run, and the hooks by which the run drives it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ttc_tools.training.learner import Learner


class Diverged(Exception):
    """Says that a stage's loss or weights blew up. The stack still holds the critics that were good."""


@dataclass(kw_only=True)
class Stage:
    """Fits one network to one loss. A run may be stopped and rebuilt between any two rounds of its iterations."""

    label: str  # for the user
    phase: str  # for the manifest
    share: float  # of the run's time, relative to the other stages'
    iterations: int | None  # in place of that share
    rate: float  # the optimiser's peak
    cost: float = 1.0  # of an iteration, roughly, beside a critic's
    before: Callable[[], None] | None = None  # called just before `begin`

    def begin(self) -> None:
        """Prepare the stage.

        This is not called again on resuming, so what it finds belongs in the run's stack or `found`.
        """

    def learner(self) -> Learner:
        """Return what minimises the stage's loss. This is called before the first iteration, and again on resuming."""
        raise NotImplementedError

    def refresh(self, iteration: int) -> None:
        """Bring the loss's data up to date. They must follow from `iteration` and the run's state alone."""

    def observe(self, iterations: int, done: float) -> None:
        """Take note of a round of so many `iterations`, before which that share of the stage was `done`."""

    def why_unready(self, losses: Tensor) -> str | None:
        """Return why the network needs more time, given its latest losses, or None if it is fit to be used."""
        return None

    def finish(self, losses: Tensor) -> None:
        """Put the stage's result into the run, given its latest losses. Raises Diverged if the result is no good."""

    def abandon(self) -> None:
        """Undo what the stage did to the stack. This is called if it diverged."""

    def w1(self, loss: float) -> float | None:
        """Return the estimate of W₁ that a loss implies, or None if it implies none."""
        return None
