"""A style as one function of a batch and its seeded noise, for export. It paints at the size that it is given."""

from itertools import islice

import torch
from torch import Tensor, nn

from ttc_tools.ops.filters import mirrored
from ttc_tools.ops.pixels import Scale
from ttc_tools.tasks.translate.painting import MARGIN, in_light_of, in_palette
from ttc_tools.transport.stack import Stack


class Graph(nn.Module):
    def __init__(self, stack: Stack, steps: int, scale: Scale, held_light: float) -> None:
        super().__init__()
        self.stack, self._steps, self._scale, self._held_light = stack, steps, scale, held_light

    def examples(self) -> dict[str, Tensor]:
        channels = self.stack.architecture.channels
        return {"image": torch.zeros(2, channels, 99, 141), "noise": torch.zeros(2, channels, 115, 157)}

    def forward(self, image: Tensor, noise: Tensor) -> Tensor:
        photo = (image - self._scale.centre) / self._scale.radius
        canvas = mirrored(in_palette(self.stack, photo), *[MARGIN] * 4)
        *_, painting = canvas, *islice(self.stack.path(canvas + noise), self._steps)
        painting = in_light_of(photo, painting[..., MARGIN:-MARGIN, MARGIN:-MARGIN], self._held_light)
        return painting * self._scale.radius + self._scale.centre
