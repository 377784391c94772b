"""The noise estimator of version 1 bundles, which gives one deviation for all the planes of a channel."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import BANDS, Architecture
from ttc_tools.ops.pixels import Scale, as_signed, to_float, with_channels
from ttc_tools.ops.spectra import BLOCK, Spectrum, split_blocks
from ttc_tools.planes.planes import Plane
from ttc_tools.tasks.denoise.estimator import WORKING_NOISE
from ttc_tools.tasks.denoise.inference.noise import Noise
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.weights import Dense, Network

GROUP = 192  # blocks from all over an image make one estimate
_MOST_GROUPS = 15
_PLASTIC_STEPS = np.array([0.7548776662, 0.5698402910])  # multiples of these cover a square evenly
_TINY = 1e-12


class BlockEstimator(Network):
    """This is a small network over the statistics of a group of blocks. It learns which blocks show noise alone.

    An estimate is a row of log σ, then the conditions for the critics. Scaling or offsetting the image changes only σ.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        # Each network gives a block a score for the attention, and then values to pool.
        self.first = nn.Sequential(Dense(0, BANDS * architecture.channels + 4, 64), nn.SiLU(), Dense(1, 64, 1 + 64))
        head = Dense(4, 64, 2 + architecture.conditions)
        self.second = nn.Sequential(Dense(2, 2 * 64, 64), nn.SiLU(), Dense(3, 64, 64), nn.SiLU(), head)
        self.spectrum = Spectrum(architecture.channels)

    def describe(self, noise: Tensor) -> Tensor:
        """Return the right estimate for NCHW noise that is known exactly."""
        cut = split_blocks(noise)
        local = cut.var((3, 4)).mean(2) + 4e-6  # no less than rounding to 8 bits would add
        variance = local.mean(1, keepdim=True)
        unevenness = (local / variance).sqrt().std(1, keepdim=True)
        shares = self.spectrum(cut).mean(1) / variance[..., None]
        if shares.shape[1] == 3:
            shares = torch.stack([shares[:, 0], shares[:, 1:].mean(1)], 1)
        return torch.cat([variance.log() / 2, 2 * unevenness, ((shares.flatten(1) + 0.05) / 1.05).log() / 3], 1)

    def features(self, cut: Tensor) -> Tensor:
        """Return the features of (groups, blocks, C, 16, 16) blocks.

        The first is the log deviation, or −inf if constant.
        """
        low, high = cut.amin((3, 4), keepdim=True), cut.amax((3, 4), keepdim=True)
        clipped = ((cut == low) | (cut == high)).float().mean((2, 3, 4))
        energy = self.spectrum(cut).flatten(2)
        detail = energy.unflatten(2, (-1, BANDS))[..., 2:].mean((2, 3)) + _TINY
        logs = (energy + 1e-3 * detail[..., None]).log() / 2
        level = logs.mean(2)
        shape = logs - level[..., None]
        steps = cut.mean(2).diff(dim=-1).abs()
        peakedness = ((steps.square().mean((2, 3)) + _TINY) / (steps.mean((2, 3)).square() + _TINY)).log()
        brightness = cut.mean((2, 3, 4))
        contrast = (
            (brightness - brightness.mean(1, keepdim=True)) / (10 * detail.sqrt().mean(1, keepdim=True))
        ).asinh()
        level = level.masked_fill((high == low).flatten(2).all(2), -torch.inf)
        return torch.cat([torch.stack([level, 2 * clipped, 2 * peakedness - 1, contrast], 2), shape], 2)

    def forward(self, features: Tensor) -> Tensor:
        """Return one estimate for each group of blocks, from their features."""

        def pooled(scores: Tensor, values: Tensor) -> Tensor:
            return (scores.masked_fill(constant, -1e4).softmax(1) * values).sum(1, keepdim=True)

        constant = features[..., :1].isinf()
        level = features[..., :1].clamp(min=-14)
        relative = (level - pooled(-level, level)).clamp(-4, 4)
        first = self.first(torch.cat([relative, features[..., 1:]], 2))
        context = pooled(first[..., :1] - relative, first[..., 1:]).expand(-1, first.shape[1], -1)
        last = self.second(torch.cat([first[..., 1:], context], 2))
        return pooled(last[..., :1] - relative, torch.cat([last[..., 1:2] + level, last[..., 2:]], 2))[:, 0]

    def estimate(self, cut: Tensor) -> Tensor | None:
        """Return the median estimate over all the groups of an image, or None if they are constant."""
        features = self.features(cut)
        features = features[features[..., 0].isfinite().any(1)]
        return self(features).quantile(0.5, dim=0) if len(features) else None


