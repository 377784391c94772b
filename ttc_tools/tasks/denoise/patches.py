"""Denoising batches of training patches."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.tasks.denoise.estimator import conditions_of, normalised
from ttc_tools.transport.pixels import with_channels
from ttc_tools.transport.stack import Stack

_AT_ONCE = 2**17  # pixels


def _parts(patches: Tensor) -> tuple[Tensor, ...]:
    return patches.split(max(_AT_ONCE // patches[0, 0].numel(), 1))


@torch.no_grad()
def denoised_with_map(stack: Stack, patches: Tensor) -> tuple[Tensor, Tensor]:
    """Patches through a stack with an estimator, and the deviation that it found at each pixel."""
    results, maps = [], []
    for x in _parts(patches):
        image = normalised(with_channels(x, 3))
        live = image.unit > 1e-12  # a constant patch has no unit
        start, brightness = (torch.where(live, each, 0) for each in (image.x, image.brightness))
        log_sigma, values = stack.helper("estimator")(start, brightness)
        change = stack.push(start, conditions_of(log_sigma, values, stack.architecture)) - start
        results.append(x + with_channels(change * image.unit, x.shape[1]))
        maps.append(F.interpolate(log_sigma, scale_factor=2, mode="bilinear").exp() * image.unit)
    return torch.cat(results), torch.cat(maps)


@torch.no_grad()
def denoised(stack: Stack, patches: Tensor) -> Tensor:
    """Patches through any denoising stack, each with its own estimate."""
    if stack.helper("estimator") is not None:
        return denoised_with_map(stack, patches)[0]
    channels = stack.architecture.channels
    return torch.cat([with_channels(stack.push(with_channels(x, channels)), x.shape[1]) for x in _parts(patches)])
