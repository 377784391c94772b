"""Simulating what saving does to an image: rounding, clipping and JPEG. Values run from 0 to 1."""

import functools
import io
import math

import torch
import torch.nn.functional as F
from PIL import Image, JpegImagePlugin
from torch import Tensor

from ttc_tools.ops.spectra import cosine_basis
from ttc_tools.tasks.denoise.training.simulation.draws import mix_channels, sometimes, uniform, uniform_scalar, zoom_in

_TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))

Pair = tuple[Tensor, Tensor]  # spoiled, and what restoring it should give


def round_to_8_bits(x: Tensor) -> Tensor:
    """Clip values to the range from 0 to 1, and round them to the 256 levels of an 8-bit file."""
    return (x.clamp(0, 1) * 255).round() / 255


def mean_when_clipped(clean: Tensor, sigma: Tensor) -> Tensor:
    """Return what pixels average once Gaussian noise of deviation `sigma` is added and they are clipped.

    Aiming at this teaches a stack to keep intensity where it is.
    """

    def beyond(distance: Tensor) -> Tensor:
        z = distance / sigma.clamp(min=1e-6)
        return sigma * (-z.square() / 2).exp() / math.sqrt(2 * math.pi) - distance * torch.special.ndtr(-z)

    return clean + beyond(clean) - beyond(1 - clean)


@functools.cache
def _standard_tables() -> list[list[int]]:
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG", quality=50)
    file.seek(0)
    return list(JpegImagePlugin.JpegImageFile(file).quantization.values())


def _quantise(planes: Tensor, table: list[int], quality: Tensor) -> Tensor:
    """Round the DCT of each 8 × 8 block as JPEG does, with a standard table scaled to each image's quality."""
    factor = torch.where(quality < 50, 50 / quality, 2 - quality / 50)
    steps = (planes.new_tensor(table) * factor).round().clamp(1, 255).unflatten(3, (1, 8, 8)) / 255
    waves, blocks = cosine_basis(8).to(planes.device), planes.unfold(2, 8, 8).unfold(3, 8, 8)
    blocks = waves.T @ ((waves @ blocks @ waves.T / steps).round() * steps) @ waves
    return blocks.transpose(3, 4).reshape(planes.shape)


def compress_jpeg(images: tuple[Tensor, ...], chosen: Tensor, qualities: tuple[float, float]) -> tuple[Tensor, ...]:
    """Return each batch with its `chosen` images as JPEGs, at qualities in that range. Sides must be multiples of 16.

    All the batches get one grid and one quality for each image. Both sides of a pair go through it, so that a clean
    JPEG counts as clean.
    """
    if not chosen.any():
        return images
    quality, (luma, chroma), to_ycc = uniform(chosen, *qualities), _standard_tables(), torch.tensor(_TO_YCC)
    down, across = torch.randint(16, (2,)).tolist() if uniform_scalar(0, 1) < 0.6 else (0, 0)  # as in a crop
    factor, results = 2 if uniform_scalar(0, 1) < 0.7 else 1, []
    for x in images:
        light, colour = mix_channels(
            to_ycc, round_to_8_bits(x).expand(-1, 3, -1, -1).roll((down, across), (2, 3)) - 0.5
        ).split([1, 2], 1)
        colour = F.interpolate(
            _quantise(F.avg_pool2d(colour, factor), chroma, quality), scale_factor=factor, mode="bilinear"
        )
        decoded = mix_channels(to_ycc.inverse(), torch.cat([_quantise(light, luma, quality), colour], 1)) + 0.5
        results.append(torch.where(chosen, round_to_8_bits(decoded).roll((-down, -across), (2, 3)), x))
    return tuple(results)


def compress_and_enlarge(pair: Pair, jpeg: float, qualities: tuple[float, float], enlarge: Tensor) -> Pair:
    """Compress a share `jpeg` of the pairs, and then enlarge those marked in `enlarge`, as a scan or a crop is."""
    noisy, clean = compress_jpeg(pair, sometimes(enlarge, jpeg), qualities)
    zoom = uniform(noisy, 1.3, 3)
    return torch.where(enlarge, round_to_8_bits(zoom_in(noisy, zoom)), noisy), torch.where(
        enlarge, zoom_in(clean, zoom), clean
    )
