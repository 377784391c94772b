"""Applying a denoiser: which planes go together, and with what estimate of their noise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from ttc_tools.errors import TtcError
from ttc_tools.images import figures, series
from ttc_tools.images.picture import Page
from ttc_tools.planes.planes import Plane, Planes, batches
from ttc_tools.planes.raster import Raster
from ttc_tools.runtime.devices import within_memory
from ttc_tools.tasks import applying
from ttc_tools.tasks.denoise.estimator import MapEstimator
from ttc_tools.tasks.denoise.inference import version1
from ttc_tools.tasks.denoise.inference.graph import Graph
from ttc_tools.tasks.denoise.inference.noise import Noise, estimate_noise, known_noise
from ttc_tools.tasks.denoise.inference.steadying import steadied
from ttc_tools.tasks.denoise.inference.tiled import Mover
from ttc_tools.tasks.denoise.options import Options
from ttc_tools.training.settings import is_noise

_ESTIMATORS = {"map": MapEstimator, "blocks": version1.BlockEstimator}
_NEIGHBOURS, _VIDEO_NEIGHBOURS = 4, 1  # on each side


def series_of(planes: list[Plane], unnamed: bool) -> list[list[Plane]]:
    """Runs of one channel's planes that follow each other in time, or else in depth."""
    by_frame = {plane.index[0]: plane for plane in planes}
    return [[by_frame[frame] for frame in run] for run in series.runs(planes[0].raster.page.axes, [*by_frame], unnamed)]


