"""Refining a style: its critics are trained together, as one generator, while the photo is held in place."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import priming_noise, wide_blur
from ttc_tools.ops.pixels import with_channels
from ttc_tools.tasks.translate.discriminator import Discriminator
from ttc_tools.tasks.translate.distance import grey_ssim
from ttc_tools.tasks.translate.painting import apply_palette
from ttc_tools.training.learner import Learner
from ttc_tools.training.optimiser import Optimiser
from ttc_tools.training.pools import random_crops, random_flip, reseed
from ttc_tools.training.ranks import average, rank
from ttc_tools.training.refinement import Refinement

_CROP = 96  # The ResNet's third stage sees about this far.
_HEAD_RATE = 1e-3
_LIKENESS = 0.62  # This is the grey SSIM to the photo that results are held to.
_STIFFNESS = 0.3  # The logarithm of that constraint's weight moves by this, times the shortfall, in each iteration.
_MEMORY = 50  # The weights are averaged over about so many iterations, since in a GAN they circle round their best.
_FRESH = 64  # A chunk of the pool has photos for so many minibatches.
_GRID = 8  # This is the stride of the critics' last layer.


def _colour_penalty(change: Tensor) -> Tensor:
    """Return the loss for changes that fool a discriminator and no eye: casts, coloured fringes and a fixed grid."""
    change = with_channels(change, 3)
    broad = wide_blur(change, _GRID)
    on_grid = F.pixel_unshuffle(change - broad, _GRID).mean((0, 2, 3))
    casts = 10 * broad.square().mean() + 60 * broad.var(1).mean()
    return casts + 20 * change.var(1).mean() + 300 * on_grid.square().mean()


@dataclass(kw_only=True)
class Refine(Refinement):
    """Trains the whole stack against a discriminator, and keeps a running average of its weights."""

    resnet: Path  # the discriminator's frozen weights
    photos: Callable[[int], Tensor]  # So many source patches.
    paintings: Tensor
    priming: tuple[float, ...]

    def _crops(self, patches: Tensor, count: int) -> Tensor:
        side = min(_CROP, patches.shape[2])
        return random_flip(random_crops({"x": patches}, count, (side, side))["x"])

    def _new_learner(self) -> Learner:
        """Return a learner whose every iteration trains the discriminator's heads, and then the critics."""
        run, stack, batch = self.run, self.run.stack, max(self.run.settings.batch_size // 2, 1)
        reseed(run.device, run.settings.seed, "discriminator")
        discriminator = Discriminator(self.resnet, self._crops(self.paintings, 64))
        opponent = Optimiser(discriminator.heads, (0.0, 0.99), muon=False)
        opponent.rate.fill_(_HEAD_RATE)
        self._average = copy.deepcopy(stack.critics.state_dict())
        self._pool = run.pool(lambda: {"x": self.photos(_FRESH * batch)}, 4, ("refine", rank()))
        log_weight = torch.zeros((), device=run.device)

        def loss() -> Tensor:
            photos = self._crops(self._pool.samples["x"], batch)
            ground = apply_palette(stack, photos)
            results = stack.push(ground + priming_noise(ground, self.priming))
            made = discriminator.features(results)
            opponent.step(discriminator.hinge_loss(discriminator.features(self._crops(self.paintings, batch)), made))
            shortfall = _LIKENESS - grey_ssim(photos, results)
            # The weight is a Lagrange multiplier, so every style is as bold as the likeness allows.
            log_weight.add_(average(shortfall.detach().clone()), alpha=_STIFFNESS).clamp_(-3, 4)
            return discriminator.generator_loss(made) + log_weight.exp() * shortfall + _colour_penalty(results - ground)

        parts = {"heads": discriminator.heads.state_dict(), "opponent": opponent.state, "average": self._average}
        state = {f"{part}.{name}": value for part, values in parts.items() for name, value in values.items()}
        return Learner(loss, Optimiser(stack.critics, (0.5, 0.99)), state | {"log weight": log_weight})

    def refresh(self, iteration: int) -> None:
        """Renew a part of the pool of photos, as fast as they are used."""
        self._pool.advance(iteration // _FRESH)

    def observe(self, iterations: int, done: float) -> None:
        """Take the latest weights into the average."""
        share = min(iterations / min(self.run.position.iteration, _MEMORY), 1)
        torch._foreach_lerp_([*self._average.values()], [*self.run.stack.critics.state_dict().values()], share)

    def finish(self, losses: Tensor) -> None:
        """Give the stack the averaged weights."""
        self.run.stack.critics.load_state_dict(self._average)
