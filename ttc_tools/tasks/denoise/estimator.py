"""The noise estimator: a map of the noise's deviation, and a few numbers that tell the critics what it is like."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ttc_tools.bundles.manifest import BANK_SIZE, SLOTS, Architecture
from ttc_tools.ops.filters import binomial_blur
from ttc_tools.ops.layout import downsample, pad_replicate, pixel_unshuffle
from ttc_tools.runtime.precision import convolve
from ttc_tools.tasks.denoise.levels import repeat_rows
from ttc_tools.transport.critic import Conditions
from ttc_tools.transport.kernels import (
    BANK_PADDING,
    conv1x1,
    cosine_filters,
    to_fast_layout,
    unshuffle_kernel,
    zero_mean,
)
from ttc_tools.transport.weights import Network, StoredLayer

WORKING_NOISE = 0.2  # critics see all noise scaled to this deviation
MULTIPLE = 16  # of the sides of an image that is estimated
REACH = 48  # Given a summary, the map at a pixel depends on nothing further away than this.
_MOST_LOG_ENERGY = 11  # An edge that is stronger still says no more about the noise, and would drown out the rest.
_WIDTH, _SUMMARY = 64, 128  # These are the numbers of features at a place, and in a summary of the noise.


def make_conditions(log_sigma: Tensor, values: Tensor, architecture: Architecture) -> Conditions:
    """Return the critics' conditions from a half-size map of log σ, in the units of the image that they will get.

    `values` are the (N, count) numbers that say what kind of noise it is.
    """
    variances = [(2 * log_sigma).exp()]
    while 2 ** len(variances) < architecture.stride:
        variances.append(binomial_blur(downsample(variances[-1])))
    return Conditions(values, {2 << level: each.sqrt() / WORKING_NOISE for level, each in enumerate(variances)})


def patch_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Average (pictures × patches, D) values over each picture, with (pictures, patches) weights that may all be 0."""
    weights = (weights + 1e-9)[..., None]
    return (values.reshape(*weights.shape[:2], -1) * weights).sum(1) / weights.sum(1)


def _rms_norm(hidden: Tensor) -> Tensor:
    return hidden * (hidden.square().mean(1, keepdim=True) + 1).rsqrt()


