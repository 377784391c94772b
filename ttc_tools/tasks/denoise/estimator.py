"""The noise estimator: a map of the noise's deviation, and a few numbers that tell the critics what it is like."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.bundles.manifest import SLOTS, Architecture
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
from ttc_tools.transport.weights import Weights

WORKING_NOISE = 0.2  # critics see all noise scaled to this deviation
MULTIPLE = 16  # of the sides of an image that is estimated
REACH = 48  # Given a summary, the map at a pixel depends on nothing further away than this.
_MOST_LOG_ENERGY = 11  # An edge that is stronger still says no more about the noise, and would drown out the rest.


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


class MapEstimator(Weights):
    """A small network on the log energies of filters, and on brightness. It works at an eighth of the image's size.

    Every place reads one summary of the picture's noise, so that flat parts inform textured ones.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.learned_pooling = architecture.learned_pooling
        self.declare(architecture.estimator_shapes())

    @torch.no_grad()
    def initialise(self) -> None:
        """Draw the weights that training starts from."""
        self.randomise()
        for name, parameter in self.named_parameters():
            if name.startswith("filters"):
                parameter.copy_(cosine_filters(len(parameter), 3) / 2)
            elif name.startswith("floor"):
                parameter.fill_(-4)
            elif name.startswith(("weight_close", "weight_back", "weight_out", "weight_conditions", "weight_last")):
                parameter.mul_(0.2)  # so that the first estimate is the unit, which is near the mark

    def _convolve(self, name: str, hidden: Tensor, stride: int = 1) -> Tensor:
        weight = self[f"weight_{name}"]
        if weight.shape[2] == 1:
            return conv1x1(hidden, to_fast_layout(weight), self[f"bias_{name}"])
        if weight.shape[2] == 3:
            hidden = pad_replicate(hidden, 1)
        return F.conv2d(hidden, to_fast_layout(weight), self[f"bias_{name}"], stride)

    def _dense(self, name: str, values: Tensor) -> Tensor:
        return F.linear(values, self[f"weight_{name}"].flatten(1), self[f"bias_{name}"])

    def _log_energies(self, level: int, image: Tensor, pooled: bool = False) -> Tensor:
        filters = unshuffle_kernel(zero_mean(self[f"filters{level}"]) * 2**level, image.shape[1])
        energy = convolve(pixel_unshuffle(pad_replicate(image, BANK_PADDING)), filters, exact=True).square()
        energy = (downsample(energy) if pooled else energy) + self[f"floor{level}"].exp()[:, None, None]
        return energy.log().clamp(max=_MOST_LOG_ENERGY) / 3

    def _residual_block(self, block: int, hidden: Tensor) -> Tensor:
        return hidden + self._convolve(f"close{block}", F.silu(self._convolve(f"open{block}", _rms_norm(hidden))))

    def encode(self, x: Tensor, brightness: Tensor) -> Tensor:
        """Return local features, at an eighth of the size, of normalised NCHW images and their brightness."""
        x, brightness = (each.contiguous(memory_format=torch.channels_last) for each in (x, brightness))
        half = downsample(x)
        fine = torch.cat(
            [self._log_energies(0, x, pooled=True), self._log_energies(1, half), downsample(brightness)], 1
        )
        hidden = self._convolve("down", F.silu(self._convolve("in", fine)), 2)
        hidden = hidden + self._convolve("coarse", self._log_energies(2, downsample(half)))
        return self._residual_block(1, self._residual_block(0, hidden))

    def decode(
        self, hidden: Tensor, brightness: Tensor, *, weights: Tensor | None = None, summary: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return log σ in the images' unit, at half size, and the (N, 2, 128) summary of the noise that gave it.

        Unless that `summary` is given, each image makes its own in two turns of attention over its features. With
        (pictures, patches) `weights`, the images are patches, and at each turn those of a picture share their mean.
        """
        summaries = []
        for turn in range(2):
            bounded = _rms_norm(hidden)
            gather, read = self._convolve(f"score{turn}", bounded).flatten(2).chunk(2, 1)
            if summary is None:
                gathered = gather.softmax(2) @ bounded.flatten(2).transpose(1, 2)
                own = F.silu(self._dense(f"mix{turn}", gathered.flatten(1)))
                summaries.append(own if weights is None else repeat_rows(patch_mean(own, weights), weights.shape[1]))
            else:
                summaries.append(summary[:, turn])
            slots = self._dense(f"back{turn}", summaries[turn]).reshape(hidden.shape[0], SLOTS, -1)
            shared = (read.softmax(1).transpose(1, 2) @ slots).transpose(1, 2).reshape(hidden.shape)
            hidden = self._residual_block(2 + turn, hidden + shared)
        out = F.interpolate(self._convolve("out", hidden), scale_factor=4, mode="bilinear")
        detail = self._convolve("last", F.silu(self._convolve("head", torch.cat([out[:, 1:], brightness], 1))))
        # It is bounded, or the critics' exponentials would overflow on a clean image.
        return 1 + 7 * ((out[:, :1] + detail - 1) / 7).tanh(), torch.stack(summaries, 1)

    def conditions(self, summary: Tensor) -> Tensor:
        """Return the numbers, from −2 to 2, that tell the critics what kind of noise a summary describes."""
        return 2 * (self._dense("conditions", summary[:, 1]) / 2).tanh()
