"""The interface of a critic, and the description of the noise that a denoising one is given."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Architecture


class Conditions(NamedTuple):
    """Tells a denoising critic what each image's noise is like, and how strong it is at each place."""

    values: Tensor  # (N, count): what it is like
    noise: dict[int, Tensor]  # its deviation over the working one, by pixels to a side of a cell; empty for 1 all over
    faint: bool = False  # it lies below the bits that TF32 keeps of the image

    def crop(self, rows: slice, columns: slice) -> "Conditions":
        """Return the conditions for part of the images. Its bounds must be multiples of the critic's stride."""
        cut = {
            scale: noise[..., rows.start // scale : rows.stop // scale, columns.start // scale : columns.stop // scale]
            for scale, noise in self.noise.items()
        }
        return self._replace(noise=cut)


class Critic(nn.Module):
    """This is the function u, which gives each NCHW image a number.

    Images move down its gradient, towards the target. It is scaled so that a slope of 1 is a gradient with a root mean
    square of 1.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture

    def initialise(self) -> None:
        """Draw the weights that training starts from."""
        raise NotImplementedError

    def forward(self, x: Tensor, conditions: Conditions | None = None) -> Tensor:
        """Return u(x) for NCHW images, as (N,)."""
        raise NotImplementedError

    def gradient(self, x: Tensor, conditions: Conditions | None = None) -> Tensor:
        """Return ∇u(x), in the shape of x. It can be differentiated in turn if autograd is on."""
        again = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            x = x if again and x.requires_grad else x.detach().clone().requires_grad_()
            return torch.autograd.grad(self(x, conditions).sum(), x, create_graph=again)[0]
