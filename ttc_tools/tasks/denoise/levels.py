"""Taking a picture's scale and offset out, so that the noise estimator sees the same thing in any units."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import binomial_blur
from ttc_tools.ops.layout import downsample
from ttc_tools.ops.pixels import mean_channel

LARGEST = 1e6  # Values are clipped to so many units, which keeps their squares finite however wild they are.
_BLOCK = 8  # The finest detail is measured in blocks of this side.
_WIDEST = 100  # The estimator tells brightness apart up to so many units from black and from white.
_NATURAL_RATIO = 2  # A photo's channels differ in noise by up to this factor. At twice that, they are made equal.


class Levels(NamedTuple):
    """This is the scale of each of N pictures. The shapes are (N, 1, 1, 1), or (N, C, 1, 1) where channels differ."""

    centre: Tensor  # The middle value of each channel.
    gains: Tensor  # Dividing each channel by its gain gives them all about the same noise.
    unit: Tensor  # The typical size of the finest detail after that, noise included.
    black: Tensor  # The first percentile of brightness, in units from the centre.
    white: Tensor  # The last percentile.

    def repeat(self, count: int) -> "Levels":
        """Return these levels once for each of the `count` patches of every picture."""
        return Levels(*(repeat_rows(each, count) for each in self))

    def normalise(self, images: Tensor) -> Tensor:
        """Return NCHW images with no offset, equal noise in their channels, and a finest detail of about 1."""
        return ((images - self.centre) / (self.gains * self.unit)).clamp(-LARGEST, LARGEST)

    def brightness(self, normalised: Tensor) -> Tensor:
        """Return three channels at half size: the distance from black, that from white, and the place between them."""
        light = binomial_blur(downsample(mean_channel(normalised)))
        gaps = [_asinh(gap.clamp(-_WIDEST, _WIDEST)) / 3 for gap in (light - self.black, self.white - light)]
        return torch.cat([*gaps, ((light - self.black) / (self.white - self.black + 1)).clamp(-0.5, 3)], 1)


def repeat_rows(values: Tensor, count: int) -> Tensor:
    """Do what `repeat_interleave` does along the first axis, in a way that can be exported for any count."""
    return values[:, None].expand(-1, count, *values.shape[1:]).flatten(0, 1)


def masked_quantile(values: Tensor, mask: Tensor, rank: float) -> Tensor:
    """Return that quantile of the values where `mask` is true, along the last axis, which is kept with length 1.

    Where the mask has no true value, the result is 0.
    """
    count = mask.sum(-1, keepdim=True)
    ranked = values.where(mask, torch.finfo(values.dtype).max).sort(-1)[0]
    return ranked.gather(-1, (rank * (count - 1).clamp(min=0) + 0.5).long()).where(count > 0, 0)


def _asinh(x: Tensor) -> Tensor:
    """Return the inverse hyperbolic sine. torch's own cannot be exported."""
    return x.sign() * (x.abs() + (x.square() + 1).sqrt()).log()


def _by_picture(maps: Tensor, count: int) -> Tensor:
    """Rearrange (N × count, C, H, W) maps of patches into (N, C, values)."""
    return maps.flatten(2).reshape(-1, count, maps.shape[1], maps.shape[2] * maps.shape[3]).transpose(1, 2).flatten(2)


def _channel_gains(energy: Tensor) -> Tensor:
    """Return (N, C, 1) gains from the energy of the finest detail in (N, C, blocks).

    Dyes that are stored as colours can differ a hundredfold in noise. A channel that is mostly flat has none to
    compare, and keeps a gain of 1.
    """
    size = masked_quantile(energy, (energy.sum(1, keepdim=True) > 0).expand_as(energy), 0.3).sqrt()
    middle = masked_quantile(size.transpose(1, 2), size.transpose(1, 2) > 0, 0.5)
    ratio = (size / middle).where(size > 0, 1)
    spread = ratio.amax(1, keepdim=True) / ratio.amin(1, keepdim=True)
    return ratio ** (spread / _NATURAL_RATIO - 1).clamp(0, 1)


def _typical_size(energy: Tensor) -> Tensor:
    """Return the root of the geometric mean of (..., blocks) energies, or 0 if all are flat. Wild ones are capped."""
    middle = masked_quantile(energy, energy > 0, 0.5)
    live = energy > 1e-5 * middle
    logs = (energy.minimum(1e4 * middle) + 1e-36).log()
    return ((logs * live).sum(-1, keepdim=True) / live.sum(-1, keepdim=True).clamp(min=1) / 2).exp() * (middle > 0)


def measure_levels(patches: Tensor, count: int = 1) -> tuple[Levels, Tensor]:
    """Measure pictures from `count` patches of each, given one picture after another as (N × count, C, H, W).

    The second result is each patch's own finest detail in its picture's unit, as (N, count). It is 0 if the patch is
    flat. Everything is measured by ranks, so that a few wild values change little.
    """
    means = _by_picture(F.avg_pool2d(patches, _BLOCK), count)
    centre = means.sort(2)[0][:, :, means.shape[2] // 2, None, None]
    x = patches - repeat_rows(centre, count)
    energy = _by_picture(F.avg_pool2d((x - binomial_blur(x)).square(), _BLOCK), count)
    gains = _channel_gains(energy)
    energy = (energy / gains.square()).mean(1)
    unit = _typical_size(energy).clamp(min=1e-18)
    light = binomial_blur(downsample(mean_channel(x / repeat_rows(gains[..., None], count))))
    ranked = _by_picture(F.avg_pool2d(light, _BLOCK // 2), count).sort(2)[0] / unit[..., None]
    spare = ranked.shape[2] // 100
    black, white = (ranked[:, :, at, None, None].clamp(-LARGEST, LARGEST) for at in (spare, -1 - spare))
    detail = _typical_size(energy.reshape(energy.shape[0], count, -1))[..., 0] / unit
    return Levels(centre, gains[..., None], unit[..., None, None], black, white), detail
