"""Choosing among the weights that a long run passes through, by validation on every kind of fault."""

import copy
import math
import statistics

import torch
from torch import Tensor

from ttc_tools.tasks.denoise.training.checks import typical_error
from ttc_tools.tasks.denoise.training.pairs import Pairs
from ttc_tools.training.ranks import average
from ttc_tools.training.run import Run
from ttc_tools.transport.stack import Stack

CANDIDATES = 4  # They are spread evenly over the last part of the run, and the last is at its end.
_FIRST = 0.82  # Before this share of the run the rate is still high, and only chance would make a candidate the best.
_MEMORY = 300  # The weights are averaged over about so many iterations, which takes out the noise of minibatches.
# A decibel in the worst kind counts for this many in the mean. One kind's score wanders by 0.1 dB between candidates,
# so with much more weight, chance would choose.
_WORST_WEIGHT = 0.5


def _decibels(stack: Stack | None, pairs: Pairs) -> float:
    """Return the mean PSNR over all ranks, but for a constant."""
    return -10 * average(typical_error(stack, pairs).log10()).item()


def has_gained(run: Run) -> bool:
    """Return whether a `Selection` chose the run's weights, and found them better than those it started from."""
    return bool(run.found.get("best score", 0) > 0)


class Selection:
    """Keeps a running average of the stack's weights, and the best that this average has been.

    Candidates are scored by their gain over `start`, or over doing nothing: the mean over the kinds, and the kind that
    gains least, so that learning one kind does not excuse forgetting another. The state is kept in `run.found`.
    """

    def __init__(self, run: Run, start: Stack | None, pairs: dict[str, Pairs]) -> None:
        self._run, self._pairs = run, pairs
        self._before = {kind: _decibels(start, pairs) for kind, pairs in self._pairs.items()}
        for name, weights in run.stack.state_dict().items():
            for part in ("average", "best"):
                run.found.setdefault(f"{part}.{name}", weights.clone())
        run.found.setdefault("candidates", torch.tensor(0))
        run.found.setdefault("best score", torch.tensor(-torch.inf))

    def _weights(self, part: str) -> dict[str, Tensor]:
        return {name: self._run.found[f"{part}.{name}"] for name in self._run.stack.state_dict()}

    def update(self, iterations: int, done: float) -> None:
        """Take in the latest `iterations`, and score the average when enough of the run is `done`."""
        run = self._run
        share = min(iterations / min(run.position.iteration / 10, _MEMORY), 1)
        torch._foreach_lerp_([*self._weights("average").values()], [*run.stack.state_dict().values()], share)
        due = min(math.floor((done - _FIRST) / (1 - _FIRST) * (CANDIDATES - 1)) + 1, CANDIDATES - 1)
        if run.found["candidates"] < due:
            run.found["candidates"].fill_(due)
            self._score(done)

    def finish(self) -> None:
        """Score the last candidate, and give the run's stack the best weights."""
        self._score(1)
        self._run.stack.load_state_dict(self._weights("best"))

    def _score(self, done: float) -> None:
        """Validate the averaged weights, keep them if they are the best so far, and tell the user."""
        run, candidate = self._run, copy.deepcopy(self._run.stack).requires_grad_(False)
        candidate.load_state_dict(self._weights("average"))
        gains = {kind: _decibels(candidate, pairs) - self._before[kind] for kind, pairs in self._pairs.items()}
        score = (mean := statistics.fmean(gains.values())) + _WORST_WEIGHT * min(gains.values())
        if is_best := score > run.found["best score"].item():
            run.found["best score"].fill_(score)
            torch._foreach_copy_([*self._weights("best").values()], [*candidate.state_dict().values()])
        each = ", ".join(f"{kind} {gain:+.2f}" for kind, gain in sorted(gains.items(), key=lambda item: item[1]))
        run.observer.note(f"Validation at {done:.0%}: {mean:+.2f} dB{', the best so far' * is_best} ({each}).")
