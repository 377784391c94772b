"""Applying a denoising stack to planes of any size, in bounded memory."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from ttc_tools.errors import TtcError
from ttc_tools.images import figures
from ttc_tools.images.colour import in_srgb
from ttc_tools.images.picture import Page
from ttc_tools.images.planes import Plane, Planes
from ttc_tools.tasks import applying
from ttc_tools.tasks.denoise.estimator import GROUP, WORKING_NOISE, BlockEstimator
from ttc_tools.tasks.denoise.options import Options
from ttc_tools.transport.devices import within_memory
from ttc_tools.transport.pixels import Scale, with_channels
from ttc_tools.transport.spectra import BLOCK
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.tiling import tiles

_MOST_GROUPS = 15
_PLASTIC_STEPS = np.array([0.7548776662, 0.5698402910])  # multiples of these cover a square evenly
_TILES_ACROSS = 5  # a section this many tiles wide is turned into floats at a time


def _corners(plane: Plane, places: np.ndarray) -> np.ndarray:
    """Of blocks at `places` in the unit square; or, where they would show what is hidden, of others that do not."""
    room = np.maximum(np.array(plane.pixels.shape[:2]) - BLOCK, 0) + 1
    if plane.hidden is not None and min(plane.pixels.shape[:2]) >= BLOCK:
        spare = (np.modf(np.arange(32 * len(places))[:, None] * _PLASTIC_STEPS)[0] * room).astype(int)
        windows = np.lib.stride_tricks.sliding_window_view(plane.hidden.any(2), (BLOCK, BLOCK))
        hidden = windows[*spare.T].sum((1, 2))
        # Some blocks at least: where specks are hidden all over, none is free of them.
        return np.resize(spare[hidden <= np.sort(hidden)[len(places) // 8]], places.shape)
    return (places * room).astype(int)


def _blocks(planes: Sequence[Plane]) -> np.ndarray:
    """Groups of blocks from all over equally sized planes, stacked as one tall HWC image. The places are fixed."""
    planes = planes[:: math.ceil(len(planes) / 16)]
    height, width, channels = planes[0].pixels.shape
    count = GROUP * min(max(len(planes) * height * width // (GROUP * BLOCK**2), 3), _MOST_GROUPS)
    places = np.modf(np.arange(count)[:, None] * _PLASTIC_STEPS)[0]
    cut = np.empty((count, BLOCK, BLOCK, channels), planes[0].pixels.dtype)
    for index, plane in enumerate(planes):
        share, pixels = slice(index, None, len(planes)), plane.pixels
        if min(height, width) < BLOCK:
            pixels = np.pad(pixels, [(0, max(BLOCK - height, 0)), (0, max(BLOCK - width, 0)), (0, 0)], "wrap")
        windows = np.lib.stride_tricks.sliding_window_view(pixels, cut.shape[1:])
        cut[share] = windows[*_corners(plane, places[share]).T, 0]
    return cut.reshape(-1, BLOCK, channels)


def _estimate_noise(
    estimator: BlockEstimator, planes: Sequence[Plane], sigma: float | None, strength: float
) -> tuple[Scale, Tensor] | None:
    """The scale that brings the planes' noise to the working level, and its conditions. None if there is no noise.

    `sigma`, in the planes' own units, stands for white noise of that deviation.
    """
    cut = _blocks(planes)
    sample = cut[::7, ::5].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size or sigma == 0:
        return None
    centre, channels, device = float(np.median(sample)), len(estimator.spectrum.colours), estimator["bias0"].device
    if sigma is None:
        spread = np.abs(sample - centre)
        rough = Scale(centre, float(np.quantile(spread, 0.9) or spread.max() or 1))
        x = with_channels(rough.tensor(cut).to(device), channels)[0]
        estimate = estimator.estimate(x.unflatten(1, (-1, GROUP, BLOCK)).movedim(0, 2).contiguous())
        if estimate is None or not estimate.isfinite().all():
            return None
        sigma = rough.radius * math.exp(estimate[0])
    else:
        white = torch.randn(1, planes[0].pixels.shape[2], 128, 128, generator=torch.Generator().manual_seed(0))
        estimate = estimator.describe(with_channels(white, channels).to(device))[0]
    return Scale(centre, sigma * strength / WORKING_NOISE), estimate[None, 1:]


def restore(
    stack: Stack,
    plane: Plane,
    stops: Sequence[int],
    scale: Scale,
    conditions: Tensor | None,
    blend: float,
    tile: int,
) -> None:
    """Fill in the plane's results after each number of steps in `stops`."""
    form = stack.architecture
    halo = 2 * max(form.size) if form.size else stack.halo * max(stops)
    grid = math.lcm(*form.size) if form.size else form.stride
    pixels, results = plane.pixels, dict(zip(stops, plane.results, strict=True))
    for read, keep, write in tiles(pixels.shape[0], pixels.shape[1], max(_TILES_ACROSS * tile, 4 * halo), halo, grid):
        start = with_channels(stack.placed(scale.tensor(pixels[read])), form.channels)
        for step, x in enumerate(islice(stack.path(start, conditions, tile), max(stops)), 1):
            if step in results:
                change = with_channels((x[..., *keep] - start[..., *keep]).mul_(blend), pixels.shape[2])
                results[step][write] = scale.changed(pixels[write], change, results[step].dtype)


class Applier(applying.Applier):
    def helpers(self) -> dict[str, nn.Module]:
        form = self.manifest.architecture
        return {"estimator": BlockEstimator(form)} if form.estimator else {}

    def check(self, options: Options) -> None:
        if options.sigma is not None and not self.manifest.architecture.estimator:
            raise TtcError("sigma is only for denoisers that estimate noise, and this bundle does not")

    def _move(self, page: Page, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> None:
        if estimator := self.stack.helper("estimator"):
            low, high = options.value_range or page.value_range
            sigma = None if options.sigma is None else options.sigma / 255 * (high - low)
            # Going past the result would put the noise back, inverted: more strength means assuming more noise.
            if noise := _estimate_noise(estimator, planes, sigma, max(options.strength, 1)):
                for plane in planes:
                    restore(self.stack, plane, stops, *noise, min(options.strength, 1), tile)
            return
        scale = self.scale_for(page, options)
        scale.check(planes[0].pixels)
        for plane in planes:
            restore(self.stack, plane, stops, scale, None, options.strength, tile)

    def apply(self, page: Page, stops: Sequence[int], options: Options) -> list[Page]:
        def work(page: Page) -> list[Page]:
            noise = all(str(spec).startswith("noise") for spec in self.manifest.settings.get("degrade", ()))
            grey = self.manifest.architecture.channels == 1
            planes = Planes(page, len(stops), split_colours=grey, measured=True, spare_flat=noise)
            for group in planes.groups():
                within_memory(partial(self._move, page, group, stops, options), options.tile, self.stack.device)
            return planes.pages()

        return in_srgb(page, work) if page.colour == "lab" else work(page)

    def excerpt(self, page: Page) -> Page:
        return figures.middle_of(page)
