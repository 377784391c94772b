"""A style as one function of a batch and its seeded noise, for export. It paints at the size that it is given."""

from itertools import islice

import torch
from torch import Tensor, nn

from ttc_tools.ops.filters import pad_reflect
from ttc_tools.ops.pixels import Scale
from ttc_tools.tasks.translate.painting import MARGIN, apply_final_palette, apply_palette, restore_light
from ttc_tools.transport.stack import Stack


class Graph(nn.Module):
    """Paints NCHW floats at the size that they are given, as one module that can be traced."""

    def __init__(self, stack: Stack, steps: int, scale: Scale, held_light: float) -> None:
        super().__init__()
        self.stack, self._steps, self._scale, self._held_light = stack, steps, scale, held_light

    def examples(self) -> dict[str, Tensor]:
        """Return inputs to trace the module with."""
        channels = self.stack.architecture.channels
        return {"image": torch.zeros(2, channels, 99, 141), "noise": torch.zeros(2, channels, 115, 157)}

    def forward(self, image: Tensor, noise: Tensor) -> Tensor:
        """Return the paintings. `noise` is the priming, which is larger than the image by a margin."""
        photo = (image - self._scale.centre) / self._scale.radius
        canvas = pad_reflect(apply_palette(self.stack, photo), *[MARGIN] * 4)
        *_, painting = canvas, *islice(self.stack.path(canvas + noise), self._steps)
        painting = restore_light(photo, painting[..., MARGIN:-MARGIN, MARGIN:-MARGIN], self._held_light)
        return apply_final_palette(self.stack, painting) * self._scale.radius + self._scale.centre
