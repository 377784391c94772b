"""The noise of planes of any size, in bounded memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.tasks.denoise.estimator import MULTIPLE, WORKING_NOISE, normalised
from ttc_tools.transport.filters import mirrored
from ttc_tools.transport.heartbeat import beat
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
    return mirrored(x, 0, round_up(height, MULTIPLE) - height, 0, round_up(width, MULTIPLE) - width)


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


def regions(length: int) -> tuple[Tensor, Tensor]:
    """Spans of one size, so that they can be batched: at half size, their places, and weights that add up to 1."""
    count = (length + _REGION - 1) // _REGION
    size = (length + _OVERLAP * (count - 1) + MULTIPLE * count - 1) // (MULTIPLE * count) * MULTIPLE
    gaps = count - 1 + 1 // count  # at least 1, with no branch that a trace would fix
    starts = torch.arange(count) * ((length - size) // MULTIPLE) // gaps * MULTIPLE
    at = torch.arange(size // 2)
    places, ramp = starts[:, None] // 2 + at, (2 * at + 1.0).minimum(size - 2 * at - 1.0).clamp(max=_OVERLAP)
    total = torch.zeros(length // 2).scatter_add(0, places.flatten(), ramp.repeat(count))
    return places, ramp / total[places]


def _spans(length: int, device: torch.device) -> list[tuple[slice, Tensor]]:
    places, weights = regions(length)
    spans = (slice(2 * first, 2 * first + 2 * places.shape[1]) for first in places[:, 0].tolist())
    return list(zip(spans, weights.to(device), strict=True))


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


def summary(conditions: Tensor, shares: Tensor, powers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From (planes, regions, …) to each plane's typical deviation, its conditions, and whether it is worth removing.

    Blown or blank regions have no noise, and say nothing of the rest.
    """
    live, weights = (shares > 0).sum(1).clamp(min=1), shares.clamp(max=2 * FAINTEST)[..., None]
    conditions = (weights * conditions).sum(1) / weights.sum(1).clamp(min=1e-9)
    return (powers.sum(1) / live).sqrt(), conditions, 4 * (shares > FAINTEST).sum(1) >= live


def log_sigma_of(variance: Tensor, typical: Tensor) -> Tensor:
    """Under the scale at which `typical` is the working noise. `variance` is used up."""
    return variance.mul_((WORKING_NOISE / typical[:, None, None, None]) ** 2).clamp_(min=1e-10).log_().div_(2)


def _estimated(stack: Stack, planes: list[tuple[Tensor, Scale]], pixels: int) -> Iterator[Noise | None]:
    device = planes[0][0].device
    height, width = (round_up(side, MULTIPLE) for side in planes[0][0].shape[:2])
    down, across = _spans(height, device), _spans(width, device)
    work, count = (
        list(product(range(len(planes)), down, across)),
        pixels // (4 * len(down[0][1]) * len(across[0][1])) or 1,
    )
    variances, found = torch.zeros(len(planes), 1, height // 2, width // 2, device=device), []
    for some in (work[start : start + count] for start in range(0, len(work), count)):
        beat()
        parts = [planes[at][1].tensor(planes[at][0][rows, columns]) for at, (rows, _), (columns, _) in some]
        variance, conditions, shares = measured(stack, joined([padded(stack.placed(part)) for part in parts]))
        for (at, (rows, tall), (columns, wide)), here in zip(some, variance.to(variances), strict=True):
            variances[at, :, _halved(rows), _halved(columns)].addcmul_(here, torch.outer(tall, wide))
        found.append((conditions, shares, variance.mean((1, 2, 3))))
    typical, values, worth = summary(
        *(torch.cat(each).unflatten(0, (len(planes), -1)) for each in zip(*found, strict=True))
    )
    maps = log_sigma_of(variances, typical.to(variances))
    for at, (size, is_found) in enumerate(zip(typical.tolist(), worth.tolist(), strict=True)):
        scale = Scale(planes[at][1].centre, planes[at][1].radius * size / WORKING_NOISE)
        yield Noise(scale, values[at, None], maps[at, None], is_found) if size else None


def estimated(stack: Stack, planes: Sequence[Tensor], pixels: int = _REGION**2) -> list[Noise | None]:
    """Of HWC planes of one shape, with None for a constant one. About so many `pixels` are looked at together."""
    roughs = [rough_scale(plane) for plane in planes]
    noises = _estimated(stack, [(plane, rough) for plane, rough in zip(planes, roughs, strict=True) if rough], pixels)
    return [next(noises) if rough else None for rough in roughs]
