"""The stages around the paper's: fitting the noise estimator, and refining the critics together on pairs."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.engine.fitting import Sides
from ttc_tools.engine.learner import Learner
from ttc_tools.engine.optimiser import Optimiser
from ttc_tools.engine.pools import Samples, crops
from ttc_tools.engine.ranks import rank
from ttc_tools.engine.run import Run
from ttc_tools.engine.stages import Stage
from ttc_tools.tasks.denoise.estimator import WORKING_NOISE, BlockEstimator, random_blocks
from ttc_tools.transport.stack import Stack

_REFINED_STEP = 0.05
_EARLY_STEP_WEIGHT = 0.03
_BORDER = 2  # pixels of a crop that see too little to be worth scoring


def as_estimated(estimator: BlockEstimator, x: Tensor, y: Tensor, jitter: bool = True) -> Samples:
    """Pairs as the critics will meet them: scaled by the estimate, mistakes and all."""
    estimate = estimator(estimator.features(random_blocks(x)))
    # A whole image varies more than a patch, so its estimate is further off wherever the noise is uneven.
    log_sigma = estimate[:, 0] + jitter * torch.randn_like(estimate[:, 0]) * (estimate[:, 1] / 3).clamp(0, 0.3)
    gain = (WORKING_NOISE / log_sigma.exp().clamp(min=2e-3))[:, None, None, None]
    centre = x.mean((2, 3), keepdim=True)
    return {"x": (x - centre) * gain, "y": (y - centre) * gain, "conditions": estimate[:, 1:], "gain": gain.flatten()}


@torch.no_grad()
def denoised(stack: Stack, patches: Tensor) -> Tensor:
    """Patches through the stack so far, each with its own estimate."""
    results, estimator = [], stack.helper("estimator")
    for x in patches.split(8):
        if estimator is None:
            results.append(stack.push(x))
        else:
            scaled = as_estimated(estimator, x, x, jitter=False)
            change = stack.push(scaled["x"], scaled["conditions"]) - scaled["x"]
            results.append(x + change / scaled["gain"][:, None, None, None])
    return torch.cat(results)


@dataclass(kw_only=True)
class FitEstimator(Stage):
    run: Run
    sides: Sides
    pairs: Callable[[int], tuple[Tensor, Tensor]]
    harvest: Callable[[], None]

    def begin(self) -> None:
        self.harvest()

    def learner(self) -> Learner:
        run, estimator = self.run, self.run.stack.helper("estimator")
        count, chunks = run.pool_size(self.share, self.iterations, self.sides.crop, self.sides.target, most=128)

        def draw() -> Samples:
            x, y = self.pairs(count)
            return {"features": estimator.features(random_blocks(x)), "truth": estimator.describe(x - y)}

        def loss() -> Tensor:
            rows = torch.randint(count * chunks, (4 * run.settings.batch_size,), device=run.device)
            features, truth = (self._pool.samples[name][rows] for name in ("features", "truth"))
            errors = F.smooth_l1_loss(estimator(features), truth, reduction="none", beta=0.03)
            return errors[:, 0].mean() + errors[:, 1:].mean()

        self._pool = run.pool(draw, chunks, (run.position.stage, rank()))
        return Learner(loss, Optimiser(estimator, (0.9, 0.99), clip=1.0))

    def refresh(self, iteration: int) -> None:
        self._pool.advance(iteration // max(self.run.round, 2))


def refinement_error(stack: Stack, x: Tensor, y: Tensor, conditions: Tensor | None) -> Tensor:
    """The result's distance from y. Earlier steps are held near the straight way there, so that each is usable."""
    inner = (..., slice(_BORDER, -_BORDER), slice(_BORDER, -_BORDER))
    terms = []
    for step, moved in enumerate(stack.path(x, conditions), 1):
        left = (1 - step / len(stack)) ** 1.5
        error = ((moved - y.lerp(x, left))[inner].square().mean((1, 2, 3)) + 1e-4).sqrt().mean()
        terms.append(error * (_EARLY_STEP_WEIGHT if left else 1))
    return torch.stack(terms).sum()


@dataclass(kw_only=True)
class Refine(Stage):
    run: Run
    sides: Sides

    @torch.no_grad()
    def begin(self) -> None:
        """The same map with equal step sizes, or a critic with a short step would hardly learn."""
        stack = self.run.stack
        for index, size in enumerate(stack.step_sizes):
            for name, parameter in stack.critic(index).named_parameters():
                if name.startswith("readout"):
                    parameter.mul_(size / _REFINED_STEP)
            stack.step_sizes[index] = _REFINED_STEP

    def learner(self) -> Learner:
        run, settings, sides = self.run, self.run.settings, self.sides
        count, chunks = run.pool_size(self.share, self.iterations, sides.crop, sides.target, most=32)

        def loss() -> Tensor:
            batch = crops(self._pool.samples, settings.batch_size, sides.crop)
            return refinement_error(run.stack, batch["x"], batch["y"], batch.get("conditions"))

        self._before = copy.deepcopy(run.stack.state_dict())
        self._pool = run.pool(lambda: sides.draw(count, False), chunks, (run.position.stage, rank()))
        # Renewed often enough that a noisy pixel is seen once or twice.
        self._period = max(round(1.5 * count * settings.patch_size**2 / settings.batch_size / settings.crop_size**2), 1)
        return Learner(loss, Optimiser(run.stack.critics, (0.9, 0.99), clip=0.1))

    def refresh(self, iteration: int) -> None:
        self._pool.advance(iteration // self._period)

    def abandon(self) -> None:
        self.run.stack.load_state_dict(self._before)
