"""Random numbers for each image of a batch, and filters that differ from image to image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.transport.filters import mirrored

Amount = Tensor | float  # one number, or one for each image
_MARGIN = 16


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    return torch.empty(len(like), 1, 1, 1, device=like.device).uniform_(low, high)


def log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return uniform(like, math.log(low), math.log(high)).exp()


def sometimes(like: Tensor, chance: float) -> Tensor:
    return uniform(like, 0, 1) < chance


def either(chance: float, value: Tensor, otherwise: Amount) -> Tensor:
    """`value` for that share of the images."""
    return torch.where(sometimes(value, chance), value, otherwise)


def pick(low: float, high: float) -> float:
    """One number for the whole batch."""
    return low + (high - low) * torch.rand(()).item()


def grey(x: Tensor) -> Tensor:
    return x.mean(1, keepdim=True)


def unit_power(x: Tensor) -> Tensor:
    return x / x.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-9)


def mixed(matrix: Tensor, x: Tensor) -> Tensor:
    """Each pixel's channels times a 3×3 matrix, or one for each image."""
    return (matrix.to(x.device)[..., None, None] * x[:, None]).sum(2)


def gaussian(like: Tensor, down: Amount, across: Amount | None = None) -> Tensor:
    """The frequency response of a blur of these deviations."""
    rows = torch.fft.fftfreq(like.shape[2], device=like.device)[:, None] * down
    columns = torch.fft.rfftfreq(like.shape[3], device=like.device) * (down if across is None else across)
    return (-2 * math.pi**2 * (rows.square() + columns.square())).exp()


def filtered(x: Tensor, response: Tensor) -> Tensor:
    """The image wraps round, which suits noise."""
    return torch.fft.irfft2(torch.fft.rfft2(x) * response, x.shape[2:])


def framed(x: Tensor) -> Tensor:
    """With a margin that keeps a picture's far sides from meeting."""
    return mirrored(x, *[_MARGIN] * 4)


def unframed(x: Tensor) -> Tensor:
    return x[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def blurred(x: Tensor, deviation: Amount) -> Tensor:
    x = framed(x)
    return unframed(filtered(x, gaussian(x, deviation)))


def smooth_field(like: Tensor, knots: int) -> Tensor:
    """Random values of about unit deviation that change so many times across the image."""
    values = torch.randn(len(like), 1, knots, knots, device=like.device)
    return F.interpolate(values, like.shape[2:], mode="bicubic", align_corners=True)


def zoomed(x: Tensor, zoom: Tensor) -> Tensor:
    """The middle of each image, enlarged."""
    grid = F.affine_grid(torch.eye(2, 3, device=x.device) / zoom[:, 0], list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, "bicubic", "reflection", align_corners=False)
