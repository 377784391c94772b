"""Random numbers for each image of a batch, and filters that differ from image to image."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import pad_reflect

Amount = Tensor | float  # one number, or one for each image
_MARGIN = 16


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """Draw a number from `low` to `high` for each image of the NCHW batch `like`, as (N, 1, 1, 1)."""
    return torch.empty(len(like), 1, 1, 1, device=like.device).uniform_(low, high)


def log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    """Draw a number for each image whose logarithm is uniform, from `low` to `high`."""
    return uniform(like, math.log(low), math.log(high)).exp()


def sometimes(like: Tensor, chance: float) -> Tensor:
    """Draw a truth value for each image, which is true with this chance."""
    return uniform(like, 0, 1) < chance


def either(chance: float, value: Tensor, otherwise: Amount) -> Tensor:
    """Return `value` for each image with this chance, and else `otherwise`."""
    return torch.where(sometimes(value, chance), value, otherwise)


def on_some(chance: float, change: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return the images with that share of them changed. Unlike `either`, this does no work for the others."""
    if not len(rows := (torch.rand(len(x)) < chance).nonzero()[:, 0].to(x.device)):
        return x
    return x.index_copy(0, rows, change(x[rows]).expand(-1, *x.shape[1:]))


def uniform_scalar(low: float, high: float) -> float:
    """Draw one number from `low` to `high` for a whole batch."""
    return low + (high - low) * torch.rand(()).item()


def to_grey(x: Tensor) -> Tensor:
    """Return the mean of the channels of NCHW images, as one channel."""
    return x.mean(1, keepdim=True)


def unit_power(x: Tensor) -> Tensor:
    """Scale each image to a root mean square of 1."""
    return x / x.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-9)


def mix_channels(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply each pixel's channels by a 3×3 matrix, or by one for each image."""
    return (matrix.to(x.device)[..., None, None] * x[:, None]).sum(2)


def frequencies(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cycles per pixel, down and across, of each term in an image's real Fourier transform."""
    rows = torch.fft.fftfreq(like.shape[2], device=like.device)
    return rows[:, None], torch.fft.rfftfreq(like.shape[3], device=like.device)


def gaussian_response(like: Tensor, down: Amount, across: Amount | None = None) -> Tensor:
    """Return the frequency response of a Gaussian blur whose deviations are so many pixels, down and across."""
    rows, columns = frequencies(like)
    return (-2 * math.pi**2 * ((rows * down) ** 2 + (columns * (down if across is None else across)) ** 2)).exp()


def fourier_filter(x: Tensor, response: Tensor) -> Tensor:
    """Multiply the images' real Fourier transforms by a `response`. They wrap round, which suits noise."""
    return torch.fft.irfft2(torch.fft.rfft2(x) * response, x.shape[2:])


def add_margin(x: Tensor) -> Tensor:
    """Add a mirrored margin, so that a picture's far sides do not meet in a Fourier transform."""
    return pad_reflect(x, *[_MARGIN] * 4)


def remove_margin(x: Tensor) -> Tensor:
    """Cut off the margin that `add_margin` added."""
    return x[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def blur(x: Tensor, deviation: Amount) -> Tensor:
    """Blur NCHW images by a Gaussian whose deviation, in pixels, may differ from image to image."""
    x = add_margin(x)
    return remove_margin(fourier_filter(x, gaussian_response(x, deviation)))


def smooth_field(like: Tensor, knots: int) -> Tensor:
    """Draw random values of about unit deviation that change `knots` times across a square of the image's area."""
    stretch = math.sqrt(like.shape[3] / like.shape[2])
    size = (max(round((knots - 1) * each), 1) + 1 for each in (1 / stretch, stretch))
    values = torch.randn(len(like), 1, *size, device=like.device)
    return F.interpolate(values, like.shape[2:], mode="bicubic", align_corners=True)


def smooth_noise(like: Tensor, finest: float, coarsest: float) -> Tensor:
    """Return noise of unit power, blurred by between so many pixels."""
    size = log_uniform(like, finest, coarsest)
    return unit_power(
        fourier_filter(torch.randn_like(like), gaussian_response(like, size, size * log_uniform(like, 0.6, 1.6)))
    )


def sparse_points(like: Tensor, density: Tensor, spread: float) -> Tensor:
    """Return zeros with that share of pixels lit. The logarithms of their heights have the deviation `spread`."""
    return (torch.rand_like(like) < density) * (spread * torch.randn_like(like)).exp()


def coordinates(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pixel's row and column, counted from the middle of the image."""
    rows, columns = (torch.arange(side, device=like.device) - (side - 1) / 2 for side in like.shape[2:])
    return rows[:, None], columns


def sample_at(x: Tensor, down: Tensor, across: Tensor, mode: str = "bicubic") -> Tensor:
    """Interpolate the images at (N, 1, H, W) places that are counted as `coordinates` counts them."""
    grid = torch.stack([2 * across[:, 0] / x.shape[3], 2 * down[:, 0] / x.shape[2]], 3)
    return F.grid_sample(x, grid, mode, "reflection", align_corners=False)


def zoom_in(x: Tensor, zoom: Tensor) -> Tensor:
    """Enlarge the middle of each image by its own factor, to fill the same frame."""
    if not len(rows := (zoom != 1).flatten().nonzero()[:, 0]):
        return x
    matrices = torch.eye(2, 3, device=x.device) / zoom[rows, 0]
    grid = F.affine_grid(matrices, [len(rows), *x.shape[1:]], align_corners=False)
    return x.index_copy(0, rows, F.grid_sample(x[rows], grid, "bicubic", "reflection", align_corners=False))
