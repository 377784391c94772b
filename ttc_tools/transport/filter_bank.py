"""This project's critic: small, smooth, with banks of log-energy filters, and a gradient in closed form."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.bundles.manifest import BANK_SIZE, Architecture
from ttc_tools.transport.critic import Conditions, Critic
from ttc_tools.transport.spectra import colour_basis, cosine_basis
from ttc_tools.transport.weights import Weights

_BANK_PADDING = BANK_SIZE // 2 - 1


def cosine_filters(count: int, channels: int) -> Tensor:
    """The lowest non-constant cosine filters; luma gets finer ones than chroma."""
    waves, colours = cosine_basis(BANK_SIZE), colour_basis(channels)
    order = [(c, i, j) for c in range(channels) for i in range(BANK_SIZE) for j in range(BANK_SIZE) if i + j]
    order.sort(key=lambda index: (index[1] + index[2]) * (1.7 if index[0] else 1))
    filters = torch.stack([colours[c, :, None, None] * waves[i, :, None] * waves[j] for c, i, j in order])[:count]
    mixtures = torch.randn(count - len(filters), len(filters)) / math.sqrt(len(filters))
    return torch.cat([filters, torch.tensordot(mixtures, filters, 1)])


def _zero_mean(kernel: Tensor) -> Tensor:
    return kernel - kernel.mean((2, 3), keepdim=True)


def laid_out(kernel: Tensor) -> Tensor:
    """Channels last is quickest, but MPS can give wrong results for weights that are not plainly contiguous."""
    return kernel.contiguous(memory_format=torch.contiguous_format if kernel.is_mps else torch.channels_last)


def _flat(x: Tensor) -> Tensor:
    return x.movedim(1, -1).flatten(1)


def _reusable(tensor: Tensor) -> Tensor | None:
    """Memory to write a result into, unless autograd may want what is in it. This keeps a tile in the cache."""
    return None if torch.is_grad_enabled() else tensor


def _cells(image: Tensor, padding: int) -> Tensor:
    """2×2 cells as channels. Convolving them is convolving at stride 2, and the transpose is many times quicker.

    The edge is repeated, since zeros around an image would look like an edge in it.
    """
    return F.pixel_unshuffle(F.pad(image, [padding] * 4, mode="replicate"), 2)


def _unpadded(gradient: Tensor, padding: int) -> Tensor:
    """The transpose of repeating the edge."""
    inside = gradient[..., padding : gradient.shape[2] - padding, padding : gradient.shape[3] - padding]
    return torch.ops.aten.replication_pad2d_backward(gradient, inside.detach(), [padding] * 4)


def _plus_enlarged(fine: Tensor, coarse: Tensor | None) -> Tensor:
    if coarse is None:
        return fine
    factor = fine.shape[2] // coarse.shape[2]
    # Whole rows at a time: with three channels, F.interpolate takes ten times as long.
    rows = torch.stack([coarse.movedim(1, -1)] * factor, 3).flatten(2, 3)
    return (fine.movedim(1, -1).unflatten(1, (-1, factor)) + rows[:, :, None]).flatten(1, 2).movedim(-1, 1)


@dataclass
class _Kernels:
    """A layer's weights in the form that the convolutions take."""

    scale: int  # image pixels to one of this layer's
    padding: int
    skip: bool
    on_cells: bool
    readout: Tensor
    convolution: Tensor | None = None
    closing: Tensor | None = None
    bank: Tensor | None = None


@dataclass
class _Trace:
    """What the gradient needs from a layer's forward pass."""

    input_shape: torch.Size
    activation: Tensor | None = None
    gate: Tensor | None = None
    bank_slope: Tensor | None = None


