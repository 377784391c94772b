"""The pairs that a denoiser is trained on: degraded targets, a source's noise on clean pictures, or real pairs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import resize, softened
from ttc_tools.tasks.denoise.adaptation.noise_fit import Harvest, harvest_noise
from ttc_tools.tasks.denoise.adaptation.noise_synthesis import laid_on
from ttc_tools.tasks.denoise.adaptation.real_pairs import own_share
from ttc_tools.tasks.denoise.training.degradations import Degradation
from ttc_tools.tasks.denoise.training.simulation.draws import grey, pick
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.pools import choose, crops, half_mirrored
from ttc_tools.transport.stack import Stack

_REAL = 0.6  # of the pairs, where there are real ones
_TARGET, _REFERENCE = 0.55, 0.1  # of the clean pictures. The rest are the source's own, denoised.
_JOINED, _NEAR, _ONE_SCENE = 3, 8, 0.5  # patches in a picture; how far apart those of one scene are; their share
_TEXTURED, _TEXTURE_SHARE = 0.12, 0.25  # That share of the patches makes this share of the pictures.
_REDUCTION = (1.2, 1.9)  # hides the noise that is left in the source's own, and the softness of denoising


class Pairs(NamedTuple):
    x: Tensor
    y: Tensor
    own_share: float = 1.0  # of the variance of x − y, what is x's noise


def real_pairs(views: Tensor) -> Pairs:
    x, y = views.chunk(2, 1)
    return Pairs(x, y, own_share(x, y))


def _turned(clean: Tensor) -> Tensor:
    """Restoring has no up or down."""
    clean = torch.cat([part.rot90(turns, (2, 3)) for turns, part in enumerate(clean.tensor_split(4))])
    return clean[torch.randperm(len(clean), device=clean.device)]


@dataclass
class Degraded:
    degradation: Degradation
    target: Corpus
    turns: bool

    def draw(self, harvest: Harvest, count: int, held_out: bool = False) -> Pairs:
        clean = choose(self.target.side(held_out), count)
        return Pairs(*self.degradation(_turned(clean) if self.turns else clean))

    @cached_property
    def _textured(self) -> Tensor:
        """The rows of the patches whose plainest part has most detail. Only these are easily taken for noise."""
        greys = (grey(some) for some in self.target.patches.split(256))
        detail = torch.cat([F.avg_pool2d((x - softened(x)).abs(), x.shape[2] // 4).amin((1, 2, 3)) for x in greys])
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
        clean = _turned(half_mirrored(patches[rows.to(patches.device)].flatten(1, 2)))
        return Pairs(*self.degradation(torch.cat(clean.chunk(_JOINED, 1), 3)))


@dataclass
class Learned:
    source: Corpus
    target: Corpus | None
    reference: Corpus
    real: Corpus | None  # six channels: x's, and then y's

    def harvest(self, stack: Stack, pixels: float, again: bool) -> Harvest:
        """From about so many pixels of the source, and from others when it is done `again`."""
        patches = self.source.patches
        stride = math.ceil(len(patches) / max(pixels / patches[0, 0].numel(), 4))
        return harvest_noise(patches[again % stride :: stride], stack)

    def _own(self, harvest: Harvest, count: int) -> Tensor:
        side = self.reference.patches.shape[2]
        span = round(side * pick(*_REDUCTION))
        return resize(crops({"x": choose(harvest["content"], count)}, count, (span, span))["x"], side, side)

    def _clean(self, harvest: Harvest, count: int, held_out: bool) -> Tensor:
        parts = [choose(self.target.side(held_out), math.ceil(count * _TARGET))] if self.target else []
        if len(harvest["content"]) and (own := count - sum(map(len, parts)) - int(count * _REFERENCE)):
            parts.append(self._own(harvest, own))
        if rest := count - sum(map(len, parts)):
            parts.append(choose(self.reference.side(held_out), rest))
        return _turned(torch.cat(parts))

    def draw(self, harvest: Harvest, count: int, held_out: bool = False) -> Pairs:
        if self.real and not held_out and pick(0, 1) < _REAL:
            side = self.reference.patches.shape[2]
            views = crops({"x": self.real.patches}, count, (side, side))["x"]
            return real_pairs(
                views.flip((2, 3)) if pick(0, 1) < 0.5 else views
            )  # any other turn would change the noise
        return Pairs(*laid_on(self._clean(harvest, count, held_out), harvest, self.source))
