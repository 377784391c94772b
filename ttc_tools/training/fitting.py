"""The paper's steps as stages of a run: where their samples come from, and what is checked and shown after each."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ttc_tools.training import ttc
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.learner import Learner
from ttc_tools.training.optimiser import Optimiser
from ttc_tools.training.pools import (
    TRAINING_COST,
    Pool,
    Samples,
    random_crops,
    random_flip,
    random_patches,
    renewed_by,
    reseed,
)
from ttc_tools.training.ranks import broadcast, rank
from ttc_tools.training.run import Run
from ttc_tools.training.stages import Diverged, Stage
from ttc_tools.transport.critic import Critic
from ttc_tools.transport.stack import Stack

_LEAST_SLOPE = 0.6  # a critic that has learned presses against the penalty's limit of 1


@dataclass
class Distributions:
    """Says how to sample the source distribution μ₀ and the target ν."""

    draw: Callable[[int, bool], Samples]  # so many source samples, from held-out images or not
    target: Corpus  # unless the samples bring their own "y"
    crop: tuple[int, int]
    mirrors: bool = True  # a target's mirror image is as good as itself
    previews: bool = True
    earlier: Stack | None = None  # one that was trained on other images, and whose critics may be a better start


class _Shared:
    """Holds what lasts from one critic to the next: the pools, the optimiser, and on CUDA the graph."""

    def __init__(self, run: Run, sides: Distributions, share: float) -> None:
        self.run, self.sides, self._share = run, sides, share

    def _pool(self, held_out: bool) -> Pool:
        """Return a pool of source samples, for training or held out, whose size suits a step's share of the run."""
        run, settings = self.run, self.run.settings
        count, chunks = settings.batch_size, 1
        if not settings.method.fresh_samples:
            count, chunks = run.pool_size(
                self._share, settings.iterations, self.sides.crop, self.sides.target, most=256
            )
            if held_out:
                count, chunks = count if chunks > 4 else count // 2, max(chunks // 12, 1)
        name = "held out" if held_out else ("pool", rank())
        return run.pool(lambda: self.sides.draw(count, held_out), chunks, name, pushed=True)

    @cached_property
    def pool(self) -> Pool:
        return self._pool(held_out=False)

    @cached_property
    def held_out(self) -> Pool:
        return self._pool(held_out=True)

    def minibatch(self) -> tuple[Tensor, Tensor]:
        """Draw crops of pushed source samples and of the target."""
        size, sides = self.run.settings.batch_size, self.sides
        batch = random_crops(self.pool.samples, size, sides.crop)
        if "y" not in batch:
            y = random_crops({"x": sides.target.patches}, size, sides.crop)["x"]
            batch["y"] = random_flip(y) if sides.mirrors else y
        return batch["x"], batch["y"]

    @cached_property
    def learner(self) -> Learner:
        critic, settings = self.run.critic, self.run.settings
        optimiser = Optimiser(critic, settings.method.betas, muon=settings.method.muon)
        return Learner(lambda: -ttc.objective(critic, *self.minibatch(), settings.penalty_weight), optimiser)


@dataclass(kw_only=True)
class FitCritic(Stage):
    """Fits the critic of one step, and appends it to the stack."""

    run: Run
    shared: _Shared
    step: int

    def begin(self) -> None:
        """Start from the last critic, or from the starting bundle's if that is better."""
        ttc.warm_start(self.run.critic, self.run.stack)
        if self.run.settings.method.fresh_optimiser:
            self.shared.learner.optimiser.reset()
        if earlier := self.shared.sides.earlier:
            self._start_from(earlier.critic(self.step))

    @torch.no_grad()
    def _start_from(self, other: Critic) -> None:
        """Take the weights of another critic, if it tells source from target better than the warm start does."""
        run = self.run
        self.refresh(0)
        reseed(run.device, run.settings.seed, "start", self.step)
        x, y = (torch.cat(side) for side in zip(*(self.shared.minibatch() for _ in range(4)), strict=True))
        ours, theirs = (ttc.objective(each, x, y, run.settings.penalty_weight).item() for each in (run.critic, other))
        if not self.step or broadcast(theirs > ours, run.device):
            run.critic.load_state_dict(other.state_dict())

    def learner(self) -> Learner:
        """Return the learner that all steps share."""
        return self.shared.learner

    def refresh(self, iteration: int) -> None:
        """Renew the pool of source samples: for each step, or in the paper's preset for each minibatch."""
        pool, fresh = self.shared.pool, self.run.settings.method.fresh_samples
        pool.advance(self.step * 10**9 + iteration if fresh else renewed_by(self.step, pool.chunks))

    def w1(self, loss: float) -> float:
        """Return the objective, which is the negated loss."""
        return -loss

    @torch.no_grad()
    def why_unready(self, losses: Tensor) -> str | None:
        """Say so if the first critic is not yet steep. It starts from nothing, and until then W₁ reads far too low."""
        if self.step or not len(losses) > 1 or not (-losses[len(losses) // 2 :] > 0).float().mean() > 0.75:
            return None  # started warm; or the sides are alike, and there is nothing to learn
        reseed(self.run.device, self.run.settings.seed, "slope")
        slope = ttc.gradient_norms(self.run.critic, *self.shared.minibatch()).mean().item()
        return f"its slope is {slope:.2f}, not 1, so its step is too short" if slope < _LEAST_SLOPE else None

    @torch.no_grad()
    def finish(self, losses: Tensor) -> None:
        """Append the critic with its step size, record W₁ on held-out images, and show a preview."""
        run, sides, held_out = self.run, self.shared.sides, self.shared.held_out
        critic, w1 = copy.deepcopy(run.critic), ttc.estimate_w1(-losses)
        for parameter in critic.parameters():
            parameter.copy_(parameter.half())  # as the bundle will hold it
        held_out.advance(0)
        reseed(run.device, run.settings.seed, "held out")
        x = held_out.samples["x"]
        y = held_out.samples["y"] if "y" in held_out.samples else random_patches(sides.target.held_out, 4 * len(x))
        gap = ttc.mean_gap(critic, x, y).item()
        if not (math.isfinite(gap) and losses[len(losses) // 2 :].median() < 100 and w1 < 100):
            raise Diverged(self.label)
        ttc.trust(run.stack, critic, w1, run.settings.step_fraction)
        run.position.w1.append(w1)
        run.position.held_out_w1.append(gap)
        if sides.previews and rank() == 0:
            held_out.advance(0)
            start = held_out.draw(0)["x"]
            rows = torch.stack([images[: min(len(start), 8)] for images in (start, x, y)])
            run.observer.preview(((rows + 1) / 2).movedim(2, -1).cpu().numpy())


def critic_stages(run: Run, sides: Distributions, share: float = 1.0) -> list[Stage]:
    """Return a stage for each step, with `share` of the run's time between them."""
    settings, method = run.settings, run.settings.method
    each = share / (method.first_share + settings.steps - 1)
    shared = _Shared(run, sides, each)
    return [
        FitCritic(
            label=f"step {step + 1}/{settings.steps}",
            phase="transport",
            share=each if step else each * method.first_share,
            iterations=settings.iterations,
            rate=settings.learning_rate,
            cost=1 + step / TRAINING_COST * method.fresh_samples,
            run=run,
            shared=shared,
            step=step,
        )
        for step in range(settings.steps)
    ]