class _Conv(StoredLayer):
    """This is a convolution that repeats the edges.

    Given (N, C) values and no image, one of side 1 is a dense layer.
    """

    def __init__(self, stored_as: str, inputs: int, outputs: int, side: int = 1, stride: int = 1) -> None:
        super().__init__(f"_{stored_as}", weight=(outputs, inputs, side, side), bias=(outputs,))
        self.side, self.stride = side, stride

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return F.linear(x, self.weight.flatten(1), self.bias)
        if self.side == 1:
            return conv1x1(x, to_fast_layout(self.weight), self.bias)
        return F.conv2d(pad_replicate(x, (self.side - 1) // 2), to_fast_layout(self.weight), self.bias, self.stride)


class _ResidualBlock(nn.Module):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.spatial = _Conv(f"open{number}", _WIDTH, _WIDTH, side=3)
        self.pointwise = _Conv(f"close{number}", _WIDTH, _WIDTH)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.pointwise(F.silu(self.spatial(_rms_norm(hidden))))


class _Attention(nn.Module):
    """Holds the layers of one turn of attention: places fill a few slots, which are summed up and read back."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.scores = _Conv(f"score{number}", _WIDTH, 2 * SLOTS)  # It scores each slot for filling and for reading.
        self.summarise = _Conv(f"mix{number}", _WIDTH * SLOTS, _SUMMARY)
        self.expand = _Conv(f"back{number}", _SUMMARY, _WIDTH * SLOTS)


class _LogEnergies(StoredLayer):
    """This is a bank of zero-mean filters at stride 2, for an image that has been halved `level` times."""

    def __init__(self, level: int, width: int) -> None:
        super().__init__(str(level), filters=(width, 3, BANK_SIZE, BANK_SIZE), floor=(width,))
        self.level = level

    def forward(self, image: Tensor, pooled: bool = False) -> Tensor:
        filters = unshuffle_kernel(zero_mean(self.filters) * 2**self.level, image.shape[1])
        energy = convolve(pixel_unshuffle(pad_replicate(image, BANK_PADDING)), filters, exact=True).square()
        energy = (downsample(energy) if pooled else energy) + self.floor.exp()[:, None, None]
        return energy.log().clamp(max=_MOST_LOG_ENERGY) / 3


class MapEstimator(Network):
    """This is a small network on the log energies of filters, and on brightness.

    It works at an eighth of the image's size. Every place reads one summary of the picture's noise, so that flat parts
    inform textured ones.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.learned_pooling = architecture.learned_pooling
        self.stem = _Conv("in", 32 + 21 + 3, 48)  # It takes two banks and the brightness, at a quarter of the size.
        self.reduce = _Conv("down", 48, _WIDTH, side=2, stride=2)
        self.coarse_stem = _Conv("coarse", 16, _WIDTH)
        self.to_map = _Conv("out", _WIDTH, 1 + 12)  # It gives a rough log σ, and features to refine that with.
        self.detail_hidden = _Conv("head", 12 + 3, 16)  # These two follow the brightness at half size.
        self.detail_output = _Conv("last", 16, 1)
        self.to_conditions = _Conv("conditions", _SUMMARY, architecture.conditions)
        self.blocks: Any = nn.ModuleList(map(_ResidualBlock, range(4)))  # Two encode, and one follows each turn.
        self.turns: Any = nn.ModuleList(map(_Attention, range(2)))
        self.banks: Any = nn.ModuleList([_LogEnergies(0, 32), _LogEnergies(1, 21), _LogEnergies(2, 16)])

    @torch.no_grad()
    def initialise(self) -> None:
        """Draw the weights that training starts from."""
        self.randomise()
        for bank in self.banks:
            bank.filters.copy_(cosine_filters(len(bank.filters), 3) / 2)
            bank.floor.fill_(-4)
        branches = [block.pointwise for block in self.blocks] + [turn.expand for turn in self.turns]
        for layer in (*branches, self.to_map, self.detail_output, self.to_conditions):
            layer.weight.mul_(0.2)  # so that the first estimate is the unit, which is near the mark

    def encode(self, x: Tensor, brightness: Tensor) -> Tensor:
        """Return (N, 64, H/8, W/8) local features of normalised NCHW images and their half-size brightness."""
        x, brightness = (each.contiguous(memory_format=torch.channels_last) for each in (x, brightness))
        half = downsample(x)
        fine = torch.cat([self.banks[0](x, pooled=True), self.banks[1](half), downsample(brightness)], 1)
        hidden = self.reduce(F.silu(self.stem(fine))) + self.coarse_stem(self.banks[2](downsample(half)))
        return self.blocks[1](self.blocks[0](hidden))

    def decode(
        self, hidden: Tensor, brightness: Tensor, *, weights: Tensor | None = None, summary: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return log σ in the images' unit, at half size, and the (N, 2, 128) summary of the noise that gave it.

        Unless that `summary` is given, each image makes its own in two turns of attention over its features. With
        (pictures, patches) `weights`, the images are patches, and at each turn those of a picture share their mean.
        """
        summaries = []
        for number, turn in enumerate(self.turns):
            normalised = _rms_norm(hidden)
            fill, read = turn.scores(normalised).flatten(2).chunk(2, 1)
            if summary is None:
                filled = fill.softmax(2) @ normalised.flatten(2).transpose(1, 2)
                own = F.silu(turn.summarise(filled.flatten(1)))
                summaries.append(own if weights is None else repeat_rows(patch_mean(own, weights), weights.shape[1]))
            else:
                summaries.append(summary[:, number])
            slots = turn.expand(summaries[number]).reshape(hidden.shape[0], SLOTS, -1)
            shared = (read.softmax(1).transpose(1, 2) @ slots).transpose(1, 2).reshape(hidden.shape)
            hidden = self.blocks[2 + number](hidden + shared)
        rough = F.interpolate(self.to_map(hidden), scale_factor=4, mode="bilinear")
        detail = self.detail_output(F.silu(self.detail_hidden(torch.cat([rough[:, 1:], brightness], 1))))
        # It is bounded, or the critics' exponentials would overflow on a clean image.
        return 1 + 7 * ((rough[:, :1] + detail - 1) / 7).tanh(), torch.stack(summaries, 1)

    def conditions(self, summary: Tensor) -> Tensor:
        """Return the numbers, from −2 to 2, that tell the critics what kind of noise a summary describes."""
        return 2 * (self.to_conditions(summary[:, 1]) / 2).tanh()
