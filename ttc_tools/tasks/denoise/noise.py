"""The noise of planes of any size, in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.tasks.denoise.estimator import MULTIPLE, WORKING_NOISE, normalised
from ttc_tools.transport.filters import mirrored
from ttc_tools.transport.pixels import Scale, extremes, floats, joined
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.tiling import round_up

_REGION, _OVERLAP = 640, 64  # the estimator learned on small images, so a large one is estimated by regions
FAINTEST = 0.15  # of the finest detail. Below this there is nothing to gain, and the estimate is mostly texture.


def _halved(span: slice) -> slice:
    return slice(span.start // 2, round_up(span.stop, MULTIPLE) // 2)


@dataclass(frozen=True)
class Noise:
    scale: Scale  # under which its typical deviation is the working one
    conditions: Tensor  # (1, count)
    log_sigma: Tensor | None = None  # under that scale; at half size, of the plane padded to a MULTIPLE
    found: bool = True  # false if it is too faint to be worth removing

    @property
    def typical(self) -> float:
        return self.scale.radius * WORKING_NOISE

    def part(self, rows: slice, columns: slice) -> Tensor | None:
        """`log_sigma` for a section that starts on a MULTIPLE, padded as `padded` does."""
        if self.log_sigma is None:
            return None
        return self.log_sigma[..., _halved(rows), _halved(columns)]

    def deviations(self, like: Tensor) -> Tensor:
        """At each pixel of an HWC plane, in its own units."""
        if self.log_sigma is None:
            return torch.full(like.shape[:2], self.typical, device=like.device)
        whole = F.interpolate(self.log_sigma, scale_factor=2, mode="bilinear")
        return whole[0, 0, : like.shape[0], : like.shape[1]].exp_() * self.scale.radius


def padded(x: Tensor) -> Tensor:
    height, width = x.shape[2:]
    return mirrored(x, 0, -height % MULTIPLE, 0, -width % MULTIPLE) if height % MULTIPLE or width % MULTIPLE else x


def rough_scale(pixels: Tensor) -> Scale | None:
    """One that brings a plane within reach of float32, whatever its units. None if it is constant."""
    sample = floats(pixels[:: len(pixels) // 64 + 1, :: pixels.shape[1] // 64 + 1]).double()
    middle = sample.median()
    centre, radius = torch.stack([middle, (sample - middle).abs().mean()]).tolist()
    radius = radius or max(abs(end - centre) for end in extremes(pixels))
    return Scale(centre, radius) if radius else None


def told(stack: Stack, pixels: Tensor, sigma: float) -> Noise | None:
    """White noise of deviation `sigma`."""
    if not sigma or not (rough := rough_scale(pixels)):
        return None
    size = [round_up(side, MULTIPLE) // 2 for side in pixels.shape[:2]]
    log_sigma = torch.full((), math.log(WORKING_NOISE), device=pixels.device).expand(1, 1, *size)
    conditions = stack.placed(torch.zeros(1, stack.architecture.conditions))
    return Noise(Scale(rough.centre, sigma / WORKING_NOISE), conditions, log_sigma)


def _regions(length: int, device: torch.device) -> list[tuple[slice, Tensor]]:
    """Spans of one size, so that they can be batched, with weights at half size that add up to 1 everywhere."""
    count = math.ceil(length / _REGION)
    size = round_up(math.ceil((length + _OVERLAP * (count - 1)) / count), MULTIPLE)
    starts = [round((length - size) / MULTIPLE * at / max(count - 1, 1)) * MULTIPLE for at in range(count)]
    spans, at = [slice(start, start + size) for start in starts], torch.arange(1.0, size, 2, device=device)
    ramp, total = at.minimum(size - at).clamp(max=_OVERLAP), at.new_zeros(length // 2)
    for span in spans:
        total[_halved(span)] += ramp
    return [(span, ramp / total[_halved(span)]) for span in spans]


def measured(stack: Stack, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of NCHW regions: the variance at half size, the conditions, and the noise's share of the finest detail.

    A constant region has a share of 0.
    """
    image = normalised(x)
    log_sigma, conditions = stack.helper("estimator")(image.x, image.brightness)
    live = (x != x[..., :1, :1]).flatten(1).any(1)
    variance = ((2 * log_sigma).exp() * image.unit.square()).where(live[:, None, None, None], 0)
    ranked = log_sigma[..., ::4, ::4].flatten(1).sort(1)[0]
    return variance, conditions.where(live[:, None], 0), ranked[:, 3 * ranked.shape[1] // 4].exp().where(live, 0)


def _gathered(rough: Scale, variance: Tensor, conditions: Tensor, shares: Tensor, powers: Tensor) -> Noise | None:
    """From all of a plane's regions. Blown or blank ones have no noise, and say nothing of the rest."""
    live = [(share, power) for share, power in torch.stack([shares, powers], 1).tolist() if share]
    if not live:
        return None
    typical, weights = math.sqrt(np.mean([power for _, power in live])), shares.clamp(max=2 * FAINTEST)
    log_sigma = variance.mul_((WORKING_NOISE / typical) ** 2).clamp_(min=1e-10).log_().div_(2)
    scale = Scale(rough.centre, rough.radius * typical / WORKING_NOISE)
    found = bool(np.quantile([share for share, _ in live], 0.75) > FAINTEST)
    return Noise(scale, (weights / weights.sum())[None] @ conditions, log_sigma[None], found)


def estimated(stack: Stack, planes: Sequence[Tensor], pixels: int = _REGION**2) -> list[Noise | None]:
    """Of HWC planes of one shape, with None for a constant one. About so many `pixels` are looked at together."""
    roughs, device = [rough_scale(plane) or Scale(0, 1) for plane in planes], planes[0].device
    height, width = (round_up(side, MULTIPLE) for side in planes[0].shape[:2])
    work = list(product(range(len(planes)), _regions(height, device), _regions(width, device)))
    variances = torch.zeros(len(planes), 1, height // 2, width // 2, device=device)
    count, found = max(pixels // (4 * len(work[0][1][1]) * len(work[0][2][1])), 1), []
    for some in (work[start : start + count] for start in range(0, len(work), count)):
        parts = [roughs[at].tensor(planes[at][rows, columns]) for at, (rows, _), (columns, _) in some]
        variance, conditions, shares = measured(stack, joined([padded(stack.placed(part)) for part in parts]))
        for (at, (rows, down), (columns, across)), here in zip(some, variance.to(variances), strict=True):
            variances[at, :, _halved(rows), _halved(columns)].addcmul_(here, torch.outer(down, across))
        found.append((conditions, shares, variance.mean((1, 2, 3))))
    by_plane = (torch.cat(each).chunk(len(planes)) for each in zip(*found, strict=True))
    return [_gathered(*each) for each in zip(roughs, variances, *by_plane, strict=True)]