class Applier(applying.Applier):
    def helpers(self) -> dict[str, nn.Module]:
        form = self.manifest.architecture
        return {"estimator": _ESTIMATORS[form.estimator](form)} if form.estimator else {}

    @property
    def _for_noise(self) -> bool:
        """One that was adapted to blur or JPEG keeps its estimator, but what that maps is then no noise."""
        return is_noise(self.manifest.settings.get("degrade", ()))

    @property
    def _maps(self) -> bool:
        return self.manifest.architecture.estimator == "map" and self._for_noise

    @property
    def _estimates(self) -> bool:
        return self.manifest.architecture.estimator is not None and self._for_noise

    def check(self, options: Options) -> None:
        if options.sigma is not None and not self._estimates:
            raise TtcError("sigma is only for denoisers that estimate noise, and this bundle does not")
        if options.neighbours and not self._maps:
            raise TtcError("neighbours is only for denoisers that map the noise, and this bundle does not")

    @property
    def tolerant(self) -> bool:
        return self._maps

    def needs_srgb(self, page: Page) -> bool:
        return page.colour == "lab"

    def reach(self, page: Page | None, options: Options) -> int:
        if not self._maps or options.neighbours is not None:
            return options.neighbours or 0
        if page is None:
            return _VIDEO_NEIGHBOURS
        return _NEIGHBOURS if series.along(page.axes, range(len(page.pixels))) else 0

    def graph(self, steps: int) -> nn.Module:
        if self.manifest.architecture.estimator == "blocks":
            raise TtcError("a version 1 bundle's noise estimator cannot be exported; train it anew")
        return Graph(self.stack, steps, self.float_scale, spares_clean=self._for_noise)

    def _planes(self, raster: Raster, results: int, options: Options) -> Planes:
        planes = Planes(raster, results, measured=True, guesses=self._for_noise and not options.insists)
        if self.manifest.architecture.channels == 1:
            planes.split_colours()
        return planes

    def _noises(self, planes: list[Plane], options: Options, tile: int = 640) -> list[Noise | None]:
        """Of planes of one shape."""
        sigma = options.sigma
        if not self._maps:
            return [version1.shared_noise(self.stack, planes, sigma and sigma / planes[0].raster.page.unit)] * len(
                planes
            )
        if sigma is None:
            noises = estimate_noise(self.stack, [plane.pixels for plane in planes], tile)
            return [noise and replace(noise, found=True) for noise in noises] if options.insists else noises
        return [known_noise(self.stack, plane.pixels, sigma / plane.raster.page.unit) for plane in planes]

    def _noisy(self, planes: list[Plane], options: Options, tile: int) -> list[tuple[Plane, Noise]]:
        """All but the constant ones."""
        noises = list(map(steadied, planes, self._noises(planes, options, tile)))
        for plane, noise in zip(planes, noises, strict=True):
            plane.noise = noise.typical if noise and noise.found else 0.0
        return [(plane, noise) for plane, noise in zip(planes, noises, strict=True) if noise]

    def _mover(self, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> Mover:
        return Mover(self.stack, stops, options, tile, deep=any(plane.pixels.itemsize > 1 for plane in planes))

    def _series(self, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> None:
        mover, run = self._mover(planes, stops, options, tile), self._noisy(planes, options, tile)
        if self._maps and len(run) > 1:
            page = planes[0].raster.page
            mover.together(run, self.reach(None if page.window and page.window.is_video else page, options))
            return
        for plane, noise in run:
            if noise.found:
                mover.alone([plane], [noise.scale], [noise])

    def _singles(self, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> None:
        for some in batches(planes, tile**2):
            noises: list[Noise] = []
            if self._estimates:
                found = [(plane, noise) for plane, noise in self._noisy(some, options, tile) if noise.found]
                some, noises = [plane for plane, _ in found], [noise for _, noise in found]
            elif self.manifest.architecture.estimator:  # for one fault of one strength, however faint it looks
                faults = self._faults(some, tile)
                some, noises = [plane for plane, _ in faults], [fault for _, fault in faults]
            scales = [noise.scale for noise in noises] or [self.checked_scale(plane, options) for plane in some]
            self._mover(some, stops, options, tile).alone(some, scales, noises)

    def _faults(self, planes: list[Plane], tile: int) -> list[tuple[Plane, Noise]]:
        faults = estimate_noise(self.stack, [plane.pixels for plane in planes], tile, however_faint=True)
        return [(plane, fault) for plane, fault in zip(planes, faults, strict=True) if fault]

    def apply(self, rasters: Sequence[Raster], stops: Sequence[int], options: Options) -> list[list[Raster]]:
        taken, work, singles = [self._planes(raster, len(stops), options) for raster in rasters], [], []
        for group in (group for planes in taken for group in planes.groups):
            if self._estimates and not self._maps:  # its planes share one estimate
                work.append(partial(self._series, group))
                continue
            helps = self._maps and options.neighbours != 0
            runs = series_of(group, bool(options.neighbours)) if helps else [[plane] for plane in group]
            work += [partial(self._series, run) for run in runs if len(run) > 1]
            singles += [run[0] for run in runs if len(run) == 1]
        for each in (*work, partial(self._singles, singles)):
            within_memory(partial(each, stops, options), options.tile, self.stack.device)
        return [planes.rasters() for planes in taken]

    def noise_map(self, raster: Raster, options: Options) -> Raster:
        if not self._estimates:
            raise TtcError("this bundle does not estimate noise")
        page = raster.page
        maps = torch.zeros(*raster.pixels.shape[:3], page.colours, device=raster.pixels.device)
        for group in self._planes(raster, 0, options).groups:
            for plane, noise in zip(group, self._noises(group, options), strict=True):
                if noise:
                    deviations = noise.deviations(plane.pixels) * page.unit
                    maps[plane.index] = deviations if plane.hidden is None else deviations * ~plane.hidden
        if page.colour != "channels":
            maps = maps.square_().mean(3, keepdim=True).sqrt_()
        blank = np.broadcast_to(np.float32(0), maps.shape)
        return Raster(Page(blank, "channels" if page.colour == "channels" else "grey"), maps)

    def excerpt(self, page: Page) -> Page:
        return figures.middle_of(page)
