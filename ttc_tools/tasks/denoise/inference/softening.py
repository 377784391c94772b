"""Keeping a result soft where the signal is far below the noise, as it is for cryo-EM particles.

The critics have learned that pictures have edges, and would give such a signal sharp ones that the data do not support.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import binomial_blur, gaussian_blur
from ttc_tools.ops.pixels import ramp
from ttc_tools.ops.spectra import block_spectra
from ttc_tools.planes.guesses import sample_bands

_BLOCK = 32
_FINE = 1 / 12  # Detail is fine from so many cycles a pixel.
_BLUR = 3.0  # A Gaussian of so many pixels takes that detail out.
_SIGNAL = (0.08, 0.16)  # A signal is no longer far below the noise as its share of that variance rises so.
_LATTICE = (1.4, 2.0)  # Fine detail is real if its strongest frequency rises so over the rest, beyond chance.
_STANDS_OUT = (0.5, 1.0)  # It is real too in a place where it rises to so many deviations of the noise, as a star does.


def measure_softness(pixels: Tensor) -> float:
    """Return 1 for a grey HWC plane that is nearly all white noise and holds no lattice, and 0 for any other."""
    height, width, channels = pixels.shape
    if channels > 1 or min(height, width) < 2 * _BLOCK:
        return 0
    bands = sample_bands(pixels, None, 2 * _BLOCK).movedim(3, 1)
    spectra = block_spectra(bands, _BLOCK).flatten(0, 2)
    down, across = (each(_BLOCK, device=pixels.device) for each in (torch.fft.fftfreq, torch.fft.rfftfreq))
    power = spectra.abs().square().mean(0)[down[:, None].hypot(across) >= _FINE]
    chance = 1 + 4.5 / len(spectra) ** 0.5  # The strongest of 500 frequencies of white noise is about so strong.
    signal, lattice = bands.var() / power.mean() - 1, power.max() / (chance * power.mean())
    return 1 - ramp(signal, _SIGNAL).maximum(ramp(lattice, _LATTICE)).nan_to_num(1).item()


def soften(results: Tensor, log_sigma: Tensor, softness: Tensor) -> Tensor:
    """Take each NCHW result's `softness` of its fine detail out, but for what stands out of the noise.

    `log_sigma` is the half-size map of that noise, in the same units.
    """
    detail = results - gaussian_blur(results, _BLUR)
    peaks = F.max_pool2d(detail.abs().amax(1, keepdim=True), 8, stride=2, padding=3) / log_sigma.exp()
    kept = F.interpolate(binomial_blur(ramp(peaks, _STANDS_OUT)), scale_factor=2, mode="bilinear")
    return results - softness * (1 - kept) * detail
