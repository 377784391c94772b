"""Refinement, which follows the paper's steps: the critics and any noise estimator are trained together on pairs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.pixels import with_channels
from ttc_tools.tasks.denoise.estimator import MULTIPLE, make_conditions
from ttc_tools.tasks.denoise.levels import measure_levels, repeat_rows
from ttc_tools.tasks.denoise.profile import weigh_patches
from ttc_tools.tasks.denoise.training.degradations import LEVEL
from ttc_tools.tasks.denoise.training.pairs import Pairs
from ttc_tools.tasks.denoise.training.selection import Selection
from ttc_tools.tasks.denoise.training.simulation.draws import blur, sometimes
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.learner import Learner
from ttc_tools.training.optimiser import Optimiser
from ttc_tools.training.pools import Samples, random_crops
from ttc_tools.training.ranks import rank
from ttc_tools.training.refinement import Refinement
from ttc_tools.transport.critic import Conditions
from ttc_tools.transport.stack import Stack

_EARLY_STEPS_WEIGHT = 0.03
_BORDER = 2  # pixels of a crop that see too little to be worth scoring
_LOG_RANGE = (-4.5, 6.5)  # of σ, in an image's unit
_VISIBLE = 1.5  # A change of so many 8-bit levels can just be seen.
_KNOWN_SIGMA = 0.15  # of the pairs with white noise are given its deviation, as --sigma does
_MOST_USES = 2  # A patch is in about so many minibatches.
_TEACHING = 1500  # iterations over which the true map gives way to whatever serves the critics


def _is_white(noise: Tensor) -> Tensor:
    """Return whether each image's noise is even, and uncorrelated between pixels."""
    power = noise.square().mean((1, 2, 3), keepdim=True)
    lags = (noise[..., 1:] * noise[..., :-1], noise[:, :, 1:] * noise[:, :, :-1])
    correlation = torch.maximum(*(lag.mean((1, 2, 3), keepdim=True).abs() for lag in lags)) / power
    unevenness = F.avg_pool2d(noise.square().mean(1, keepdim=True), 16).std((2, 3), keepdim=True, correction=0) / power
    return (correlation < 0.05) & (unevenness < 0.2)


def _split_patches(pictures: Tensor) -> Tensor:
    """Cut pictures that are some squares wide into those squares, one picture after another."""
    return pictures.unflatten(3, (-1, pictures.shape[2])).movedim(3, 1).flatten(0, 1)


def _for_estimator(pairs: Pairs, deep: bool) -> Samples:
    """Return pairs in the estimator's unit, the true map, and weights that make faint and heavy noise count alike.

    Each entry is (pictures, patches, ...). A picture's patches share their levels, as they do when it is denoised.
    """
    x, y, count = pairs.x, pairs.y, pairs.x.shape[3] // pairs.x.shape[2]
    if deep:  # the floors below are an 8-bit file's, and this noise may lie far under them
        gain = (8 * LEVEL / ((x - y).std((1, 2, 3)).median() + 1e-9)).clamp(1, 1e4)
        x, y = x * gain, y * gain
    flat = x.std((2, 3), keepdim=True).amax(1, keepdim=True) < 0.15 * LEVEL  # which would have no unit
    x, y = (with_channels(each, 3) for each in (x + flat * (LEVEL / 4) * torch.randn_like(x), y))
    levels, detail = measure_levels(_split_patches(x), count)
    x, y, level = levels.normalise(x), levels.normalise(y), LEVEL / levels.unit
    power = F.avg_pool2d((x - y).square().mean(1, keepdim=True), 2) * pairs.own_share
    whole = power.mean((2, 3), keepdim=True)
    floor = torch.where(whole > 0, 0.8 * level, _VISIBLE * level) ** 2

    def logarithm(variance: Tensor) -> Tensor:
        return ((variance + (0.15 * level) ** 2).log() / 2).clamp(*_LOG_RANGE)

    maps = {
        "x": x,
        "y": y,
        "weight": ((blur(power, 5).clamp(min=0) + 0.05 * whole + floor) * (whole + floor)).rsqrt(),
        "log sigma": logarithm(blur(power, 2).clamp(min=0)),
    }
    samples = {name: _split_patches(values) for name, values in maps.items()}
    samples["brightness"] = levels.repeat(count).brightness(samples["x"])
    samples["log whole"] = repeat_rows(logarithm(whole), count)
    samples["noisy"] = repeat_rows(whole > 0, count)
    samples["known sigma"] = repeat_rows((_is_white(x - y) & sometimes(x, _KNOWN_SIGMA)).to(x.dtype), count)
    return {name: values.unflatten(0, (-1, count)) for name, values in samples.items()} | {"detail": detail}


def _errors(
    stack: Stack, x: Tensor, y: Tensor, conditions: Conditions | None, weight: Tensor | float, floor: float
) -> Tensor:
    """Return each result's distance from y. Earlier steps are held near the straight way there, so each is usable."""
    inner, terms = (..., slice(_BORDER, -_BORDER), slice(_BORDER, -_BORDER)), []
    for step, moved in enumerate(stack.path(x, conditions), 1):
        left = (1 - step / len(stack)) ** 1.5
        errors = (((moved - y.lerp(x, left)).square() * weight)[inner].mean((1, 2, 3)) + floor).sqrt()
        terms.append(errors * (_EARLY_STEPS_WEIGHT / len(stack) if left else 1))
    return torch.stack(terms).sum(0)


