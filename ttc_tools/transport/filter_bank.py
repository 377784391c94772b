"""This project's critic: small, smooth, with banks of log-energy filters, and a gradient in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Architecture
from ttc_tools.ops.layout import (
    add_upsampled,
    downsample,
    pad_replicate,
    pad_replicate_transpose,
    pixel_shuffle,
    pixel_unshuffle,
)
from ttc_tools.runtime.precision import convolve, hidden_type
from ttc_tools.transport.critic import Conditions, Critic
from ttc_tools.transport.kernels import BANK_PADDING, Kernels, conv1x1, cosine_filters, prepare_kernels
from ttc_tools.transport.weights import Network, StoredLayer

Terms = tuple[slice, slice] | None


def _flatten(x: Tensor) -> Tensor:
    """Return (N, H × W × C) values, which is a view if the channels are last in memory."""
    return x.movedim(1, -1).flatten(1)


def _reusable(tensor: Tensor) -> Tensor | None:
    """Return a tensor as memory to write a result into, or None if autograd may still want what is in it.

    Reusing memory keeps a tile in the processor's cache.
    """
    return None if torch.is_grad_enabled() else tensor


def _silu_backward(upstream: Tensor, response: Tensor) -> Tensor:
    """Return the derivative by a SiLU's input. It takes one pass, unless it is to be differentiated in turn."""
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(upstream.to(response.dtype).expand_as(response), response)
    gate = response.sigmoid()
    return upstream * torch.lerp(response * gate, gate.new_ones(()), gate)


def _convolve_layer(kernels: Kernels, inputs: Tensor, first: bool) -> Tensor:
    """Apply a layer's convolution. The `first` layer sees the image, whose edge is repeated."""
    kernel, layer = kernels.convolution, kernels.layer
    assert kernel is not None
    if kernels.unshuffles:
        return F.conv2d(pixel_unshuffle(pad_replicate(inputs, kernels.padding)), kernel)
    if layer.dense:  # as a product: a convolution's derivative takes many times as long
        return F.linear(_flatten(inputs), _flatten(kernel))[..., None, None]
    if first:
        return F.conv2d(pad_replicate(inputs, kernels.padding), kernel, None, layer.stride)
    return F.conv2d(inputs, kernel, None, layer.stride, kernels.padding)


def _convolve_layer_transpose(kernels: Kernels, local: Tensor, shape: torch.Size, first: bool) -> Tensor:
    """Apply the transpose of a layer's convolution, whose input had this `shape`.

    Onto few channels, torch's transpose of a strided convolution is slow, so `pixel_shuffle` is used there.
    """
    kernel, padding, layer = kernels.convolution, kernels.padding, kernels.layer
    assert kernel is not None
    if kernels.back is not None:
        return pad_replicate_transpose(pixel_shuffle(F.conv_transpose2d(local, kernels.back), shape[1]), padding)
    if layer.dense:
        return (local.flatten(1) @ _flatten(kernel)).unflatten(1, (*shape[2:], shape[1])).movedim(-1, 1)
    spare = [(side + 2 * padding - layer.kernel) % 2 if layer.stride == 2 else 0 for side in shape[2:]]
    whole = F.conv_transpose2d(local, kernel, None, layer.stride, 0 if first else padding, spare)
    return pad_replicate_transpose(whole, padding) if first else whole


@dataclass
class _Trace:
    """Holds what the gradient needs from one layer's forward pass."""

    kernels: Kernels
    input_shape: torch.Size
    response: Tensor | None = None
    bank_slope: Tensor | None = None


