"""Applying a translating stack at the scale that gives its look, and returning to the full size."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Manifest
from ttc_tools.images import figures
from ttc_tools.images.picture import Page
from ttc_tools.ops.filters import priming_noise, resize
from ttc_tools.ops.pixels import Scale, concatenate, with_channels
from ttc_tools.planes.planes import Plane, Planes, batch_planes
from ttc_tools.planes.raster import Raster
from ttc_tools.runtime.devices import run_within_memory
from ttc_tools.runtime.progress import report_progress
from ttc_tools.tasks import applying
from ttc_tools.tasks.translate.enlarging import KEPT_DETAIL, enlarge_painting
from ttc_tools.tasks.translate.graph import Graph
from ttc_tools.tasks.translate.options import Options
from ttc_tools.tasks.translate.painting import MARGIN, Painter
from ttc_tools.tasks.translate.palette import Palette

WORKING_SIDE = 512  # larger pictures get their strokes with this many pixels squared
_MOST_PAINTED = 2**24  # pixels. Beyond this a painting is only enlarged, so that memory stays bounded.
_BAND_PIXELS = 2**21  # of the full picture are held as floats at a time


def _bands(pixels: Tensor) -> list[slice]:
    rows = math.ceil(_BAND_PIXELS / pixels.shape[1])
    return [slice(top, top + rows) for top in range(0, len(pixels), rows)]


def _band(planes: list[Plane], scales: list[Scale], rows: slice) -> Tensor:
    return concatenate([scale.tensor(plane.pixels[rows]) for plane, scale in zip(planes, scales, strict=True)])


def _reduce(planes: list[Plane], scales: list[Scale], height: int, width: int) -> Tensor:
    """Return planes as a batch at a smaller size.

    It goes one axis at a time, so that the full size is held only in bands.
    """
    bands = (_band(planes, scales, rows) for rows in _bands(planes[0].pixels))
    return resize(torch.cat([resize(band, band.shape[2], width) for band in bands], 2), height, width)


def _translate(painter: Painter, planes: list[Plane], scales: list[Scale], stops: Sequence[int], tile: int) -> None:
    """Fill in the results of planes of one shape, after each number of steps in `stops`."""
    stack, options = painter.stack, painter.options
    height, width, channels = planes[0].pixels.shape

    def sides(zoom: float) -> list[int]:
        return [max(round(side * zoom), 1) for side in (height, width)]

    def as_input(x: Tensor) -> Tensor:
        return with_channels(stack.place(x), stack.architecture.channels)

    photo = as_input(_reduce(planes, scales, *sides(min(1, math.sqrt(_MOST_PAINTED / height / width)))))
    small = resize(photo, *sides(min(1, WORKING_SIDE / math.sqrt(height * width)) / options.stroke))
    for stop, painting in enumerate(painter.paintings(small, stops, tile)):
        painting = enlarge_painting(painter, painting, photo, tile)
        detail = KEPT_DETAIL if painting.shape[2:] != (height, width) else 0
        if detail:
            painting = painting - detail * painter.ground(resize(photo, *painting.shape[2:]))
        tall = resize(painting, height, painting.shape[3])
        for band in _bands(planes[0].pixels):
            original = as_input(_band(planes, scales, band))
            whole = resize(tall[:, :, band], original.shape[2], width)
            change = (whole + detail * painter.ground(original) if detail else whole) - original
            changes = with_channels(change * options.strength, channels)
            for plane, scale, own in zip(planes, scales, changes, strict=True):
                scale.add_change(plane.pixels[band], own, plane.results[stop][band])
                report_progress(own.numel())


class Applier(applying.Applier):
    """Applies a style."""

    def suits(self, manifest: Manifest) -> bool:
        """Return whether the bundle is for grey or RGB images, and has no noise estimator."""
        return super().suits(manifest) and not manifest.architecture.estimator

    def helpers(self) -> dict[str, nn.Module]:
        """Return the bundle's palettes, if it has any."""
        return {name: Palette() for name in self.manifest.palettes}

    @property
    def allows_low_precision(self) -> bool:
        """This is true of all but the paper's critics."""
        return self.manifest.architecture.kind == "filter bank"

    def needs_srgb(self, page: Page) -> bool:
        """Return True, since a style's colours were learned in sRGB."""
        return True

    def graph(self, steps: int) -> nn.Module:
        """Return the style as one module, which takes an image and its noise."""
        return Graph(self.stack, steps, self.float_scale, self.manifest.held_light)

    def seeded_noise(self, height: int, width: int, seed: int) -> Tensor:
        """Return the priming noise for an image of this size and its margin."""
        canvas = torch.empty(1, self.stack.architecture.channels, height + 2 * MARGIN, width + 2 * MARGIN)
        return priming_noise(canvas, self.manifest.priming, torch.Generator().manual_seed(seed))

    def apply(self, rasters: Sequence[Raster], stops: Sequence[int], options: Options) -> list[list[Raster]]:
        """Return each raster painted by each number of steps in `stops`. An animation's paint moves with its scene."""

        def paint(clip: list[list[Plane]], tile: int) -> None:
            painter, first = Painter(self.stack, self.manifest.priming, self.manifest.held_light, options), clip[0][0]
            if window := first.raster.page.window:
                painter = window.memory.setdefault(("painter", first.index[3].start), painter)
            for planes in clip:
                _translate(painter, planes, [self.checked_scale(plane, options) for plane in planes], stops, tile)

        def moves(group: list[Plane]) -> bool:
            return len(group) > 1 or group[0].raster.page.window is not None

        def paint_stills(tile: int) -> None:
            for some in batch_planes((group[0] for group in groups if not moves(group)), tile**2):
                paint([some], tile)

        taken = [Planes(raster, len(stops)) for raster in rasters]
        groups = [group for planes in taken for group in planes.groups]
        animations = (partial(paint, [[frame] for frame in group]) for group in groups if moves(group))
        for work in (*animations, partial(paint_stills)):
            run_within_memory(work, options.tile, self.stack.device)
        return [planes.rasters() for planes in taken]

    def excerpt(self, page: Page) -> Page:
        """Return the whole page at a small size."""
        return figures.thumbnail(page)