class FilterBankCritic(Critic, Weights):
    """A sum over layers and positions, so that its gradient does not depend on the image's size.

    Images are NCHW, with sides that are multiples of the architecture's stride. The gradient is built from ordinary
    operations: it needs no autograd to apply, and only first derivatives to train.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.declare(architecture.critic_shapes())
        self._kept: tuple[list[object], list[_Kernels]] = ([], [])

    @torch.no_grad()
    def initialise(self) -> None:
        self.randomise()
        for index, layer in enumerate(self.architecture.layers):
            if layer.residual:
                self[f"weight_out{index}"].mul_(0.3)
            if layer.bank:
                self[f"filters{index}"].copy_(cosine_filters(layer.width, self.architecture.channels) / 2)
                if self.architecture.keeps_mean:  # a restorer starts as a mild smoother
                    self[f"readout{index}"].fill_(2 / layer.width / (index + 1))

    def _current_kernels(self) -> list[_Kernels]:
        """Weights that are not being trained are worked into kernels only when they have changed or moved."""
        parameters = [parameter for parameter in self._parameters.values() if parameter is not None]
        if any(parameter.requires_grad for parameter in parameters):
            return self._kernels()
        state: list[object] = [(each.data_ptr(), each._version, each.dtype, each.device) for each in parameters]
        if state != self._kept[0]:
            with torch.inference_mode(False):
                self._kept = state, self._kernels()
        return self._kept[1]

    def _kernels(self) -> list[_Kernels]:
        form, scale, inputs, layers = self.architecture, 1, 0, []
        for index, layer in enumerate(form.layers):
            scale *= layer.stride
            skip = not layer.dense and layer.stride == 1 and layer.width == inputs
            even = not any(side % 2 for side in (layer.kernel, *(form.size or ())))
            on_cells = index == 0 and layer.stride == 2 and even
            readout = self[f"readout{index}"][:, None, None] * max(scale / 2, 1)
            kernels = _Kernels(scale, max(layer.kernel - 1, 0) // 2, skip, on_cells, readout)
            if layer.kernel or layer.dense:
                weight = self[f"weight{index}"]
                if index == 0:
                    weight = form.gain * (_zero_mean(weight) if form.keeps_mean else weight)
                if form.smooth_strides and layer.stride == 2:
                    weight = F.avg_pool2d(F.pad(weight, [1] * 4), 2, stride=1)
                if on_cells:
                    weight = F.pixel_unshuffle(weight, 2)
                kernels.convolution = laid_out(weight)
            if layer.residual:
                kernels.closing = laid_out(self[f"weight_out{index}"])
            if layer.bank:
                bank = F.pixel_unshuffle(_zero_mean(self[f"filters{index}"]) * (2 * form.gain * scale), 2)
                kernels.bank = laid_out(bank)
            layers.append(kernels)
            inputs = layer.width
        return layers

    def _by_noise(self, name: str, index: int, conditions: Conditions | None) -> Tensor:
        value = self[f"{name}{index}"]
        if conditions is not None:
            value = F.linear(conditions.values, self[f"{name}_by_noise{index}"], value)
        return value[..., None, None]

    def _convolve(self, index: int, kernels: _Kernels, inputs: Tensor) -> Tensor:
        assert kernels.convolution is not None
        if kernels.on_cells:
            return F.conv2d(_cells(inputs, kernels.padding), kernels.convolution)
        if self.architecture.layers[index].dense:  # as a product: a convolution's derivative takes many times as long
            return F.linear(_flat(inputs), _flat(kernels.convolution))[..., None, None]
        stride = self.architecture.layers[index].stride
        if index == 0 and kernels.padding:
            return F.conv2d(F.pad(inputs, [kernels.padding] * 4, mode="replicate"), kernels.convolution, None, stride)
        return F.conv2d(inputs, kernels.convolution, None, stride, kernels.padding)

    def _transpose(self, index: int, kernels: _Kernels, local: Tensor, shape: torch.Size) -> Tensor:
        kernel, padding, layer = kernels.convolution, kernels.padding, self.architecture.layers[index]
        assert kernel is not None
        if kernels.on_cells:
            return _unpadded(F.pixel_shuffle(F.conv_transpose2d(local, kernel), 2), padding)
        if layer.dense:
            return (local.flatten(1) @ _flat(kernel)).unflatten(1, (*shape[2:], shape[1])).movedim(-1, 1)
        spare = [(side + 2 * padding - layer.kernel) % layer.stride for side in shape[2:]]
        if index == 0 and padding:
            return _unpadded(F.conv_transpose2d(local, kernel, None, layer.stride, 0, spare), padding)
        return F.conv_transpose2d(local, kernel, None, layer.stride, padding, spare)

    def _run(self, x: Tensor, conditions: Conditions | None) -> Iterator[tuple[Tensor, _Kernels, _Trace]]:
        """Each layer's outputs, with what the gradient needs of it."""
        hidden = pooled = x.contiguous(memory_format=torch.channels_last)
        for index, kernels in enumerate(self._current_kernels()):
            trace = _Trace(hidden.shape)
            if kernels.convolution is not None:
                response = self._convolve(index, kernels, hidden).add_(self._by_noise("bias", index, conditions))
                trace.gate = response.sigmoid()
                trace.activation = torch.mul(response, trace.gate, out=_reusable(response))
                if kernels.closing is not None:
                    hidden = F.conv2d(trace.activation, kernels.closing).add_(hidden)
                else:
                    hidden = torch.add(hidden, trace.activation) if kernels.skip else trace.activation
            if kernels.bank is not None:
                if (factor := pooled.shape[2] * kernels.scale // (2 * x.shape[2])) > 1:
                    pooled = F.avg_pool2d(pooled, factor)
                response = F.conv2d(_cells(pooled, _BANK_PADDING), kernels.bank)
                if (noise := conditions.noise.get(kernels.scale) if conditions else None) is not None:
                    response = torch.div(response, noise, out=_reusable(response))
                energy = torch.addcmul(self._by_noise("floor", index, conditions).exp(), response, response)
                trace.bank_slope = torch.div(response, energy, out=_reusable(response))
                if noise is not None:
                    trace.bank_slope = torch.mul(trace.bank_slope, noise, out=_reusable(trace.bank_slope))
                energy = torch.log(energy, out=_reusable(energy))
                hidden = energy if kernels.convolution is None else energy.add_(hidden)
            yield hidden, kernels, trace

    def forward(self, x: Tensor, conditions: Conditions | None = None) -> Tensor:
        """u(x), one number for each image."""
        terms = [
            (outputs.sum((2, 3)) * kernels.readout.flatten()).sum(1) for outputs, kernels, _ in self._run(x, conditions)
        ]
        return torch.stack(terms).sum(0)

    def gradient(
        self, x: Tensor, conditions: Conditions | None = None, terms: tuple[slice, slice] | None = None
    ) -> Tensor:
        """∇u(x), of the same shape as x. With `terms`, only of u's terms in those rows and columns.

        With a map of the noise, a bank's responses are divided by σ on the way in and multiplied by it on the way
        back. That is the step for an image scaled to the working noise, place by place, and it keeps the total.
        """
        tape = [(kernels, trace) for _, kernels, trace in self._run(x, conditions)]
        upstream: Tensor | None = None  # the derivative by the current layer's outputs
        total: Tensor | None = None  # the derivative by the image, at the finest scale so far
        while tape:
            kernels, trace = tape.pop()
            if terms is not None:
                if upstream is None:
                    size = [side // kernels.scale for side in x.shape[2:]]
                    upstream = x.new_zeros(len(x), *size, len(kernels.readout)).movedim(-1, 1)
                rows, columns = (slice(span.start // kernels.scale, span.stop // kernels.scale) for span in terms)
                upstream[..., rows, columns] += kernels.readout
            else:
                upstream = kernels.readout if upstream is None else upstream.add_(kernels.readout)
            if kernels.bank is not None and trace.bank_slope is not None:
                local = torch.mul(trace.bank_slope, upstream, out=_reusable(trace.bank_slope))
                cells = F.conv_transpose2d(local, kernels.bank * (8 / kernels.scale**2))
                total = _plus_enlarged(_unpadded(F.pixel_shuffle(cells, 2), _BANK_PADDING), total)
            if trace.activation is not None and trace.gate is not None:
                # SiLU's derivative from its value s and its gate g: s + g (1 − s)
                local = torch.lerp(trace.activation, trace.gate.new_ones(()), trace.gate, out=_reusable(trace.gate))
                above = upstream
                if kernels.closing is not None:
                    above = F.conv_transpose2d(upstream if upstream.ndim == 4 else upstream[None], kernels.closing)
                local = torch.mul(local, above, out=_reusable(local))
                below = self._transpose(len(tape), kernels, local, trace.input_shape)
                upstream = below.add_(upstream) if kernels.skip else below
                if not tape:
                    total = _plus_enlarged(upstream, total)
        assert total is not None
        return total
