"""Blurring, resizing and padding of NCHW images, and noise to add to them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.layout import pad_replicate

_MOST_REDUCTION = 40  # A stronger one takes two stages, since CUDA runs out of shared memory at about 47.


def gaussian_blur(x: Tensor, sigma: float) -> Tensor:
    """Blur by a Gaussian with a deviation of `sigma` pixels, repeating the edges."""
    if sigma <= 0:
        return x
    radius, channels = math.ceil(3.5 * sigma), int(x.shape[1])
    taps = (torch.arange(-radius, radius + 1, device=x.device) / sigma).square().mul(-0.5).softmax(0)
    x = F.conv2d(F.pad(x, [radius] * 4, mode="replicate"), taps.repeat(channels, 1, 1, 1), groups=channels)
    return F.conv2d(x, taps[:, None].repeat(channels, 1, 1, 1), groups=channels)


def binomial_blur(x: Tensor) -> Tensor:
    """Blur by the kernel (1, 2, 1) / 4 in each direction, repeating the edges."""
    x = pad_replicate(x, 1)
    x = torch.add(x[..., :-2, :] + x[..., 2:, :], x[..., 1:-1, :], alpha=2)
    return torch.add(x[..., :-2] + x[..., 2:], x[..., 1:-1], alpha=2) / 16


def wide_blur(x: Tensor, scale: int) -> Tensor:
    """Blur over about `scale` pixels each way. It is cheap, because it is computed at a size `scale` times smaller."""
    small = binomial_blur(binomial_blur(F.avg_pool2d(x, scale, ceil_mode=True)))
    return F.interpolate(small, scale_factor=scale, mode="bilinear")[..., : x.shape[2], : x.shape[3]]


def resize(x: Tensor, height: int, width: int) -> Tensor:
    """Return NCHW images at another size, by antialiased bicubic interpolation."""
    if x.shape[2] > _MOST_REDUCTION * height or x.shape[3] > _MOST_REDUCTION * width:
        x = resize(x, min(x.shape[2], 8 * height), min(x.shape[3], 8 * width))
    return x if x.shape[2:] == (height, width) else F.interpolate(x, (height, width), mode="bicubic", antialias=True)


def pad_reflect(x: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """Pad by so many pixels on each side with mirror images, the edge included, however small the image is."""
    for axis, before, after in ((-2, top, bottom), (-1, left, right)):
        if torch.jit.is_tracing():  # the sizes are unknown
            length = x.shape[axis]
            at = (torch.arange(before + length + after) + before * (2 * length - 1)) % (2 * length)
            x = x.index_select(axis, at.minimum(2 * length - 1 - at))
            continue
        while before or after:
            length = x.shape[axis]
            first, last = min(before, length), min(after, length)
            ends = [x.narrow(axis, start, count).flip(axis) for start, count in ((0, first), (length - last, last))]
            x = torch.cat([part for part in (ends[0], x, ends[1]) if part.numel()], axis)
            before, after = before - first, after - last
    return x


def priming_noise(like: Tensor, priming: tuple[float, ...], generator: torch.Generator | None = None) -> Tensor:
    """Return noise in the shape of `like`, with one deviation in `priming` for each octave, the finest first.

    Critics make texture out of whatever detail they find. Without this noise, that would be a JPEG's blocks.
    """
    total, (height, width) = torch.zeros_like(like), like.shape[2:]
    for octave, deviation in enumerate(priming):
        shape = (*like.shape[:2], *(math.ceil(side / 2**octave) for side in (height, width)))
        noise = torch.randn(shape, generator=generator, device=generator.device if generator else like.device).to(like)
        total += deviation * F.interpolate(noise, scale_factor=2**octave, mode="bilinear")[..., :height, :width]
    return total


def measure_sharpness(x: Tensor) -> float:
    """Return the contrast of a batch's fine detail, as a share of that of detail four times as coarse."""
    x = x.mean(1, keepdim=True)
    fine, coarse = ((gaussian_blur(x, sigma) - gaussian_blur(x, 2 * sigma)).std() for sigma in (0.6, 2.4))
    return (fine / (coarse + 1e-9)).item()
