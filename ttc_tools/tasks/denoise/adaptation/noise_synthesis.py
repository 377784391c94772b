"""Laying a source's noise on clean pictures.

Critics learn every difference between two folders, sharpness and contrast too. These pairs differ only by noise.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.tasks.denoise.adaptation.noise_fit import NoiseModel, deviation_at
from ttc_tools.tasks.denoise.training.degradations import jpeg_pair, round_as_saved
from ttc_tools.tasks.denoise.training.simulation.draws import (
    fourier_filter,
    log_uniform,
    mix_channels,
    sometimes,
    to_grey,
    uniform,
    uniform_scalar,
)
from ttc_tools.tasks.denoise.training.simulation.files import mean_when_clipped
from ttc_tools.training.corpus import Corpus

_CLEAN = 0.04  # of the pairs have no noise, so that a clean image is still left alone
_SPREAD = (0.75, 1.4)  # The noise is made so many times as strong as was measured, since other shots differ.


def _draw_rows(values: Tensor, count: int) -> Tensor:
    return values[torch.randint(len(values), (count,), device=values.device)]


def _draw_bands(offsets: Tensor, like: Tensor, axis: int) -> Tensor:
    """Draw measured offsets with new signs and places, so that they cannot be learned by heart."""
    first, second = (
        _draw_rows(offsets, len(like)).roll(round(uniform_scalar(0, 999)), axis) * uniform(like, -1, 1).sign()
        for _ in range(2)
    )
    return ((first + second) / 2**0.5).narrow(axis, 0, like.shape[axis])


def add_fitted_noise(clean: Tensor, model: NoiseModel, source: Corpus) -> tuple[Tensor, Tensor]:
    """Return noisy images and their targets: `clean` with fresh noise from the model, saved as the source was."""
    size, lags = clean.shape[2], _draw_rows(model["correlations"], len(clean))
    # White noise is filtered by the root of a measured power spectrum, which is the autocovariance's transform.
    lags = F.pad(lags, [0, size - lags.shape[2]] * 2).roll((-lags.shape[2] // 2,) * 2, (2, 3))
    response = torch.fft.rfft2(lags).real.clamp(min=0).sqrt()
    # Other shots have more or less colour noise than these, and more or less noise in all.
    response[:, 1:] *= log_uniform(clean, *_SPREAD) ** 0.6
    noise = mix_channels(model["colours"].T, fourier_filter(torch.randn_like(clean), response))
    clean = torch.where((noise - to_grey(noise)).std((1, 2, 3), keepdim=True) < 1e-5, to_grey(clean), clean)
    gain = log_uniform(clean, *_SPREAD) * ~sometimes(clean, _CLEAN)
    deviation = gain * deviation_at(model, clean) ** uniform(clean, 0.8, 1.2)
    bands = gain * (_draw_bands(model["columns"], clean, 3) + _draw_bands(model["rows"], clean, 2))
    if not source.eight_bit:
        return clean + bands + noise * deviation, clean
    # The noise was measured after clipping had taken some of it, and is about to be clipped again.
    clean, wanted = clean.clamp(-1, 1), noise * deviation
    left = (clean + wanted).clamp(-1, 1) - clean
    deviation = deviation * (wanted.std((1, 2, 3), keepdim=True) / (left.std((1, 2, 3), keepdim=True) + 1e-9)) ** 1.3
    noisy = clean + bands + noise * deviation
    if source.jpeg_quality:
        return jpeg_pair(noisy, clean, min(round(source.jpeg_quality + uniform_scalar(-3, 12)), 100))
    sigma = deviation * noise.std((2, 3), keepdim=True)
    return round_as_saved(noisy), 2 * mean_when_clipped((clean + 1) / 2, sigma / 2) - 1
