"""Applying a translating stack at the scale that gives its look, and returning to the full size."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Manifest
from ttc_tools.images import figures
from ttc_tools.images.colour import in_srgb
from ttc_tools.images.picture import Page
from ttc_tools.images.planes import Plane, Planes
from ttc_tools.tasks import applying
from ttc_tools.tasks.translate.enlarging import KEPT_DETAIL, enlarged
from ttc_tools.tasks.translate.options import Options
from ttc_tools.tasks.translate.painting import Painter
from ttc_tools.tasks.translate.palette import Palette
from ttc_tools.transport.devices import within_memory
from ttc_tools.transport.filters import resize
from ttc_tools.transport.pixels import Scale, with_channels

WORKING_SIDE = 512  # larger pictures get their strokes with this many pixels squared
_MOST_PAINTED = 2**24  # pixels. Beyond this a painting is only enlarged, so that memory stays bounded.
_BAND_PIXELS = 2**21  # of the full picture are held as floats at a time


def _bands(pixels: np.ndarray) -> list[slice]:
    rows = math.ceil(_BAND_PIXELS / pixels.shape[1])
    return [slice(top, top + rows) for top in range(0, len(pixels), rows)]


def _reduced(pixels: np.ndarray, scale: Scale, height: int, width: int) -> Tensor:
    """One axis at a time, so that the full-size side of the work can go by bands."""
    narrow = [resize(scale.tensor(pixels[band]), len(pixels[band]), width) for band in _bands(pixels)]
    return resize(torch.cat(narrow, 2), height, width)


def _translate(painter: Painter, plane: Plane, stops: Sequence[int], scale: Scale, tile: int) -> None:
    """Fill in the plane's results after each number of steps in `stops`."""
    stack, options, pixels = painter.stack, painter.options, plane.pixels
    height, width, channels = pixels.shape

    def sides(zoom: float) -> list[int]:
        return [max(round(side * zoom), 1) for side in (height, width)]

    def as_input(x: Tensor) -> Tensor:
        return with_channels(stack.placed(x), stack.architecture.channels)

    photo = as_input(_reduced(pixels, scale, *sides(min(1, math.sqrt(_MOST_PAINTED / height / width)))))
    small = resize(photo, *sides(min(1, WORKING_SIDE / math.sqrt(height * width)) / options.stroke))
    for result, painting in zip(plane.results, painter.paintings(small, stops, tile), strict=True):
        painting = enlarged(painter, painting, photo, tile)
        detail = KEPT_DETAIL if painting.shape[2:] != (height, width) else 0
        if detail:
            painting = painting - detail * painter.ground(resize(photo, *painting.shape[2:]))
        tall = resize(painting, height, painting.shape[3])
        for band in _bands(pixels):
            original = as_input(scale.tensor(pixels[band]))
            whole = resize(tall[:, :, band], original.shape[2], width)
            change = (whole + detail * painter.ground(original) if detail else whole) - original
            result[band] = scale.changed(pixels[band], with_channels(change * options.strength, channels))


class Applier(applying.Applier):
    def suits(self, manifest: Manifest) -> bool:
        return super().suits(manifest) and not manifest.architecture.estimator

    def helpers(self) -> dict[str, nn.Module]:
        return {"palette": Palette()} if self.manifest.palette else {}

    def apply(self, page: Page, stops: Sequence[int], options: Options) -> list[Page]:
        def paint(frames: list[Plane], scale: Scale, tile: int) -> None:
            painter = Painter(self.stack, self.manifest.priming, options)
            for plane in frames:
                _translate(painter, plane, stops, scale, tile)

        def work(standard: Page) -> list[Page]:
            planes, scale = Planes(standard, len(stops)), self.scale_for(standard, options)
            for group in planes.groups():
                scale.check(group[0].pixels)
                within_memory(partial(paint, group, scale), options.tile, self.stack.device)
            return planes.pages()

        return in_srgb(page, work)

    def excerpt(self, page: Page) -> Page:
        return figures.reduced(page)
