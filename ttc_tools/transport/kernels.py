"""A filter-bank critic's weights, in the form that its convolutions take."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.bundles.manifest import BANK_SIZE, Architecture, Layer
from ttc_tools.ops.layout import pixel_unshuffle
from ttc_tools.ops.spectra import colour_basis, cosine_basis
from ttc_tools.transport.weights import StoredLayer

BANK_PADDING = BANK_SIZE // 2 - 1
_LANES = 8  # a convolution with 12 outputs takes longer than one with 16


def cosine_filters(count: int, channels: int) -> Tensor:
    """Return the `count` lowest non-constant DCT filters, as (count, channels, 6, 6), to start a bank from.

    Luma gets finer ones than chroma. If there are too few, random mixtures of them make up the number.
    """
    waves, colours = cosine_basis(BANK_SIZE), colour_basis(channels)
    order = [(c, i, j) for c in range(channels) for i in range(BANK_SIZE) for j in range(BANK_SIZE) if i + j]
    order.sort(key=lambda index: (index[1] + index[2]) * (1.7 if index[0] else 1))
    filters = torch.stack([colours[c, :, None, None] * waves[i, :, None] * waves[j] for c, i, j in order])[:count]
    mixtures = torch.randn(count - len(filters), len(filters)) / math.sqrt(len(filters))
    return torch.cat([filters, torch.tensordot(mixtures, filters, 1)])


def zero_mean(kernel: Tensor) -> Tensor:
    """Subtract the mean of each filter in each channel, so that it does not respond to a constant."""
    return kernel - kernel.mean((2, 3), keepdim=True)


def to_fast_layout(kernel: Tensor) -> Tensor:
    """Return a kernel with its channels last in memory, which is quickest.

    On MPS it is plainly contiguous, since other layouts can give wrong results there.
    """
    return kernel.contiguous(memory_format=torch.contiguous_format if kernel.is_mps else torch.channels_last)


def conv1x1(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a 1×1 convolution. Dilating it changes nothing, but keeps a single thread off a path a third as fast."""
    dilated = x.is_cpu and not (torch.is_grad_enabled() or torch.jit.is_tracing())
    return F.conv2d(x, kernel, bias, dilation=2 if dilated else 1)


def unshuffle_kernel(kernel: Tensor, channels: int) -> Tensor:
    """Rearrange a kernel of stride 2 for images of so many `channels` that went through `pixel_unshuffle`.

    For a grey image, a colour kernel's three parts are added up.
    """
    joined = pixel_unshuffle(kernel if kernel.shape[1] == channels else kernel.sum(1, keepdim=True))
    return to_fast_layout(joined.reshape([*map(int, joined.shape)]))  # a trace must know a kernel's shape


def _pad_lanes(kernel: Tensor) -> Tensor:
    """Pad a kernel's inputs, which are its transpose's outputs, with zeros to a number that is quick to compute."""
    return to_fast_layout(F.pad(kernel, [0, 0, 0, 0, 0, -kernel.shape[1] % _LANES]))


@dataclass
class Kernels:
    """These are the kernels of one layer. Those named `back` are for the transposed convolutions of the gradient."""

    layer: Layer
    scale: int  # image pixels to one of this layer's
    padding: int
    skip: bool  # its input is added to its output
    unshuffles: bool  # the convolution sees the image, at stride 2
    readout: Tensor  # (width, 1, 1): each output's weight in u
    convolution: Tensor | None = None
    back: Tensor | None = None  # for its transpose, where that gives cells
    closing: Tensor | None = None  # the 1×1 convolution that ends a residual layer
    closing_back: Tensor | None = None
    bank: Tensor | None = None  # zero-mean filters that see the image at this layer's scale
    bank_back: Tensor | None = None


def prepare_kernels(
    stored: Iterable[StoredLayer], form: Architecture, channels: int, hidden: torch.dtype
) -> list[Kernels]:
    """Return each layer's kernels for images of so many `channels`.

    Layers that do not see the image itself are of the type `hidden`.
    """
    scale, inputs, layers, share = 1, 0, [], channels / form.channels
    for index, (layer, weights) in enumerate(zip(form.layers, stored, strict=True)):
        scale *= layer.stride
        skip = not layer.dense and layer.stride == 1 and layer.width == inputs
        even = layer.stride == 2 and not any(side % 2 for side in (layer.kernel, *(form.size or ())))
        readout = (weights.readout[:, None, None] * max(scale / 2, 1)).to(hidden)
        kernels = Kernels(layer, scale, max(layer.kernel - 1, 0) // 2, skip, even and not index, readout)
        if layer.kernel or layer.dense:
            weight = weights.weight
            if index == 0:
                weight = form.gain * (zero_mean(weight) if form.keeps_mean else weight)
            if form.smooth_strides and layer.stride == 2:
                weight = F.avg_pool2d(F.pad(weight, [1] * 4), 2, stride=1)
            if kernels.unshuffles:
                kernels.convolution = unshuffle_kernel(weight, channels)
                kernels.back = _pad_lanes(kernels.convolution * share)
            else:
                kernels.convolution = to_fast_layout(weight.to(hidden) if index else weight)
        if layer.residual:
            closing = weights.weight_out.to(hidden)
            kernels.closing, kernels.closing_back = to_fast_layout(closing), to_fast_layout(closing.transpose(0, 1))
        if layer.bank:
            kernels.bank = unshuffle_kernel(zero_mean(weights.filters) * (2 * form.gain * scale), channels)
            kernels.bank_back = _pad_lanes(kernels.bank * (8 * share / scale**2))
        layers.append(kernels)
        inputs = layer.width
    return layers
