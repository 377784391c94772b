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
from ttc_tools.ops.pixels import Scale, joined, with_channels
from ttc_tools.planes.planes import Plane, Planes, batches
from ttc_tools.planes.raster import Raster
from ttc_tools.runtime.devices import within_memory
from ttc_tools.runtime.progress import beat
from ttc_tools.tasks import applying
from ttc_tools.tasks.translate.enlarging import KEPT_DETAIL, enlarged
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
    return joined([scale.tensor(plane.pixels[rows]) for plane, scale in zip(planes, scales, strict=True)])


def _reduced(planes: list[Plane], scales: list[Scale], height: int, width: int) -> Tensor:
    """One axis at a time, so that the full-size side of the work can go by bands."""
    bands = (_band(planes, scales, rows) for rows in _bands(planes[0].pixels))
    return resize(torch.cat([resize(band, band.shape[2], width) for band in bands], 2), height, width)


def _translate(painter: Painter, planes: list[Plane], scales: list[Scale], stops: Sequence[int], tile: int) -> None:
    """Fill in the results of planes of one shape, after each number of steps in `stops`."""
    stack, options = painter.stack, painter.options
    height, width, channels = planes[0].pixels.shape

    def sides(zoom: float) -> list[int]:
        return [max(round(side * zoom), 1) for side in (height, width)]

    def as_input(x: Tensor) -> Tensor:
        return with_channels(stack.placed(x), stack.architecture.channels)

    photo = as_input(_reduced(planes, scales, *sides(min(1, math.sqrt(_MOST_PAINTED / height / width)))))
    small = resize(photo, *sides(min(1, WORKING_SIDE / math.sqrt(height * width)) / options.stroke))
    for stop, painting in enumerate(painter.paintings(small, stops, tile)):
        painting = enlarged(painter, painting, photo, tile)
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
                scale.changed(plane.pixels[band], own, plane.results[stop][band])
                beat(own.numel())


class Applier(applying.Applier):
    def suits(self, manifest: Manifest) -> bool:
        return super().suits(manifest) and not manifest.architecture.estimator

    def helpers(self) -> dict[str, nn.Module]:
        return {"palette": Palette()} if self.manifest.palette else {}

    @property
    def tolerant(self) -> bool:
        return self.manifest.architecture.kind == "filter bank"

    def needs_srgb(self, page: Page) -> bool:
        return True

    def graph(self, steps: int) -> nn.Module:
        return Graph(self.stack, steps, self.float_scale, self.manifest.held_light)

    def seeded_noise(self, height: int, width: int, seed: int) -> Tensor:
        canvas = torch.empty(1, self.stack.architecture.channels, height + 2 * MARGIN, width + 2 * MARGIN)
        return priming_noise(canvas, self.manifest.priming, torch.Generator().manual_seed(seed))

    def apply(self, rasters: Sequence[Raster], stops: Sequence[int], options: Options) -> list[list[Raster]]:
        def paint(clip: list[list[Plane]], tile: int) -> None:
            painter, first = Painter(self.stack, self.manifest.priming, self.manifest.held_light, options), clip[0][0]
            if window := first.raster.page.window:
                painter = window.memory.setdefault(("painter", first.index[3].start), painter)
            for planes in clip:
                _translate(painter, planes, [self.checked_scale(plane, options) for plane in planes], stops, tile)

        def moves(group: list[Plane]) -> bool:
            return len(group) > 1 or group[0].raster.page.window is not None

        def paint_stills(tile: int) -> None:
            for some in batches((group[0] for group in groups if not moves(group)), tile**2):
                paint([some], tile)

        taken = [Planes(raster, len(stops)) for raster in rasters]
        groups = [group for planes in taken for group in planes.groups]
        animations = (partial(paint, [[frame] for frame in group]) for group in groups if moves(group))
        for work in (*animations, partial(paint_stills)):
            within_memory(work, options.tile, self.stack.device)
        return [planes.rasters() for planes in taken]

    def excerpt(self, page: Page) -> Page:
        return figures.reduced(page)
