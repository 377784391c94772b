"""The InfoGAN generator, whose untrained output is one of the paper's sources for generation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.bundles.manifest import LATENTS, Architecture
from ttc_tools.transport.weights import Weights


class Generator(Weights):
    """Maps latents to images. Its normalisation is fixed by `initialise`, so a sample does not depend on its batch."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.declare(architecture.generator_shapes())
        assert architecture.size is not None
        self.size = architecture.size

    def _layer(self, index: int, x: Tensor) -> Tensor:
        if index < 2:
            return F.linear(x, self[f"weight{index}"])
        if index == 2:
            x = x.reshape(len(x), 128, *(math.ceil(side / 4) for side in self.size))
        return F.conv_transpose2d(x, self[f"weight{index}"], stride=2, padding=1)

    def _activate(self, index: int, x: Tensor) -> Tensor:
        return (x.movedim(1, -1) * self[f"scale{index}"] + self[f"shift{index}"]).movedim(-1, 1).relu()

    @torch.no_grad()
    def initialise(self) -> None:
        """Draw random weights, and fix each layer's scale and shift so that its outputs are normalised."""
        self.randomise(gain=0.5)
        x = torch.randn(256, LATENTS, device=self["weight0"].device)
        for index in range(3):
            x = self._layer(index, x)
            deviation, mean = torch.std_mean(x.movedim(1, 0).flatten(1), dim=1)
            self[f"scale{index}"].copy_(1 / deviation)
            self[f"shift{index}"].copy_(-mean / deviation)
            x = self._activate(index, x)

    def forward(self, latents: Tensor, batch_norm: bool = False) -> Tensor:
        """Return NCHW images from −1 to 1 for (N, 64) latents. `batch_norm` is for training it as a GAN."""
        x = latents
        for index in range(3):
            x = self._layer(index, x)
            x = self._activate(index, F.batch_norm(x, None, None, training=True) if batch_norm else x)
        return self._layer(3, x).tanh()[..., : self.size[0], : self.size[1]]
