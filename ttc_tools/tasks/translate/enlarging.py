"""Enlarging a painting from the working size to the photo's own, an octave at a time."""

import math
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from ttc_tools.ops.filters import binomial_blur, priming_noise, resize
from ttc_tools.ops.layout import pad_replicate
from ttc_tools.tasks.translate.painting import Painter
from ttc_tools.transport.tiling import split_tiles

KEPT_DETAIL = 0.35  # of what is too fine for the working scale: enough to keep edges crisp
_STEEPENING = 7  # The unsharp mask is this strong, so that an edge which enlarging has widened is narrow again.
_GRAIN = 0.35  # of the first critic's finest change is added in a whole octave
_REACH = 3  # pixels, of the filters here
_ROUNDING = 0.5  # of the finest band goes first: enlarged, it would show as a grid


def _neighbourhood_extreme(pick: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """Return the least or the greatest value in each 3 × 3 square. With few channels, pooling takes far longer."""
    x = pad_replicate(x, 1)
    for axis in (2, 3):
        x = reduce(pick, (x.narrow(axis, start, x.shape[axis] - 2) for start in range(3)))
    return x


def _shock_filter(x: Tensor) -> Tensor:
    """Turn slopes into rounded steps. No pixel may pass its neighbours, so edges get no halo."""
    x = binomial_blur(x)
    steep = binomial_blur(x).lerp_(x, 1 + _STEEPENING)
    return steep.clamp_(min=_neighbourhood_extreme(torch.minimum, x)).clamp_(
        max=_neighbourhood_extreme(torch.maximum, x)
    )


def _finest_band(change: Tensor) -> Tensor:
    change = change.mean(1, keepdim=True)
    change = change.lerp_(binomial_blur(change), _ROUNDING)
    return change - binomial_blur(binomial_blur(change))


def _restore_crispness(painter: Painter, x: Tensor, amount: float, tile: int) -> Tensor:
    """Sharpen enlarged strokes, and give them the grain of paint, from the finest band of the first critic's step.

    That critic's broader changes would undo the strokes.
    """
    pieces, sharp = list(split_tiles(x.shape[2], x.shape[3], tile, _REACH, 1)), torch.empty_like(x)
    for read, keep, write in pieces:
        sharp[..., *write] = x[..., *write].lerp(_shock_filter(x[..., *read])[..., *keep], amount)
    noise = priming_noise(x[:1, :1], painter.priming, torch.Generator().manual_seed(painter.options.seed))
    change = painter.stack.step(0, torch.add(sharp, noise, alpha=0.5, out=x), None, tile).sub_(sharp)
    for read, keep, write in pieces:
        sharp[..., *write].add_(_finest_band(change[..., *read])[..., *keep], alpha=_GRAIN * amount)
    return sharp


def enlarge_painting(painter: Painter, painting: Tensor, photo: Tensor, tile: int) -> Tensor:
    """Return an NCHW `painting` at the size of the `photo` that it was made from."""
    small, large = painting.shape[2:], photo.shape[2:]
    rise = math.log2(math.prod(large) / math.prod(small)) / 2
    octaves = max(math.ceil(rise - 0.25), 0)
    amount = min(rise / octaves, 1) if octaves and painter.priming else 0  # with no priming, a bundle is no painter
    painting = painting.lerp(binomial_blur(painting), _ROUNDING * amount) if amount else painting
    below = painter.ground(resize(photo, *small))
    for octave in range(1, octaves + 1):
        size = [round(a * (b / a) ** (octave / octaves)) for a, b in zip(small, large, strict=True)]
        ground = painter.ground(resize(photo, *size))
        painting = resize(painting - KEPT_DETAIL * below, *size).add_(ground, alpha=KEPT_DETAIL)
        painting, below = _restore_crispness(painter, painting, amount, tile) if amount else painting, ground
    return painting
