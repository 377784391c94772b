"""What every critic offers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Architecture


class Conditions(NamedTuple):
    """What a denoising critic is told about each image's noise."""

    values: Tensor  # (N, count): what it is like
    noise: dict[int, Tensor]  # its deviation over the working one, by pixels to a side of a cell; empty for 1 all over
    faint: bool = False  # it lies below the bits that TF32 keeps of the image

    def within(self, rows: slice, columns: slice) -> "Conditions":
        cut = {
            scale: noise[..., rows.start // scale : rows.stop // scale, columns.start // scale : columns.stop // scale]
            for scale, noise in self.noise.items()
        }
        return self._replace(noise=cut)


class Critic(nn.Module):
    """u: NCHW images to one number each. It is scaled so that a slope of 1 is a gradient of root mean square 1."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture

    def initialise(self) -> None:
        """Draw the weights that training starts from."""
        raise NotImplementedError

    def forward(self, x: Tensor, conditions: Conditions | None = None) -> Tensor:
        raise NotImplementedError

    def gradient(self, x: Tensor, conditions: Conditions | None = None) -> Tensor:
        """∇u(x), of the same shape as x. It can be differentiated in turn if autograd is on."""
        again = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            x = x if again and x.requires_grad else x.detach().clone().requires_grad_()
            return torch.autograd.grad(self(x, conditions).sum(), x, create_graph=again)[0]
