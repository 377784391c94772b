"""The pairs that a denoiser is trained on: degraded targets, a source's noise on clean pictures, or real pairs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import binomial_blur, resize
from ttc_tools.tasks.denoise.adaptation.noise_fit import NoiseModel, fit_noise_model
from ttc_tools.tasks.denoise.adaptation.noise_synthesis import add_fitted_noise
from ttc_tools.tasks.denoise.adaptation.real_pairs import own_share
from ttc_tools.tasks.denoise.training.degradations import Degradation
from ttc_tools.tasks.denoise.training.simulation.draws import to_grey, uniform_scalar
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.pools import random_crops, random_flip, random_patches
from ttc_tools.transport.stack import Stack

_REAL = 0.6  # of the pairs, where there are real ones
_TARGET, _REFERENCE = 0.55, 0.1  # of the clean pictures. The rest are the source's own, denoised.
_JOINED, _NEAR, _ONE_SCENE = 3, 8, 0.5  # patches in a picture; how far apart those of one scene are; their share
_TEXTURED, _TEXTURE_SHARE = 0.12, 0.25  # That share of the patches makes this share of the pictures.
_REDUCTION = (1.2, 1.9)  # hides the noise that is left in the source's own, and the softness of denoising


class Pairs(NamedTuple):
    """Holds degraded NCHW images `x`, and the targets `y` for them, which may have some noise of their own."""

    x: Tensor
    y: Tensor
    own_share: float = 1.0  # of the variance of x − y, what is x's noise


def split_views(views: Tensor) -> Pairs:
    """Return the pairs in patches of six channels, of which the first three are x."""
    x, y = views.chunk(2, 1)
    return Pairs(x, y, own_share(x, y))


def _rotate_randomly(clean: Tensor) -> Tensor:
    """Shuffle the patches, and turn them by random right angles. Restoring has no up or down."""
    clean = torch.cat([part.rot90(turns, (2, 3)) for turns, part in enumerate(clean.tensor_split(4))])
    return clean[torch.randperm(len(clean), device=clean.device)]


@dataclass
class SyntheticPairs:
    """Makes pairs by degrading the clean images of the target."""

    degradation: Degradation
    target: Corpus
    turns: bool

    def draw(self, noise: NoiseModel, count: int, held_out: bool = False) -> Pairs:
        """Draw `count` pairs, from held-out images or not. The noise model is not used."""
        clean = random_patches(self.target.side(held_out), count)
        return Pairs(*self.degradation(_rotate_randomly(clean) if self.turns else clean))

    @cached_property
    def _textured(self) -> Tensor:
        """These are the rows of the patches whose plainest part has most detail, which are easily taken for noise."""
        greys = (to_grey(some) for some in self.target.patches.split(256))
        detail = torch.cat([F.avg_pool2d((x - binomial_blur(x)).abs(), x.shape[2] // 4).amin((1, 2, 3)) for x in greys])
        return detail.topk(math.ceil(len(detail) * _TEXTURED)).indices.cpu()

    def draw_pictures(self, count: int, held_out: bool = False) -> Pairs:
        """Draw about `count` patches, and lay them side by side in threes before they are spoiled.

        The three then have one noise but different content, as the parts of a whole photo do.
        """
        patches, shape = self.target.side(held_out), (math.ceil(count / _JOINED), _JOINED)
        rows = torch.randint(len(patches), shape)
        if not held_out:
            textured = self._textured[torch.randint(len(self._textured), shape)]
            rows = torch.where(torch.rand(shape[0], 1) < _TEXTURE_SHARE, textured, rows)
        # An image's patches are stored together, so these mostly show one scene.
        near = (rows[:, :1] + torch.randint(-_NEAR, _NEAR + 1, shape)) % len(patches)
        rows = torch.where(torch.rand(shape[0], 1) < _ONE_SCENE, near, rows)
        clean = _rotate_randomly(random_flip(patches[rows.to(patches.device)].flatten(1, 2)))
        return Pairs(*self.degradation(torch.cat(clean.chunk(_JOINED, 1), 3)))


@dataclass
class SourcePairs:
    """Makes pairs with the source's own noise: real pairs where there are any, and else that noise on clean images."""

    source: Corpus
    target: Corpus | None
    reference: Corpus
    real: Corpus | None  # six channels: x's, and then y's

    def fit_noise(self, stack: Stack, pixels: float, again: bool) -> NoiseModel:
        """Fit a model to the noise in about so many `pixels` of the source. When it is done `again`, it uses others."""
        patches = self.source.patches
        stride = math.ceil(len(patches) / max(pixels / patches[0, 0].numel(), 4))
        return fit_noise_model(patches[again % stride :: stride], stack)

    def _denoised_source(self, noise: NoiseModel, count: int) -> Tensor:
        """Draw patches of the source's own scenes, denoised and reduced until they can pass for clean."""
        side = self.reference.patches.shape[2]
        span = round(side * uniform_scalar(*_REDUCTION))
        return resize(
            random_crops({"x": random_patches(noise["content"], count)}, count, (span, span))["x"], side, side
        )

    def _clean(self, noise: NoiseModel, count: int, held_out: bool) -> Tensor:
        """Draw clean patches from the target, the source's own denoised scenes, and the reference pictures."""
        parts = [random_patches(self.target.side(held_out), math.ceil(count * _TARGET))] if self.target else []
        if len(noise["content"]) and (own := count - sum(map(len, parts)) - int(count * _REFERENCE)):
            parts.append(self._denoised_source(noise, own))
        if rest := count - sum(map(len, parts)):
            parts.append(random_patches(self.reference.side(held_out), rest))
        return _rotate_randomly(torch.cat(parts))

    def draw(self, noise: NoiseModel, count: int, held_out: bool = False) -> Pairs:
        """Draw `count` pairs, from held-out images or not."""
        if self.real and not held_out and uniform_scalar(0, 1) < _REAL:
            side = self.reference.patches.shape[2]
            views = random_crops({"x": self.real.patches}, count, (side, side))["x"]
            return split_views(
                views.flip((2, 3)) if uniform_scalar(0, 1) < 0.5 else views
            )  # any other turn would change the noise
        return Pairs(*add_fitted_noise(self._clean(noise, count, held_out), noise, self.source))