class FilterBankCritic(Critic, Network):
    """This critic is a sum over layers and positions, so that its gradient does not depend on the image's size.

    A layer adds a SiLU of a convolution of the layer before to the log energies of a bank of filters on the image, as
    in a field of experts (Roth and Black). Images are NCHW, with sides that are multiples of the architecture's stride.

    The gradient is built from ordinary operations: it needs no autograd to apply, and only first derivatives to train.
    If banks alone see the image, a colour critic takes grey too, as three equal channels, and gives the mean of their
    gradients.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        shapes = enumerate(architecture.layer_shapes())
        self.layers: Any = nn.ModuleList(StoredLayer(str(index), **own) for index, own in shapes)
        self._state: list[object] = []
        self._kept: dict[tuple[int, torch.dtype], list[Kernels]] = {}

    @torch.no_grad()
    def initialise(self) -> None:
        """Draw random convolutions, and start each bank as DCT filters."""
        self.randomise()
        for depth, (layer, weights) in enumerate(zip(self.architecture.layers, self.layers, strict=True), 1):
            if layer.residual:
                weights.weight_out.mul_(0.3)
            if layer.bank:
                weights.filters.copy_(cosine_filters(layer.width, self.architecture.channels) / 2)
                if self.architecture.keeps_mean:  # a restorer starts as a mild smoother
                    weights.readout.fill_(2 / layer.width / depth)

    def _is_frozen(self) -> bool:
        """Return whether no weight is being trained.

        If so, prepared kernels are kept until the weights change or move.
        """
        parameters = [parameter for weights in self.layers for parameter in weights._parameters.values()]
        if any(parameter.requires_grad for parameter in parameters):
            return False
        state: list[object] = [(each.data_ptr(), each._version, each.dtype, each.device) for each in parameters]
        if state != self._state:
            self._state, self._kept = state, {}
        return True

    def _kernels(self, x: Tensor) -> list[Kernels]:
        """Return each layer's kernels for images like `x`.

        While the weights are frozen, they are prepared only once.
        """
        key = int(x.shape[1]), hidden_type(x)
        if not self._is_frozen():
            return prepare_kernels(self.layers, self.architecture, *key)
        if key not in self._kept:
            with torch.inference_mode(False):
                self._kept[key] = prepare_kernels(self.layers, self.architecture, *key)
        return self._kept[key]

    def _energies(self, weights: StoredLayer, trace: _Trace, image: Tensor, conditions: Conditions | None) -> Tensor:
        """Return floor + z² for each response z of a bank's filters, in units of the noise if there is a map of it.

        The response over that energy, which is the slope of its logarithm, is stored in `trace` for the gradient.
        """
        assert trace.kernels.bank is not None
        response = convolve(
            pixel_unshuffle(pad_replicate(image, BANK_PADDING)),
            trace.kernels.bank,
            bool(conditions and conditions.faint),
        )
        noise = conditions.noise.get(trace.kernels.scale) if conditions else None
        scaled = response if noise is None else response * noise.reciprocal()  # Division is slower to differentiate.
        floor = (
            weights.floor if conditions is None else F.linear(conditions.values, weights.floor_by_noise, weights.floor)
        )
        out = None if noise is None else _reusable(scaled)
        energy = torch.addcmul(floor[..., None, None].exp(), scaled, scaled, out=out)
        trace.bank_slope = torch.div(response, energy, out=_reusable(response))
        return energy

    def _forward_layers(
        self, x: Tensor, conditions: Conditions | None, to_the_end: bool
    ) -> Iterator[tuple[Tensor, _Trace]]:
        """Yield each layer's outputs and its trace. Unless `to_the_end`, the last layer's outputs are not computed."""
        hidden = pooled = x.contiguous(memory_format=torch.channels_last)
        layers, pooled_by, dtype = self._kernels(x), 1, hidden_type(x)
        for index, (kernels, weights) in enumerate(zip(layers, self.layers, strict=True)):
            trace, needed = _Trace(kernels, hidden.shape), to_the_end or index < len(layers) - 1
            if kernels.convolution is not None:
                bias = weights.bias
                bias = bias if conditions is None else F.linear(conditions.values, weights.bias_by_noise, bias)
                response = _convolve_layer(kernels, hidden, not index)
                trace.response = response.add_(bias[..., None, None].to(response.dtype))
                if needed:
                    activation = F.silu(trace.response).to(dtype)
                    activation = activation if kernels.closing is None else conv1x1(activation, kernels.closing)
                    hidden = torch.add(activation, hidden, out=_reusable(activation)) if kernels.skip else activation
            if kernels.bank is not None:
                while 2 * pooled_by < kernels.scale:
                    pooled, pooled_by = downsample(pooled), 2 * pooled_by
                energy = self._energies(weights, trace, pooled, conditions)
                if needed:
                    energy = torch.log(energy, out=_reusable(energy)).to(dtype)
                    hidden = energy if kernels.convolution is None else energy.add_(hidden)
                del energy
            yield hidden, trace

    def forward(self, x: Tensor, conditions: Conditions | None = None) -> Tensor:
        """Return u(x) for NCHW images, as (N,)."""
        layers = self._forward_layers(x, conditions, to_the_end=True)
        terms = [(outputs.sum((2, 3)) * trace.kernels.readout.flatten()).sum(1) for outputs, trace in layers]
        return torch.stack(terms).sum(0)

    def gradient(self, x: Tensor, conditions: Conditions | None = None, terms: Terms = None) -> Tensor:
        """Return ∇u(x), in the shape of x. With `terms`, only u's terms in those rows and columns count.

        With a map of the noise, a bank's responses are divided by σ on the way in and multiplied by it on the way back.
        That is the step for an image scaled to the working noise, place by place, and it keeps the total.
        """
        tape = [trace for _, trace in self._forward_layers(x, conditions, to_the_end=False)]
        upstream: Tensor | None = None  # the derivative by the current layer's outputs
        by_image: list[tuple[Tensor, int]] = []  # by the image, reduced so many times
        while tape:
            trace = tape.pop()
            kernels = trace.kernels
            if terms is not None:
                if upstream is None:
                    size = [side // kernels.scale for side in x.shape[2:]]
                    upstream = kernels.readout.new_zeros(len(x), *size, len(kernels.readout)).movedim(-1, 1)
                rows, columns = (slice(span.start // kernels.scale, span.stop // kernels.scale) for span in terms)
                own = upstream[..., rows, columns]
                own.add_(torch.empty_like(own[:1, :, :1]).copy_(kernels.readout))  # by whole rows, which is quicker
            else:
                upstream = kernels.readout[None] if upstream is None else upstream.add_(kernels.readout)
            if kernels.bank_back is not None and trace.bank_slope is not None:
                local = torch.mul(trace.bank_slope, upstream, out=_reusable(trace.bank_slope))
                local = pixel_shuffle(F.conv_transpose2d(local, kernels.bank_back), x.shape[1])
                by_image.append((pad_replicate_transpose(local, BANK_PADDING), kernels.scale // 2))
            if trace.response is not None:
                above = upstream if kernels.closing_back is None else conv1x1(upstream, kernels.closing_back)
                below = _convolve_layer_transpose(
                    kernels, _silu_backward(above, trace.response), trace.input_shape, not tape
                )
                upstream = below.add_(upstream) if kernels.skip else below
                by_image += [] if tape else [(upstream, 1)]
        total, reduced = by_image[0]
        for finer, now in by_image[1:]:
            total, reduced = finer + total if now == reduced else add_upsampled(finer, total, reduced // now), now
        return total
