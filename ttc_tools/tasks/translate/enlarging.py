"""From a painting at the working size to one at the photo's own, an octave at a time."""

import math
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from ttc_tools.ops.filters import priming_noise, resize, softened
from ttc_tools.ops.layout import edged
from ttc_tools.tasks.translate.painting import Painter
from ttc_tools.transport.tiling import tiles

KEPT_DETAIL = 0.35  # of what is too fine for the working scale: enough to keep edges crisp
_STEEPENING, _GRAIN = 7, 0.35  # for a whole octave
_REACH = 3  # pixels, of the filters here
_ROUNDING = 0.5  # of the finest band goes first: enlarged, it would show as a grid


def _among_neighbours(pick: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """Over 3 × 3. With few channels, pooling takes many times as long."""
    x = edged(x, 1)
    for axis in (2, 3):
        x = reduce(pick, (x.narrow(axis, start, x.shape[axis] - 2) for start in range(3)))
    return x


def _dabbed(x: Tensor) -> Tensor:
    """Slopes become rounded steps. No pixel may pass its neighbours, so edges get no halo."""
    x = softened(x)
    steep = softened(x).lerp_(x, 1 + _STEEPENING)
    return steep.clamp_(min=_among_neighbours(torch.minimum, x)).clamp_(max=_among_neighbours(torch.maximum, x))


def _grain(change: Tensor) -> Tensor:
    change = change.mean(1, keepdim=True)
    change = change.lerp_(softened(change), _ROUNDING)
    return change - softened(softened(change))


def _crisp(painter: Painter, x: Tensor, amount: float, tile: int) -> Tensor:
    """The first critic gives enlarged strokes the grain of paint. Its broader changes would undo the strokes."""
    pieces, dabbed = list(tiles(x.shape[2], x.shape[3], tile, _REACH, 1)), torch.empty_like(x)
    for read, keep, write in pieces:
        dabbed[..., *write] = x[..., *write].lerp(_dabbed(x[..., *read])[..., *keep], amount)
    noise = priming_noise(x[:1, :1], painter.priming, torch.Generator().manual_seed(painter.options.seed))
    change = painter.stack.step(0, torch.add(dabbed, noise, alpha=0.5, out=x), None, tile).sub_(dabbed)
    for read, keep, write in pieces:
        dabbed[..., *write].add_(_grain(change[..., *read])[..., *keep], alpha=_GRAIN * amount)
    return dabbed


def enlarged(painter: Painter, painting: Tensor, photo: Tensor, tile: int) -> Tensor:
    """`painting` at the size of `photo`, which it was made from."""
    small, large = painting.shape[2:], photo.shape[2:]
    rise = math.log2(math.prod(large) / math.prod(small)) / 2
    octaves = max(math.ceil(rise - 0.25), 0)
    amount = min(rise / octaves, 1) if octaves and painter.priming else 0  # with no priming, a bundle is no painter
    painting = painting.lerp(softened(painting), _ROUNDING * amount) if amount else painting
    below = painter.ground(resize(photo, *small))
    for octave in range(1, octaves + 1):
        size = [round(a * (b / a) ** (octave / octaves)) for a, b in zip(small, large, strict=True)]
        ground = painter.ground(resize(photo, *size))
        painting = resize(painting - KEPT_DETAIL * below, *size).add_(ground, alpha=KEPT_DETAIL)
        painting, below = _crisp(painter, painting, amount, tile) if amount else painting, ground
    return painting
