"""Opponent colours, the discrete cosine transform (DCT), and the energy of an image's blocks in both."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.bundles.manifest import BANDS

BLOCK = 16


def colour_basis(channels: int) -> Tensor:
    """Return an orthonormal matrix whose rows are luma and, for three channels, two opponent colours."""
    return F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]])[:channels, :channels], dim=1)


def cosine_basis(size: int) -> Tensor:
    """Return the orthonormal DCT-II matrix of this size, with one frequency in each row."""
    at = torch.arange(size)
    return F.normalize(torch.cos(math.pi * (at + 0.5) * at[:, None] / size), dim=1)


def split_blocks(x: Tensor, side: int = BLOCK, step: int | None = None) -> Tensor:
    """Cut NCHW images into square blocks, as (N, blocks, C, side, side).

    They are `step` apart, or else side by side. Any remainder at the edges is left out.
    """
    return x.unfold(2, side, step or side).unfold(3, side, step or side).flatten(2, 3).transpose(1, 2)


def hann_window(size: Sequence[int], device: torch.device) -> Tensor:
    """Return a Hann window of this height and width, without the zeros at its ends."""
    return torch.outer(*(torch.hann_window(side + 2, periodic=False, device=device)[1:-1] for side in size))


def block_spectra(x: Tensor, side: int) -> Tensor:
    """Return the Fourier transforms of half-overlapping blocks of NCHW images, as (N, blocks, C, side, side / 2 + 1).

    Each block loses its mean, and is windowed so that white noise has its variance as its power.
    """
    window, cut = hann_window((side, side), x.device), split_blocks(x, side, side // 2)
    return torch.fft.rfft2((cut - cut.mean((3, 4), keepdim=True)) * (window / window.norm()))


class Spectrum(torch.nn.Module):
    """Measures the mean energy of blocks in each frequency band of each opponent colour.

    White noise gives its variance in every band.
    """

    colours: Tensor
    waves: Tensor
    bands: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        at = torch.arange(BLOCK).float()
        band = torch.bucketize(torch.hypot(at[:, None], at), torch.tensor([0.5, 1.5, 2.9, 5.1, 8.1, 12.1]))
        members = F.one_hot(band.flatten(), BANDS + 1)[:, 1:].float()
        self.register_buffer("colours", colour_basis(channels), persistent=False)
        self.register_buffer("waves", cosine_basis(BLOCK), persistent=False)
        self.register_buffer("bands", members / members.sum(0), persistent=False)

    def forward(self, cut: Tensor) -> Tensor:
        """Return the (..., C, bands) energies of (..., C, 16, 16) blocks."""
        cut = cut - cut.mean((-2, -1), keepdim=True)
        cosines = (self.waves @ cut @ self.waves.T).flatten(-2)
        return (self.colours @ cosines).square() @ self.bands