def _harm(change: Tensor) -> Tensor:
    """Return the loss for changing a clean picture by so many times the least change that can be seen.

    Noise cannot always be told from texture. In doubt, what is faint should go and what is strong should stay.
    """
    return 0.25 * change + 3 * (change - 1).relu()


def _joint_error(stack: Stack, pictures: Samples, crop: int, teaching: Tensor) -> Tensor:
    """Return the loss of the estimator and the critics together, used as they are on a whole picture.

    The estimator sees whole patches. The critics, which cost far more, see the same crop of each.
    """
    estimator, batch = stack.helper("estimator"), {name: each.flatten(0, 1) for name, each in pictures.items()}
    features, weights = estimator.encode(batch["x"], batch["brightness"]), None
    if estimator.learned_pooling and pictures["detail"].shape[1] > 1:
        with torch.no_grad():
            weights = weigh_patches(batch["x"], estimator.decode(features, batch["brightness"])[0], pictures["detail"])
        weights = weights * torch.rand_like(weights)  # Any kind of content may make up any share of a whole photo.
    log_sigma, summary = estimator.decode(features, batch["brightness"], weights=weights)
    values = estimator.conditions(summary)
    known_sigma, side = batch["known sigma"], batch["x"].shape[2]
    conditions = make_conditions(
        log_sigma.lerp(batch["log whole"].expand_as(log_sigma), known_sigma),
        values * (1 - known_sigma[:, :, 0, 0]),
        stack.architecture,
    )
    top, left = MULTIPLE * torch.randint((side - crop) // MULTIPLE + 1, (2,), device=known_sigma.device)

    def cut(images: Tensor, scale: int) -> Tensor:
        span = torch.arange(crop // scale, device=known_sigma.device)
        return images.index_select(2, span + top // scale).index_select(3, span + left // scale)

    # Beside a slope or an organ's edge, the noise lies below the bits that TF32 keeps.
    maps = {scale: cut(noise, scale) for scale, noise in conditions.noise.items()}
    conditions = Conditions(conditions.values, maps, faint=True)
    x, y, weight = cut(batch["x"], 1), cut(batch["y"], 1), F.interpolate(cut(batch["weight"], 2), scale_factor=2)
    mean = x.mean((2, 3), keepdim=True)  # It changes nothing, but would swamp the filters' gradients in TF32.
    mapping = F.smooth_l1_loss(log_sigma, batch["log sigma"], beta=0.3)
    errors = _errors(stack, x - mean, y - mean, conditions, weight, 2e-3)
    return torch.where(batch["noisy"].flatten(), errors, _harm(errors)).mean() + teaching * mapping


@dataclass(kw_only=True)
class Refine(Refinement):
    """Trains the whole stack to map the degraded side of each pair to the clean one."""

    pairs: Callable[[int], Pairs]  # So many patches, some of which may lie side by side as one picture.
    images: Corpus  # of the size of the pairs
    deep: bool = False
    teaches: bool = True  # the estimator is new
    select: Callable[[], Selection] | None = None  # Without it, the last weights are kept.

    def _new_learner(self) -> Learner:
        """Set up the pool of pairs, and return the learner of the error on them."""
        run, settings, stack = self.run, self.run.settings, self.run.stack
        crop, estimates = (settings.crop_size, settings.crop_size), stack.helper("estimator") is not None
        count, chunks = run.pool_size(self.share, self.iterations, crop, self.images, most=8)
        count = max(count, run.round * settings.batch_size)  # A GPU draws many pairs almost as fast as few.

        def draw() -> Samples:
            pairs = self.pairs(count)
            return _for_estimator(pairs, self.deep) if estimates else {"x": pairs.x, "y": pairs.y}

        def loss() -> Tensor:
            if not estimates:
                batch = random_crops(self._pool.samples, settings.batch_size, crop)
                return _errors(stack, batch["x"], batch["y"], None, 1, 1e-4).mean()
            pictures, patches = self._pool.samples["detail"].shape
            rows = torch.randint(pictures, (math.ceil(settings.batch_size / patches),), device=run.device)
            batch = {name: values[rows] for name, values in self._pool.samples.items()}
            return _joint_error(stack, batch, settings.crop_size, self._teaching)

        self._teaching = torch.zeros((), device=run.device)
        self._selection = self.select() if self.select else None
        self._pool = run.pool(draw, chunks, (run.position.stage, rank()))
        # The critics see a noisy pixel about once. The estimator sees whole patches, so a long run draws more often.
        uses = min((settings.patch_size / settings.crop_size) ** 2, _MOST_USES if self.select else math.inf)
        self._period = max(round(uses * count / settings.batch_size), 1)
        return Learner(loss, Optimiser(stack, (0.9, 0.99), settings.method.muon, clip=0.5 if estimates else 0.1))

    def refresh(self, iteration: int) -> None:
        """Renew the pool of pairs, and lower the weight of the true noise map in the loss."""
        self._pool.advance(iteration // self._period)
        self._teaching.fill_(max(0.5 * (1 - iteration / _TEACHING) * self.teaches, 0.06))

    def observe(self, iterations: int, done: float) -> None:
        """Let the selection of weights follow the run."""
        if self._selection:
            self._selection.update(iterations, done)

    def finish(self, losses: Tensor) -> None:
        """Keep the selected weights, if there is a selection."""
        if self._selection:
            self._selection.finish()
