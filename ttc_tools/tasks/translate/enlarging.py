"""From a painting at the working size to one at the photo's own, an octave at a time."""

import math

import torch
from torch import Tensor

from ttc_tools.tasks.translate.painting import Painter
from ttc_tools.transport.filters import priming_noise, resize, softened

KEPT_DETAIL = 0.35  # of what is too fine for the working scale: enough to keep edges crisp
_SHARPENING, _GRAIN = 0.7, 0.35


def _crisp(painter: Painter, x: Tensor, tile: int) -> Tensor:
    """The first critic gives enlarged strokes the grain of paint. Its broader changes would undo the strokes."""
    if not painter.priming:  # such a bundle makes no texture out of nothing
        return x
    x = x.lerp(softened(softened(x)), -_SHARPENING)
    noise = priming_noise(x[:1, :1], painter.priming, torch.Generator().manual_seed(painter.options.seed))
    change = (painter.stack.step(0, x + noise / 2, None, tile) - x).mean(1, keepdim=True)
    return x.add_(change - softened(softened(change)), alpha=_GRAIN)


def enlarged(painter: Painter, painting: Tensor, photo: Tensor, tile: int) -> Tensor:
    """`painting` at the size of `photo`, which it was made from."""
    small, large = painting.shape[2:], photo.shape[2:]
    octaves = max(math.ceil(math.log2(math.prod(large) / math.prod(small)) / 2 - 0.25), 0)
    below = painter.ground(resize(photo, *small))
    for octave in range(1, octaves + 1):
        size = [round(a * (b / a) ** (octave / octaves)) for a, b in zip(small, large, strict=True)]
        ground = painter.ground(resize(photo, *size))
        painting = resize(painting - KEPT_DETAIL * below, *size).add_(ground, alpha=KEPT_DETAIL)
        painting, below = _crisp(painter, painting, tile), ground
    return painting