def _windows(plane: Tensor) -> Tensor:
    return plane.unfold(0, BLOCK, 1).unfold(1, BLOCK, 1)


def _corners(plane: Plane, places: np.ndarray) -> Tensor:
    """Return the corners of blocks at `places` in the unit square, or of others if those would show what is hidden."""
    room, device = np.maximum(np.array(plane.pixels.shape[:2]) - BLOCK, 0) + 1, plane.pixels.device
    if plane.hidden is not None and min(plane.pixels.shape[:2]) >= BLOCK:
        spare = np.modf(np.arange(32 * len(places))[:, None] * _PLASTIC_STEPS)[0] * room
        corners = torch.from_numpy(spare).long().to(device)
        hidden = _windows(plane.hidden.any(2))[*corners.T].sum((1, 2))
        # Some blocks at least: where specks are hidden all over, none is free of them.
        corners = corners[hidden <= hidden.sort()[0][len(places) // 8]]
        return corners[torch.arange(len(places), device=device) % len(corners)]
    return torch.from_numpy(places * room).long().to(device)


def _sample_blocks(planes: Sequence[Plane]) -> Tensor:
    """Return groups of blocks from fixed places all over equally sized planes, stacked as one tall HWC image."""
    planes = planes[:: math.ceil(len(planes) / 16)]
    height, width, channels = planes[0].pixels.shape
    count = GROUP * min(max(len(planes) * height * width // (GROUP * BLOCK**2), 3), _MOST_GROUPS)
    places = np.modf(np.arange(count)[:, None] * _PLASTIC_STEPS)[0]
    cut = as_signed(planes[0].pixels).new_empty(count, BLOCK, BLOCK, channels)
    for index, plane in enumerate(planes):
        share, pixels = slice(index, None, len(planes)), as_signed(plane.pixels)
        if min(height, width) < BLOCK:
            pixels = pixels.repeat(math.ceil(BLOCK / height), math.ceil(BLOCK / width), 1)
        cut[share] = _windows(pixels)[*_corners(plane, places[share]).T].movedim(1, -1)
    return cut.flatten(0, 1).view(planes[0].pixels.dtype)


def estimate_shared_noise(stack: Stack, planes: Sequence[Plane], sigma: float | None) -> Noise | None:
    """Return one estimate for all of some planes, or None if they have no noise.

    A `sigma`, in the planes' own units, stands for white noise of that deviation.
    """
    estimator, channels, cut = stack.helper("estimator"), stack.architecture.channels, _sample_blocks(planes)
    if sigma == 0:
        return None
    sample = to_float(cut[::7, ::5]).double()
    centre = sample.quantile(0.5).item()
    if sigma is None:
        spread = (sample - centre).abs()
        rough = Scale(centre, float(spread.quantile(0.9) or spread.max() or 1))
        x = with_channels(stack.place(rough.tensor(cut)), channels)[0]
        estimate = estimator.estimate(x.unflatten(1, (-1, GROUP, BLOCK)).movedim(0, 2).contiguous())
        if estimate is None or not estimate.isfinite().all():
            return None
        sigma = rough.radius * math.exp(estimate[0])
    else:
        white = torch.randn(1, planes[0].pixels.shape[2], 128, 128, generator=torch.Generator().manual_seed(0))
        estimate = estimator.describe(stack.place(with_channels(white, channels)))[0]
    return Noise(Scale(centre, sigma / WORKING_NOISE), estimate[None, 1:])
