"""Estimating an image's noise: how strong it is, and how it is spread over frequency and colour."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.bundles.manifest import BANDS, Architecture
from ttc_tools.transport.spectra import BLOCK, Spectrum, blocks
from ttc_tools.transport.weights import Weights

GROUP = 192  # blocks from all over an image make one estimate
WORKING_NOISE = 0.2  # the critics see every image scaled to this deviation
_TINY = 1e-12


def random_blocks(x: Tensor) -> Tensor:
    """Blocks at random places in NCHW images. On a grid they would all meet a JPEG's own blocks in the same way."""
    tops, lefts = (torch.randint(side - BLOCK + 1, (len(x), GROUP), device=x.device) for side in x.shape[2:])
    return x.unfold(2, BLOCK, 1).unfold(3, BLOCK, 1)[torch.arange(len(x), device=x.device)[:, None], :, tops, lefts]


class BlockEstimator(Weights):
    """A small network over the statistics of a group of blocks. It learns which blocks show noise alone.

    An estimate is a row of log σ, then the conditions for the critics. Scaling or offsetting the image changes only σ.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.declare(architecture.estimator_shapes())
        self.spectrum = Spectrum(architecture.channels)

    def describe(self, noise: Tensor) -> Tensor:
        """The right estimate of NCHW noise that is known exactly."""
        cut = blocks(noise)
        local = cut.var((3, 4)).mean(2) + 4e-6  # no less than rounding to 8 bits would add
        variance = local.mean(1, keepdim=True)
        unevenness = (local / variance).sqrt().std(1, keepdim=True)
        shares = self.spectrum(cut).mean(1) / variance[..., None]
        if shares.shape[1] == 3:
            shares = torch.stack([shares[:, 0], shares[:, 1:].mean(1)], 1)
        return torch.cat([variance.log() / 2, 2 * unevenness, ((shares.flatten(1) + 0.05) / 1.05).log() / 3], 1)

    def features(self, cut: Tensor) -> Tensor:
        """For each block of (groups, blocks, C, 16, 16): its log deviation (−inf if constant), then other traits."""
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
        """One estimate for each group."""

        def dense(index: int, x: Tensor) -> Tensor:
            return F.linear(x, self[f"weight{index}"], self[f"bias{index}"])

        def pooled(scores: Tensor, values: Tensor) -> Tensor:
            return (scores.masked_fill(constant, -1e4).softmax(1) * values).sum(1, keepdim=True)

        constant = features[..., :1].isinf()
        level = features[..., :1].clamp(min=-14)
        relative = (level - pooled(-level, level)).clamp(-4, 4)
        first = dense(1, F.silu(dense(0, torch.cat([relative, features[..., 1:]], 2))))
        context = pooled(first[..., :1] - relative, first[..., 1:]).expand(-1, first.shape[1], -1)
        last = dense(4, F.silu(dense(3, F.silu(dense(2, torch.cat([first[..., 1:], context], 2))))))
        return pooled(last[..., :1] - relative, torch.cat([last[..., 1:2] + level, last[..., 2:]], 2))[:, 0]

    def estimate(self, cut: Tensor) -> Tensor | None:
        """One estimate for all the groups of an image, or None if they are constant."""
        features = self.features(cut)
        features = features[features[..., 0].isfinite().any(1)]
        return self(features).quantile(0.5, dim=0) if len(features) else None
