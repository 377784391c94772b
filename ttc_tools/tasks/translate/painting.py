"""Painting a photo at the working size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor

from ttc_tools.ops.filters import gaussian_blur, pad_reflect, priming_noise
from ttc_tools.tasks.translate.options import Options
from ttc_tools.tasks.translate.steadying import Steadier
from ttc_tools.transport.stack import Stack

MARGIN = 8  # the critics' border effects fall in here
_STROKE = 2  # pixels
_BROAD = 5  # pixels: a change that is wider is one of colour, not a stroke
_STROKE_COLOUR = 0.35  # is left in the strokes when the photo's colours are kept


def apply_palette(stack: Stack, photos: Tensor) -> Tensor:
    """Map the colours of NCHW photos through the stack's palette, if it has one."""
    palette = stack.helper("palette")
    return photos if palette is None else palette(photos)


def restore_light(photos: Tensor, paintings: Tensor, share: float) -> Tensor:
    """Give paintings back a share of their photos' brightness at scales above a stroke's, which shows the subject."""
    if not share:
        return paintings
    return paintings + share * gaussian_blur((photos - paintings).mean(1, keepdim=True), _STROKE)


def apply_final_palette(stack: Stack, paintings: Tensor) -> Tensor:
    """Bring NCHW paintings back to the style's own colours, if the stack has a table for that."""
    palette = stack.helper("final_palette")
    return paintings if palette is None else palette(paintings.clamp(-1, 1))


def _strokes_alone(change: Tensor) -> Tensor:
    """Return a change without its broad shifts of colour, and with little colour in what is left."""
    change = change - gaussian_blur(change, _BROAD)
    return change.mean(1, keepdim=True).lerp(change, _STROKE_COLOUR)


@dataclass
class Painter:
    """Paints the frames of one picture in order, or one batch of stills, which all get the same noise."""

    stack: Stack
    priming: tuple[float, ...]
    held_light: float
    options: Options
    _steadier: Steadier = field(default_factory=Steadier)

    def __post_init__(self) -> None:
        self._generator = torch.Generator().manual_seed(self.options.seed)

    def ground(self, photo: Tensor) -> Tensor:
        """Return what the strokes are laid on, at any size: the photo in the style's palette, or in its own colours."""
        return photo if self.options.keep_colours else apply_palette(self.stack, photo)

    def paintings(self, photo: Tensor, stops: Sequence[int], tile: int) -> Iterator[Tensor]:
        """Yield the painting after each number of steps in `stops`, which rise."""
        margin = 0 if self.stack.architecture.size else MARGIN  # critics of one size were trained with their borders
        inner = ..., slice(margin, margin + photo.shape[2]), slice(margin, margin + photo.shape[3])
        canvas = pad_reflect(apply_palette(self.stack, photo), *[margin] * 4)
        ground = photo if self.options.keep_colours else canvas[inner]
        noise = priming_noise(canvas[:1], self.priming, self._generator)
        noise[inner] = self._steadier.noise_for(photo, noise[inner].clone())
        for step, x in enumerate(islice(self.stack.path(canvas + noise, None, tile), max(stops)), 1):
            if step in stops:
                change = self._steadier.steady(step, (x - canvas)[inner])
                painting = ground + (_strokes_alone(change) if self.options.keep_colours else change)
                painting = restore_light(photo, painting, self.held_light)
                yield painting if self.options.keep_colours else apply_final_palette(self.stack, painting)
