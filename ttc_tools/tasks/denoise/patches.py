"""Denoising batches of training patches."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.pixels import with_channels
from ttc_tools.tasks.denoise.estimator import make_conditions
from ttc_tools.tasks.denoise.profile import map_noise, profile_noise, sample_patches
from ttc_tools.transport.stack import Stack

_CPU_PIXELS, _GPU_PIXELS = 2**17, 2**22  # So many are denoised at once.


def _parts(patches: Tensor) -> tuple[Tensor, ...]:
    return patches.split(max((_CPU_PIXELS if patches.is_cpu else _GPU_PIXELS) // patches[0, 0].numel(), 1))


@torch.no_grad()
def denoise_patches_with_map(stack: Stack, patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return NCHW patches denoised by a stack that has an estimator, and the deviation that it found at each pixel."""
    estimator, results, maps = stack.helper("estimator"), [], []
    for x in _parts(patches):
        levels, summary, *_ = profile_noise(estimator, sample_patches(estimator, x.movedim(1, -1)).movedim(-1, 2))
        log_sigma, start = map_noise(estimator, x, levels, summary), levels.normalise(x)
        moved = stack.push(start, make_conditions(log_sigma, estimator.conditions(summary), stack.architecture))
        results.append(x + (moved - start) * levels.gains * levels.unit)
        maps.append(F.interpolate(log_sigma, scale_factor=2, mode="bilinear").exp() * levels.unit)
    return torch.cat(results), torch.cat(maps)


@torch.no_grad()
def denoise_patches(stack: Stack | None, patches: Tensor) -> Tensor:
    """Return NCHW patches denoised by any stack, each with its own estimate of the noise. None does nothing."""
    if stack is None:
        return patches
    if stack.helper("estimator") is not None:
        return denoise_patches_with_map(stack, patches)[0]
    channels = stack.architecture.channels
    return torch.cat([with_channels(stack.push(with_channels(x, channels)), x.shape[1]) for x in _parts(patches)])
