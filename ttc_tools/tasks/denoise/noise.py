"""The noise of one plane of any size, in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.tasks.denoise.estimator import MULTIPLE, WORKING_NOISE, normalised
from ttc_tools.transport.filters import mirrored
from ttc_tools.transport.pixels import Scale, with_channels
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.tiling import round_up, tiles

_REGION, _OVERLAP = 640, 32  # the estimator learned on small images, so a large one is estimated by regions
_FAINTEST = 0.15  # of the finest detail. Below this there is nothing to gain, and the estimate is mostly texture.


def _halved(span: slice) -> slice:
    return slice(span.start // 2, round_up(span.stop, MULTIPLE) // 2)


@dataclass(frozen=True)
class Noise:
    scale: Scale  # under which its typical deviation is the working one
    conditions: Tensor  # (1, count)
    log_sigma: Tensor | None = None  # under that scale; at half size, of the plane padded to a MULTIPLE; on the CPU
    found: bool = True  # false if it is too faint to be worth removing

    @property
    def typical(self) -> float:
        return self.scale.radius * WORKING_NOISE

    def part(self, rows: slice, columns: slice) -> Tensor | None:
        """`log_sigma` for a section that starts on a MULTIPLE, padded as `padded` does."""
        if self.log_sigma is None:
            return None
        return self.log_sigma[..., _halved(rows), _halved(columns)]

    def deviations(self, height: int, width: int) -> np.ndarray:
        """At each pixel, in the plane's own units."""
        if self.log_sigma is None:
            return np.full((height, width), self.typical, np.float32)
        whole = F.interpolate(self.log_sigma, scale_factor=2, mode="bilinear")
        return (whole[0, 0, :height, :width].exp_() * self.scale.radius).numpy()


def padded(x: Tensor) -> Tensor:
    height, width = x.shape[2:]
    return mirrored(x, 0, -height % MULTIPLE, 0, -width % MULTIPLE) if height % MULTIPLE or width % MULTIPLE else x


def rough_scale(pixels: np.ndarray) -> Scale | None:
    """One that brings a plane within reach of float32, whatever its units. None if it is constant."""
    sample = pixels[:: len(pixels) // 128 + 1, :: pixels.shape[1] // 128 + 1].astype(np.float64)
    centre = float(np.median(sample))
    radius = float(np.abs(sample - centre).mean()) or max(float(pixels.max()) - centre, centre - float(pixels.min()))
    return Scale(centre, radius) if radius else None


def told(stack: Stack, pixels: np.ndarray, sigma: float) -> Noise | None:
    """White noise of deviation `sigma`."""
    if not sigma or not (rough := rough_scale(pixels)):
        return None
    size = [round_up(side, MULTIPLE) // 2 for side in pixels.shape[:2]]
    log_sigma = torch.full((), math.log(WORKING_NOISE)).expand(1, 1, *size)
    return Noise(
        Scale(rough.centre, sigma / WORKING_NOISE),
        stack.placed(torch.zeros(1, stack.architecture.conditions)),
        log_sigma,
    )


def _fading(length: int, keep: slice) -> Tensor:
    """Weights at half size, that add up to 1 where two regions overlap."""
    at = torch.arange(length // 2) * 2.0 + 1
    rise = (at / (2 * _OVERLAP)).clamp(max=1) if keep.start else torch.ones_like(at)
    return rise * (((length - at) / (2 * (length - keep.stop))).clamp(max=1) if keep.stop < length else 1)


def estimated(stack: Stack, pixels: np.ndarray) -> Noise | None:
    """Of an HWC plane. None if it is constant."""
    if not (rough := rough_scale(pixels)):
        return None
    height, width = (round_up(side, MULTIPLE) for side in pixels.shape[:2])
    variance, regions = torch.zeros(1, 1, height // 2, width // 2), []
    for read, keep, _ in tiles(height, width, _REGION, _OVERLAP, MULTIPLE):
        x = padded(with_channels(stack.placed(rough.tensor(pixels[read])), 3))
        if torch.equal(x.amin((2, 3)), x.amax((2, 3))):
            continue
        image = normalised(x)
        log_sigma, conditions = stack.helper("estimator")(image.x, image.brightness)
        here = ((2 * log_sigma).exp() * image.unit.square()).float().cpu()
        weights = torch.outer(*(_fading(length, span) for length, span in zip(x.shape[2:], keep, strict=True)))
        variance[..., _halved(read[0]), _halved(read[1])] += here * weights
        # Blown or blank parts have no noise, and say nothing of the rest.
        regions.append((log_sigma[..., ::4, ::4].float().quantile(0.75).exp().item(), here.mean().item(), conditions))
    if not regions:
        return None
    shares, powers, rows = zip(*regions, strict=True)
    weights = stack.placed(torch.tensor(shares).clamp(max=2 * _FAINTEST))
    typical = math.sqrt(np.mean(powers))
    log_sigma = variance.mul_((WORKING_NOISE / typical) ** 2).clamp_(min=1e-10).log_().div_(2)
    scale = Scale(rough.centre, rough.radius * typical / WORKING_NOISE)
    return Noise(
        scale, (weights / weights.sum())[None] @ torch.cat(rows), log_sigma, bool(np.quantile(shares, 0.75) > _FAINTEST)
    )
