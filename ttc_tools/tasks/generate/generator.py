"""The InfoGAN generator, whose untrained output is one of the paper's sources for generation."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ttc_tools.bundles.manifest import LATENTS, Architecture
from ttc_tools.transport.weights import Dense, Network, StoredLayer


class _ScaledRelu(StoredLayer):
    def __init__(self, number: int, width: int) -> None:
        super().__init__(str(number), scale=(width,), shift=(width,))

    def forward(self, x: Tensor) -> Tensor:
        return (x.movedim(1, -1) * self.scale + self.shift).movedim(-1, 1).relu()


class _Upsampling(StoredLayer):
    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.weight, stride=2, padding=1)


class Generator(Network):
    """Maps latents to images. Its normalisation is fixed by `initialise`, so a sample does not depend on its batch."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        assert architecture.size is not None
        self.size = architecture.size
        quarter = [math.ceil(side / 4) for side in self.size]
        cells = 128 * math.prod(quarter)
        self.hidden = nn.ModuleList(
            [
                Dense(0, LATENTS, 1024, bias=False),
                Dense(1, 1024, cells, bias=False),
                nn.Sequential(nn.Unflatten(1, (128, *quarter)), _Upsampling("2", weight=(128, 64, 4, 4))),
            ]
        )
        self.output = _Upsampling("3", weight=(64, architecture.channels, 4, 4))
        self.norms: Any = nn.ModuleList(_ScaledRelu(number, width) for number, width in enumerate((1024, cells, 64)))

    @torch.no_grad()
    def initialise(self) -> None:
        """Draw random weights, and fix each layer's scale and shift so that its outputs are normalised."""
        self.randomise(gain=0.5)
        x = torch.randn(256, LATENTS, device=self.output.weight.device)
        for layer, norm in zip(self.hidden, self.norms, strict=True):
            x = layer(x)
            deviation, mean = torch.std_mean(x.movedim(1, 0).flatten(1), dim=1)
            norm.scale.copy_(1 / deviation)
            norm.shift.copy_(-mean / deviation)
            x = norm(x)

    def forward(self, latents: Tensor, batch_norm: bool = False) -> Tensor:
        """Return NCHW images from −1 to 1 for (N, 64) latents. `batch_norm` is for training it as a GAN."""
        x = latents
        for layer, norm in zip(self.hidden, self.norms, strict=True):
            x = norm(F.batch_norm(layer(x), None, None, training=True) if batch_norm else layer(x))
        return self.output(x).tanh()[..., : self.size[0], : self.size[1]]
