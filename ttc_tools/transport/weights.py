"""Networks whose parameters are listed by the manifest."""

import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Shapes


class Weights(nn.Module):
    """A network whose parameters are declared from the manifest's list, so that the file and it cannot disagree."""

    def declare(self, shapes: Shapes) -> None:
        """Add a parameter of zeros for each name and shape."""
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(shape)))

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self, name)

    @torch.no_grad()
    def randomise(self, gain: float = 1.0) -> None:
        """Draw every `weight…` parameter from a normal distribution of deviation `gain` / √(fan-in)."""
        for name, parameter in self.named_parameters():
            if name.startswith("weight"):
                parameter.normal_(std=gain * parameter[0].numel() ** -0.5)
