"""A critic u and its gradient in closed form: one class for every architecture."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.bundles.manifest import BANK_SIZE, Architecture
from ttc_tools.transport.weights import Weights

_LEAK = 0.1
_BANK_PADDING = [BANK_SIZE // 2 - 1] * 4
_unpad = torch.ops.aten.replication_pad2d_backward


def colour_basis(channels: int) -> Tensor:
    """Orthonormal rows: luma, then the two opponent colours."""
    return F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]])[:channels, :channels], dim=1)


def cosine_basis(size: int) -> Tensor:
    at = torch.arange(size)
    return F.normalize(torch.cos(math.pi * (at + 0.5) * at[:, None] / size), dim=1)


def _cosine_filters(count: int, channels: int) -> Tensor:
    """The lowest non-constant cosine filters; luma gets finer ones than chroma."""
    waves, colours = cosine_basis(BANK_SIZE), colour_basis(channels)
    order = [(c, i, j) for c in range(channels) for i in range(BANK_SIZE) for j in range(BANK_SIZE) if i + j]
    order.sort(key=lambda index: (index[1] + index[2]) * (1.7 if index[0] else 1))
    filters = torch.stack([colours[c, :, None, None] * waves[i, :, None] * waves[j] for c, i, j in order])[:count]
    mixtures = torch.randn(count - len(filters), len(filters)) / math.sqrt(len(filters))
    return torch.cat([filters, torch.tensordot(mixtures, filters, 1)])


def _zero_mean(kernel: Tensor) -> Tensor:
    return kernel - kernel.mean((2, 3), keepdim=True)


@dataclass
class _Kernels:
    """A layer's weights in the form that the convolutions take."""

    scale: int  # image pixels to one of this layer's
    padding: int
    skip: bool
    convolution: Tensor | None = None
    bank: Tensor | None = None
    readout: Tensor | None = None


@dataclass
class _Trace:
    """What the gradient needs from a layer's forward pass."""

    inputs: Tensor
    outputs: Tensor
    activation: Tensor | None = None
    gate: Tensor | None = None
    pooled: Tensor | None = None
    bank_slope: Tensor | None = None


