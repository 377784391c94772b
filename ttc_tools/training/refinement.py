"""What the stages share that train all of a stack's critics together."""

import copy
from dataclasses import dataclass

from ttc_tools.training.learner import Learner
from ttc_tools.training.run import Run
from ttc_tools.training.stages import Stage


@dataclass(kw_only=True)
class Refinement(Stage):
    """Trains the whole stack in place, and so keeps a copy of the weights to go back to if that diverges."""

    run: Run

    def begin(self) -> None:
        """Give all steps one size."""
        self.run.stack.equalise_steps()

    def learner(self) -> Learner:
        """Copy the weights as they are now, and return the task's learner."""
        self._before = copy.deepcopy(self.run.stack.state_dict())
        return self._new_learner()

    def _new_learner(self) -> Learner:
        raise NotImplementedError

    def abandon(self) -> None:
        """Put back the weights that were copied."""
        self.run.stack.load_state_dict(self._before)
