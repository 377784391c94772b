"""Applying a translating stack at the scale that gives its look, and returning to the full size."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice

import torch

from ttc_tools.bundles.manifest import Manifest
from ttc_tools.images import figures
from ttc_tools.images.colour import in_srgb
from ttc_tools.images.picture import Page
from ttc_tools.images.planes import Plane, Planes
from ttc_tools.tasks import applying
from ttc_tools.tasks.translate.options import Options
from ttc_tools.transport.devices import within_memory
from ttc_tools.transport.filters import mirrored, prime, resize
from ttc_tools.transport.pixels import Scale, with_channels
from ttc_tools.transport.stack import Stack

WORKING_SIDE = 512  # larger pictures are transported with this many pixels squared
_MARGIN = 8  # the critics' border effects fall in here
_KEPT_DETAIL = 0.35  # of what is too fine for the working scale: enough to keep edges crisp
_BAND_PIXELS = 2**21  # of the full picture are held as floats at a time


def _translate(
    stack: Stack,
    plane: Plane,
    stops: Sequence[int],
    scale: Scale,
    priming: tuple[float, ...],
    options: Options,
    tile: int,
) -> None:
    """Fill in the plane's results after each number of steps in `stops`."""
    pixels, results = plane.pixels, dict(zip(stops, plane.results, strict=True))
    height, width, channels = pixels.shape
    zoom = min(1, WORKING_SIDE / math.sqrt(height * width)) / options.stroke
    small_height, small_width = (max(round(side * zoom), 1) for side in (height, width))
    rows = math.ceil(_BAND_PIXELS / width)
    bands = [slice(top, top + rows) for top in range(0, height, rows)]
    # One axis at a time, so that the full-size side of the work can go by bands.
    narrow = torch.cat([resize(scale.tensor(pixels[band]), len(pixels[band]), small_width) for band in bands], 2)
    small = with_channels(resize(narrow, small_height, small_width), stack.architecture.channels)

    margin = 0 if stack.architecture.size else _MARGIN  # critics of one size were trained with their borders
    start = stack.placed(mirrored(small, *[margin] * 4))
    start = prime(start, priming, torch.Generator().manual_seed(options.seed))
    for step, x in enumerate(islice(stack.path(start, None, tile), max(stops)), 1):
        if step not in stops:
            continue
        moved = (
            x[..., margin : margin + small_height, margin : margin + small_width].cpu().float() - _KEPT_DETAIL * small
        )
        tall = resize(moved, height, small_width)
        for band in bands:
            original = with_channels(scale.tensor(pixels[band]), stack.architecture.channels)
            change = resize(tall[:, :, band], original.shape[2], width) - (1 - _KEPT_DETAIL) * original
            results[step][band] = scale.changed(pixels[band], with_channels(change * options.strength, channels))


class Applier(applying.Applier):
    def suits(self, manifest: Manifest) -> bool:
        return super().suits(manifest) and not manifest.architecture.estimator

    def apply(self, page: Page, stops: Sequence[int], options: Options) -> list[Page]:
        def work(standard: Page) -> list[Page]:
            planes, scale = Planes(standard, len(stops)), self.scale_for(standard, options)
            for group in planes.groups():
                scale.check(group[0].pixels)
                for plane in group:
                    move = partial(_translate, self.stack, plane, stops, scale, self.manifest.priming, options)
                    within_memory(move, options.tile, self.stack.device)
            return planes.pages()

        return in_srgb(page, work)

    def excerpt(self, page: Page) -> Page:
        return figures.reduced(page)
