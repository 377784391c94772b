"""Measuring how far a style's results are from its target, and from their photos, without the help of any critic."""

from itertools import accumulate, takewhile

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import gaussian_blur

_SIDE, _DIRECTIONS, _OCTAVES, _QUANTILES = 5, 64, 3, 64
_LEAST_LIKENESS, _COVERED = 0.62, 0.95


def _laplacian_pyramid(x: Tensor) -> list[Tensor]:
    """Return a Laplacian pyramid of NCHW images, finest first. Its last level has the colours."""
    bands: list[Tensor] = []
    for _ in range(_OCTAVES):
        smooth = gaussian_blur(x, 1)
        bands, x = [*bands, x - smooth], F.avg_pool2d(smooth, 2)
    return [*bands, x]


def _quantiles(band: Tensor, directions: Tensor) -> Tensor:
    stride = max(band.shape[2] // 32, 1)
    padded = F.pad(band, [0, max(_SIDE - band.shape[3], 0), 0, max(_SIDE - band.shape[2], 0)], mode="replicate")
    ranked = F.conv2d(padded, directions, stride=stride).transpose(0, 1).flatten(1).sort(1)[0]
    return ranked[:, ((torch.arange(_QUANTILES) + 0.5) / _QUANTILES * ranked.shape[1]).long()]


def sliced_distance(results: Tensor, target: Tensor) -> float:
    """Return the sliced W₁ between small patches of two batches, averaged over the octaves.

    At each octave it is divided by the target's spread there.
    """
    shape = _DIRECTIONS, target.shape[1], _SIDE, _SIDE
    directions, shares = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(target), []
    for ours, theirs in zip(_laplacian_pyramid(results), _laplacian_pyramid(target), strict=True):
        ours, theirs = _quantiles(ours, directions), _quantiles(theirs, directions)
        shares.append((ours - theirs).abs().mean() / (theirs.std(1).mean() + 1e-2))
    return torch.stack(shares).mean().item()


def grey_ssim(photos: Tensor, results: Tensor) -> Tensor:
    """Return the mean SSIM of two batches in grey, over windows of 7 × 7."""
    x, y = (each.mean(1, keepdim=True).add(1).div(2) for each in (photos, results))
    a, b, xx, yy, xy = (F.avg_pool2d(each, min(7, *x.shape[2:]), 1) for each in (x, y, x * x, y * y, x * y))
    light = (2 * a * b + 1e-4) / (a * a + b * b + 1e-4)
    return (light * (2 * (xy - a * b) + 9e-4) / (xx - a * a + yy - b * b + 9e-4)).mean()


def coarse_ssim(photos: Tensor, results: Tensor) -> float:
    """Return `grey_ssim` at a quarter of the size. It says how much of the subject is left."""
    return grey_ssim(*(F.avg_pool2d(each.mean(1, keepdim=True).clamp(-1, 1), 4) for each in (photos, results))).item()


def best_steps(photos: Tensor, path: list[Tensor], held_out_w1: list[float]) -> int:
    """Return the fewest steps that cover nearly all of the W₁ on held-out images, as long as they leave the subject."""
    least = min(_LEAST_LIKENESS, 0.8 * coarse_ssim(photos, path[0]))  # a dark or narrow palette alone costs some
    most = max(len([*takewhile(lambda result: coarse_ssim(photos, result) >= least, path)]), 1)
    covered = [*accumulate(max(gap, 0) for gap in held_out_w1[:most])]
    return next(step for step, part in enumerate(covered, 1) if part >= _COVERED * covered[-1])
