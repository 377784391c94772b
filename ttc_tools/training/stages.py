"""What a run is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ttc_tools.training.learner import Learner


class Diverged(Exception):
    """The stack holds the critics that were good."""


@dataclass(kw_only=True)
class Stage:
    """One network, fitted to one loss. A run may be stopped and rebuilt between any two rounds of its iterations."""

    label: str  # for the user
    phase: str  # for the manifest
    share: float  # of the run's time, relative to the other stages'
    iterations: int | None  # in place of that share
    rate: float  # the optimiser's peak
    cost: float = 1.0  # of an iteration, roughly, beside a critic's
    before: Callable[[], None] | None = None  # called just before `begin`

    def begin(self) -> None:
        """Called once, and not again on resuming. What it works out belongs in the run's stack or `found`."""

    def learner(self) -> Learner:
        """Called before the first iteration, and again on resuming."""
        raise NotImplementedError

    def refresh(self, iteration: int) -> None:
        """Bring the loss's data up to date. They must follow from `iteration` and the run's state alone."""

    def observe(self, iterations: int, done: float) -> None:
        """Called after each round of so many `iterations`, with the share of the stage that was `done` before it."""

    def shortfall(self, losses: Tensor) -> str | None:
        """Why the network is not yet fit to be used, if it is not. `losses` are the latest."""
        return None

    def finish(self, losses: Tensor) -> None:
        """Raises Diverged if the result is no good."""

    def abandon(self) -> None:
        """Called if the stage diverged, to undo what it did to the stack."""

    def w1(self, loss: float) -> float | None:
        """What a loss says of W₁, if anything."""
        return None