class Critic(Weights):
    """A sum over layers and positions, so that its gradient does not depend on the image's size.

    Images are NCHW, with sides that are multiples of the architecture's stride. The gradient is built from ordinary
    operations: it needs no autograd to apply, and only first derivatives to train.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture.critic_shapes())
        self.architecture = architecture
        self._kept: list[_Kernels] | None = None

    @torch.no_grad()
    def initialise(self) -> None:
        self.randomise()
        for index, layer in enumerate(self.architecture.layers):
            if layer.bank:
                self[f"filters{index}"].copy_(_cosine_filters(layer.width, self.architecture.channels) / 2)
                if self.architecture.keeps_mean:  # a restorer starts as a mild smoother
                    self[f"readout{index}"].fill_(2 / layer.width / (index + 1))
        if self.architecture.classic:
            self[f"readout{len(self.architecture.layers) - 1}"].normal_(std=0.01)

    def freeze(self) -> None:
        """Promise that weights and device are final, so that the kernels are worked out only once."""
        self.requires_grad_(False)
        self._kept = self._kernels()

    def _kernels(self) -> list[_Kernels]:
        form, scale, inputs, layers = self.architecture, 1, 0, []
        for index, layer in enumerate(form.layers):
            scale *= layer.stride
            skip = not form.classic and not layer.dense and layer.stride == 1 and layer.width == inputs
            kernels = _Kernels(scale, max(layer.kernel - 1, 0) // 2, skip)
            if layer.kernel or layer.dense:
                weight = self[f"weight{index}"]
                if index == 0:
                    weight = form.gain * (_zero_mean(weight) if form.keeps_mean else weight)
                if form.smooth_strides and layer.stride == 2:
                    weight = F.avg_pool2d(F.pad(weight, [1] * 4), 2, stride=1)
                kernels.convolution = weight.contiguous(memory_format=torch.channels_last)
            if layer.bank:
                # A 3×3 convolution of 2×2 cells is the 6×6 one at stride 2, and its transpose is far quicker.
                bank = F.pixel_unshuffle(_zero_mean(self[f"filters{index}"]) * (2 * form.gain * scale), 2)
                kernels.bank = bank.contiguous(memory_format=torch.channels_last)
            if not form.classic or index == len(form.layers) - 1:
                kernels.readout = self[f"readout{index}"][:, None, None] * (1 if form.classic else max(scale / 2, 1))
            layers.append(kernels)
            inputs = layer.width
        return layers

    def _by_noise(self, name: str, index: int, conditions: Tensor | None) -> Tensor:
        value = self[f"{name}{index}"]
        if conditions is not None:
            value = F.linear(conditions, self[f"{name}_by_noise{index}"], value)
        return value[..., None, None]

    def _run(self, x: Tensor, conditions: Tensor | None) -> list[tuple[_Kernels, _Trace]]:
        hidden = pooled = x = x.contiguous(memory_format=torch.channels_last)
        pooled_by, tape = 1, []
        for index, kernels in enumerate(self._kept or self._kernels()):
            trace, padding = _Trace(hidden, hidden), kernels.padding
            if kernels.convolution is not None:
                if index == 0 and padding:  # zeros around the image itself would look like an edge
                    hidden, padding = F.pad(x, [padding] * 4, mode="replicate"), 0
                response = F.conv2d(hidden, kernels.convolution, None, self.architecture.layers[index].stride, padding)
                response = response.add_(self._by_noise("bias", index, conditions))
                if self.architecture.classic:
                    hidden = F.leaky_relu(response, _LEAK)
                else:
                    trace.gate = response.sigmoid()
                    hidden = response * trace.gate
                trace.activation = hidden
                if kernels.skip:
                    hidden = hidden + trace.inputs
            if kernels.bank is not None:
                if kernels.scale // 2 > pooled_by:
                    pooled, pooled_by = F.avg_pool2d(pooled, kernels.scale // 2 // pooled_by), kernels.scale // 2
                cells = F.pixel_unshuffle(F.pad(pooled, _BANK_PADDING, mode="replicate"), 2)
                response = F.conv2d(cells, kernels.bank)
                energy = torch.addcmul(self._by_noise("floor", index, conditions).exp(), response, response)
                trace.pooled, trace.bank_slope = pooled, response / energy
                hidden = energy.log() if kernels.convolution is None else hidden + energy.log()
            trace.outputs = hidden
            tape.append((kernels, trace))
        return tape

    def forward(self, x: Tensor, conditions: Tensor | None = None) -> Tensor:
        """u(x), one number for each image."""
        terms = [
            (trace.outputs.sum((2, 3)) * kernels.readout.flatten()).sum(1)
            for kernels, trace in self._run(x, conditions)
            if kernels.readout is not None
        ]
        return torch.stack(terms).sum(0)

    def gradient(self, x: Tensor, conditions: Tensor | None = None) -> Tensor:
        """∇u(x), of the same shape as x."""
        tape = self._run(x, conditions)
        upstream: Tensor | None = None  # the derivative by the current layer's outputs
        parts = []  # the derivative by the image, at each scale that sees it, coarsest first
        while tape:
            kernels, trace = tape.pop()
            if kernels.readout is not None:
                upstream = kernels.readout if upstream is None else upstream.add_(kernels.readout)
            assert upstream is not None
            if kernels.bank is not None and trace.bank_slope is not None:
                cells = F.conv_transpose2d(trace.bank_slope * upstream, kernels.bank * (8 / kernels.scale**2))
                parts.append(_unpad(F.pixel_shuffle(cells, 2), trace.pooled, _BANK_PADDING))
            if kernels.convolution is not None and trace.activation is not None:
                if trace.gate is None:
                    local = torch.where(trace.activation > 0, upstream, upstream * _LEAK)
                else:  # SiLU's derivative from its value s and its gate g: s + g (1 − s)
                    local = torch.lerp(trace.activation, trace.gate.new_ones(()), trace.gate) * upstream
                below = self._transpose(local, kernels.convolution, kernels.padding, trace.inputs, len(tape))
                upstream = below.add_(upstream) if kernels.skip else below
                if not tape:
                    parts.append(upstream)
        total = parts[0]
        for part in parts[1:]:
            total = part + (total if total.shape == part.shape else F.interpolate(total, size=part.shape[2:]))
        return total

    def _transpose(self, local: Tensor, kernel: Tensor, padding: int, inputs: Tensor, index: int) -> Tensor:
        stride = self.architecture.layers[index].stride
        if self.architecture.layers[index].dense:
            return (local.flatten(1) @ kernel.flatten(1)).reshape(inputs.shape)
        spare = [(side + 2 * padding - kernel.shape[2]) % stride for side in inputs.shape[2:]]
        if index == 0 and padding:
            return _unpad(F.conv_transpose2d(local, kernel, None, stride, 0, spare), inputs, [padding] * 4)
        return F.conv_transpose2d(local, kernel, None, stride, padding, spare)
