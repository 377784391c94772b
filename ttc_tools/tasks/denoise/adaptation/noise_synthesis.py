"""Laying a source's noise on clean pictures.

Critics learn every difference between two folders, sharpness and contrast too. These pairs differ only by noise.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.tasks.denoise.adaptation.noise_fit import Harvest, deviation_at
from ttc_tools.tasks.denoise.training.degradations import as_saved, jpeg_pair
from ttc_tools.tasks.denoise.training.simulation.draws import (
    filtered,
    grey,
    log_uniform,
    mixed,
    pick,
    sometimes,
    uniform,
)
from ttc_tools.tasks.denoise.training.simulation.files import mean_when_clipped
from ttc_tools.training.corpus import Corpus

_CLEAN = 0.04  # of the pairs have no noise, so that a clean image is still left alone
_SPREAD = (0.75, 1.4)


def _any_of(values: Tensor, count: int) -> Tensor:
    return values[torch.randint(len(values), (count,), device=values.device)]


def _bands(offsets: Tensor, like: Tensor, axis: int) -> Tensor:
    """Measured offsets with new signs and places, so that they cannot be learned by heart."""
    first, second = (
        _any_of(offsets, len(like)).roll(round(pick(0, 999)), axis) * uniform(like, -1, 1).sign() for _ in range(2)
    )
    return ((first + second) / 2**0.5).narrow(axis, 0, like.shape[axis])


def laid_on(clean: Tensor, harvest: Harvest, source: Corpus) -> tuple[Tensor, Tensor]:
    """Pairs with fresh noise like the source's, saved as its files were."""
    size, lags = clean.shape[2], _any_of(harvest["correlations"], len(clean))
    lags = F.pad(lags, [0, size - lags.shape[2]] * 2).roll((-lags.shape[2] // 2,) * 2, (2, 3))
    response = torch.fft.rfft2(lags).real.clamp(min=0).sqrt()
    # Other shots have more or less colour noise than these, and more or less noise in all.
    response[:, 1:] *= log_uniform(clean, *_SPREAD) ** 0.6
    noise = mixed(harvest["colours"].T, filtered(torch.randn_like(clean), response))
    clean = torch.where((noise - grey(noise)).std((1, 2, 3), keepdim=True) < 1e-5, grey(clean), clean)
    gain = log_uniform(clean, *_SPREAD) * ~sometimes(clean, _CLEAN)
    deviation = gain * deviation_at(harvest, clean) ** uniform(clean, 0.8, 1.2)
    bands = gain * (_bands(harvest["columns"], clean, 3) + _bands(harvest["rows"], clean, 2))
    if not source.eight_bit:
        return clean + bands + noise * deviation, clean
    # The noise was measured after clipping had taken some of it, and is about to be clipped again.
    clean, wanted = clean.clamp(-1, 1), noise * deviation
    left = (clean + wanted).clamp(-1, 1) - clean
    deviation = deviation * (wanted.std((1, 2, 3), keepdim=True) / (left.std((1, 2, 3), keepdim=True) + 1e-9)) ** 1.3
    noisy = clean + bands + noise * deviation
    if source.jpeg_quality:
        return jpeg_pair(noisy, clean, min(round(source.jpeg_quality + pick(-3, 12)), 100))
    sigma = deviation * noise.std((2, 3), keepdim=True)
    return as_saved(noisy), 2 * mean_when_clipped((clean + 1) / 2, sigma / 2) - 1
