"""The noise estimator: a map of the noise's deviation, and a few numbers that tell the critics what it is like."""

from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.bundles.manifest import SLOTS, Architecture
from ttc_tools.transport.cells import cells, edged, halved
from ttc_tools.transport.critic import Conditions
from ttc_tools.transport.filters import softened
from ttc_tools.transport.kernels import BANK_PADDING, cosine_filters, laid_out, on_cells, pointwise, zero_mean
from ttc_tools.transport.precision import filtered
from ttc_tools.transport.weights import Weights

WORKING_NOISE = 0.2  # critics see all noise scaled to this deviation
MULTIPLE = 16  # of the sides of an image that is estimated
_WIDEST = 300  # units of brightness. It has learned no wider range, and would find no noise in one.
_DEEP = 1200  # units. An enlarged 8-bit photo nears this range; only beyond it are bright parts held back further.


class Normalised(NamedTuple):
    """NCHW images with their scale and offset taken out, so that these change nothing."""

    x: Tensor
    brightness: Tensor  # three views of it, at half size
    centre: Tensor
    unit: Tensor  # the typical size of the finest detail, noise included


def _grey(x: Tensor) -> Tensor:
    """With channels last, a sum of them is many times quicker than `mean`."""
    return reduce(torch.add, x.split(1, 1)) / x.shape[1]


def _asinh(x: Tensor) -> Tensor:
    """torch's own cannot be exported."""
    return x.sign() * (x.abs() + (x.square() + 1).sqrt()).log()


def normalised(images: Tensor) -> Normalised:
    centre = images.mean((1, 2, 3), keepdim=True)
    x = images - centre
    energy = F.avg_pool2d(_grey((x - softened(x)).square()), 8)
    live = energy > 1e-6 * energy.mean((2, 3), keepdim=True)
    unit = (((energy + 1e-30).log() * live).sum((2, 3), True) / live.sum((2, 3), True).clamp(min=1) / 2).exp()
    unit = torch.maximum(unit, 1e-5 * x.abs().amax((1, 2, 3), keepdim=True))
    x = x / unit
    light = softened(halved(_grey(x)))
    ranked = F.avg_pool2d(light, 4).flatten(1).sort(1)[0][..., None, None]
    spare = ranked.shape[1] // 100
    low, high = ranked[:, spare, None], ranked[:, -1 - spare, None]
    most = (_WIDEST * (_DEEP / (high - low + 1)) ** 2).clamp(_WIDEST / 5, _WIDEST)
    views = [_asinh(gap.minimum(most).maximum(-most)) / 3 for gap in (light - low, high - light)]
    views.append(((light - low) / (high - low + 1)).clamp(-0.5, 3))
    return Normalised(x, torch.cat(views, 1), centre, unit)


def conditions_of(log_sigma: Tensor, values: Tensor, architecture: Architecture) -> Conditions:
    """From a half-size map of log σ, in the units of the image that the critics will get."""
    variances = [(2 * log_sigma).exp()]
    while 2 ** len(variances) < architecture.stride:
        variances.append(softened(halved(variances[-1])))
    return Conditions(values, {2 << level: each.sqrt() / WORKING_NOISE for level, each in enumerate(variances)})


def _bounded(hidden: Tensor) -> Tensor:
    return hidden * (hidden.square().mean(1, keepdim=True) + 1).rsqrt()


class MapEstimator(Weights):
    """A small network on the log energies of filters, and on brightness. It works at an eighth of the image's size.

    Slots gather from the whole image and every place reads them back, so that flat parts inform textured ones.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.declare(architecture.estimator_shapes())

    @torch.no_grad()
    def initialise(self) -> None:
        self.randomise()
        for name, parameter in self.named_parameters():
            if name.startswith("filters"):
                parameter.copy_(cosine_filters(len(parameter), 3) / 2)
            elif name.startswith("floor"):
                parameter.fill_(-4)
            elif name.startswith(("weight_close", "weight_back", "weight_out", "weight_conditions", "weight_last")):
                parameter.mul_(0.2)  # so that the first estimate is the unit, which is near the mark

    def _convolved(self, name: str, hidden: Tensor, stride: int = 1) -> Tensor:
        weight = self[f"weight_{name}"]
        if weight.shape[2] == 1:
            return pointwise(hidden, laid_out(weight), self[f"bias_{name}"])
        if weight.shape[2] == 3:
            hidden = edged(hidden, 1)
        return F.conv2d(hidden, laid_out(weight), self[f"bias_{name}"], stride)

    def _dense(self, name: str, values: Tensor) -> Tensor:
        return F.linear(values, self[f"weight_{name}"].flatten(1), self[f"bias_{name}"])

    def _energies(self, level: int, image: Tensor, most: Tensor, pooled: bool = False) -> Tensor:
        filters = on_cells(zero_mean(self[f"filters{level}"]) * 2**level, image.shape[1])
        energy = filtered(cells(edged(image, BANK_PADDING)), filters, exact=True).square()
        energy = (halved(energy) if pooled else energy) + self[f"floor{level}"].exp()[:, None, None]
        return energy.log().minimum(most) / 3

    def _shared(self, turn: int, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """What each place reads from the slots, and the summary of the image that they were filled from."""
        bounded = _bounded(hidden)
        gather, read = self._convolved(f"score{turn}", bounded).flatten(2).chunk(2, 1)
        summary = F.silu(self._dense(f"mix{turn}", (gather.softmax(2) @ bounded.flatten(2).transpose(1, 2)).flatten(1)))
        slots = self._dense(f"back{turn}", summary).reshape(summary.shape[0], SLOTS, -1)
        return (read.softmax(1).transpose(1, 2) @ slots).transpose(1, 2).reshape(hidden.shape), summary

    def forward(self, x: Tensor, brightness: Tensor) -> tuple[Tensor, Tensor]:
        """From the first two parts of `Normalised` to log σ in that unit, at half size, and the conditions."""
        x, brightness = (each.contiguous(memory_format=torch.channels_last) for each in (x, brightness))
        half = halved(x)
        most = 10 + 90 * (half.abs().amax((1, 2, 3), keepdim=True) < _DEEP).to(x)  # of a log energy
        fine = torch.cat(
            [self._energies(0, x, most, pooled=True), self._energies(1, half, most), halved(brightness)], 1
        )
        hidden = self._convolved("down", F.silu(self._convolved("in", fine)), 2)
        hidden = hidden + self._convolved("coarse", self._energies(2, halved(half), most))
        for block in range(4):
            hidden = hidden + self._convolved(
                f"close{block}", F.silu(self._convolved(f"open{block}", _bounded(hidden)))
            )
            if block in (1, 2):
                shared, summary = self._shared(block - 1, hidden)
                hidden = hidden + shared
        out = F.interpolate(self._convolved("out", hidden), scale_factor=4, mode="bilinear")
        detail = self._convolved("last", F.silu(self._convolved("head", torch.cat([out[:, 1:], brightness], 1))))
        # Both are bounded, or the critics' exponentials would overflow on a clean image.
        return 1 + 7 * ((out[:, :1] + detail - 1) / 7).tanh(), 2 * (self._dense("conditions", summary) / 2).tanh()
