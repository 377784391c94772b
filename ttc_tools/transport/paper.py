"""The paper's critics: convolutions and then dense layers, with LeakyReLU between and no normalisation."""

from typing import Literal

import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Architecture
from ttc_tools.transport.critic import Conditions, Critic


class PaperCritic(Critic):
    """This is one of the paper's networks (Lunz et al.'s, SNDCGAN or InfoGAN), built from its table of layers.

    It takes images of one size only.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        shapes, modules = architecture.critic_shapes(), list[nn.Module]()
        with torch.device("meta"):  # so that loading draws nothing from the caller's random numbers
            for index, layer in enumerate(architecture.layers):
                inputs = shapes[f"network.{len(modules) + layer.dense}.weight"][1]
                if layer.dense:
                    modules += [nn.Flatten(), nn.Linear(inputs, layer.width)]
                else:
                    edge: Literal["replicate", "zeros"] = (
                        "replicate" if architecture.repeats_edges and not index else "zeros"
                    )
                    padding = (layer.kernel - 1) // 2
                    modules.append(
                        nn.Conv2d(inputs, layer.width, layer.kernel, layer.stride, padding, padding_mode=edge)
                    )
                modules.append(nn.LeakyReLU(0.1))
            modules += [nn.Flatten(), nn.Linear(shapes[f"network.{len(modules) + 1}.weight"][1], 1)]
        self.network = nn.Sequential(*modules).to_empty(device="cpu")

    def initialise(self) -> None:
        """Draw torch's default weights, as the paper does."""
        for module in self.network:
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.reset_parameters()

    def forward(self, x: Tensor, conditions: Conditions | None = None) -> Tensor:
        """Return u(x) for NCHW images of the architecture's size, as (N,)."""
        return self.network(x)[:, 0] * self.architecture.output_scale
