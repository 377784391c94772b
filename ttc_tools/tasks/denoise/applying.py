"""Applying a denoiser: which planes go together, and with what estimate of their noise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import nn

from ttc_tools.errors import TtcError
from ttc_tools.images import figures, series
from ttc_tools.images.picture import Page, SensorNoise
from ttc_tools.planes.planes import Plane, Planes, batch_planes
from ttc_tools.planes.raster import Raster
from ttc_tools.runtime.devices import run_within_memory
from ttc_tools.tasks import applying
from ttc_tools.tasks.denoise.estimator import MapEstimator
from ttc_tools.tasks.denoise.inference import version1
from ttc_tools.tasks.denoise.inference.graph import Graph
from ttc_tools.tasks.denoise.inference.noise import Noise, estimate_noise, known_noise, sensor_noise
from ttc_tools.tasks.denoise.inference.series import denoise_series
from ttc_tools.tasks.denoise.inference.shadows import neutralise_shadows
from ttc_tools.tasks.denoise.inference.softening import measure_softness
from ttc_tools.tasks.denoise.inference.steadying import VideoEstimator
from ttc_tools.tasks.denoise.inference.tiled import TiledDenoiser
from ttc_tools.tasks.denoise.options import Options
from ttc_tools.training.settings import is_noise

_ESTIMATORS = {"map": MapEstimator, "blocks": version1.BlockEstimator}
_NEIGHBOURS, _VIDEO_NEIGHBOURS = 4, 2  # on each side


def split_series(planes: list[Plane], unnamed: bool) -> list[list[Plane]]:
    """Split one channel's planes into runs that follow each other in time, or else in depth.

    With `unnamed`, pages that have no named axes count as one run.
    """
    by_frame = {plane.index[0]: plane for plane in planes}
    return [
        [by_frame[frame] for frame in run]
        for run in series.split_runs(planes[0].raster.page.axes, [*by_frame], unnamed)
    ]


def _measured_noise(plane: Plane) -> SensorNoise | None:
    """Return the noise that was measured in a RAW file, if the plane is the whole of that file's light."""
    page = plane.raster.page
    return page.sensor.noise if page.sensor and plane.pixels.shape == page.pixels.shape[1:] else None


class Applier(applying.Applier):
    """Applies a denoiser."""

    def helpers(self) -> dict[str, nn.Module]:
        """Return the bundle's noise estimator, if it has one."""
        form = self.manifest.architecture
        return {"estimator": _ESTIMATORS[form.estimator](form)} if form.estimator else {}

    @property
    def _for_noise(self) -> bool:
        """This is false for a bundle that was adapted to blur or JPEG.

        It keeps its estimator, but that then maps no noise.
        """
        return is_noise(self.manifest.settings.get("degrade", ()))

    @property
    def _maps(self) -> bool:
        return self.manifest.architecture.estimator == "map" and self._for_noise

    @property
    def _estimates(self) -> bool:
        return self.manifest.architecture.estimator is not None and self._for_noise

    def check(self, options: Options) -> None:
        """Raise TtcError for an option that needs an estimator which this bundle lacks."""
        if options.sigma is not None and not self._estimates:
            raise TtcError("sigma is only for denoisers that estimate noise, and this bundle does not")
        if options.neighbours and not self._maps:
            raise TtcError("neighbours is only for denoisers that map the noise, and this bundle does not")

    @property
    def allows_low_precision(self) -> bool:
        """This is true of a bundle with a noise map, which tells when full precision is needed."""
        return self._maps

    @property
    def takes_linear_light(self) -> bool:
        """This is true of a bundle with a noise map, since such light has far more noise where it is bright."""
        return self._maps

    def needs_srgb(self, page: Page) -> bool:
        """Return whether the page is Lab. Noise can be removed in any other colours as they are."""
        return page.colour == "lab"

    def reach(self, page: Page | None, options: Options) -> int:
        """Return how many neighbours on each side help a plane: by default 4 in a stack, and 2 in a video."""
        if not self._maps or options.neighbours is not None:
            return options.neighbours or 0
        if page is None:
            return _VIDEO_NEIGHBOURS
        return _NEIGHBOURS if series.series_axis(page.axes, range(len(page.pixels))) else 0

    def graph(self, steps: int) -> nn.Module:
        """Return the denoiser as one module. Raises TtcError for the estimator of format version 1."""
        if self.manifest.architecture.estimator == "blocks":
            raise TtcError("a version 1 bundle's noise estimator cannot be exported; train it anew")
        return Graph(self.stack, steps, self.float_scale, spares_clean=self._for_noise)

    def _planes(self, raster: Raster, results: int, options: Options) -> Planes:
        repairs = bool(options.hot_pixels) and not raster.page.sensor  # That was done as it was read.
        planes = Planes(
            raster, results, measured=True, guesses=self._for_noise and not options.insists, repairs=repairs
        )
        if self.manifest.architecture.channels == 1:
            planes.split_colours()
        return planes

    def _estimate(self, planes: list[Plane], options: Options, tile: int = 640) -> list[Noise | None]:
        """Return the noise of each of some planes of one shape, or None for one that is constant."""
        sigma = options.sigma
        if self.manifest.architecture.estimator == "blocks":
            return [
                version1.estimate_shared_noise(self.stack, planes, sigma and sigma / planes[0].raster.page.unit)
            ] * len(planes)
        if sigma is None and all(measured := [_measured_noise(plane) for plane in planes]):
            return [
                each and sensor_noise(self.stack, plane.pixels, each)
                for plane, each in zip(planes, measured, strict=True)
            ]
        if sigma is None:
            # Blur or JPEG is one fault of one strength, however faint it looks.
            noises = self._estimate_blindly(planes, tile, however_faint=not self._for_noise)
            return [noise and replace(noise, found=True) for noise in noises] if options.insists else noises
        return [known_noise(self.stack, plane.pixels, sigma / plane.raster.page.unit) for plane in planes]

    def _estimate_blindly(self, planes: list[Plane], tile: int, however_faint: bool) -> list[Noise | None]:
        """Return what the estimator finds in each plane: by itself, or for a video's frames, scene by scene."""
        if not ((window := planes[0].raster.page.window) and window.is_video):
            return estimate_noise(self.stack, [plane.pixels for plane in planes], tile, however_faint)
        noises = []
        for channel, frames in groupby(planes, lambda plane: plane.index[3].start):
            new = VideoEstimator(self.stack, however_faint, planes[0].raster.page.coding_noise)
            noises += window.memory.setdefault(("noise", channel), new).estimate(list(frames), tile)
        return noises

    def _with_estimates(self, planes: list[Plane], options: Options, tile: int) -> list[tuple[Plane, Noise]]:
        """Return each plane that is not constant with its noise, and record that noise in the plane."""
        noises = self._estimate(planes, options, tile)
        for plane, noise in zip(planes, noises, strict=True) if self._for_noise else ():
            plane.noise = noise.typical if noise and noise.found else 0.0
            plane.softness = measure_softness(plane.pixels) if plane.noise and self._maps and not options.insists else 0
        pairs = zip(planes, noises, strict=True)
        return [(plane, replace(noise, softness=plane.softness)) for plane, noise in pairs if noise]

    def _denoiser(self, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> TiledDenoiser:
        return TiledDenoiser(self.stack, stops, options, tile, deep=any(plane.pixels.itemsize > 1 for plane in planes))

    def _denoise_series(self, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> None:
        """Denoise planes that follow each other, each with its neighbours' help if the bundle has a noise map."""
        denoiser, run = self._denoiser(planes, stops, options, tile), self._with_estimates(planes, options, tile)
        if self._maps and len(run) > 1:
            page = planes[0].raster.page
            denoise_series(denoiser, run, self.reach(None if page.is_video else page, options))
            return
        for plane, noise in run:
            if noise.found:
                denoiser.denoise_batch([plane], [noise.scale], [noise])

    def _denoise_singles(self, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> None:
        """Denoise planes that have no neighbours, in batches of one shape. Those with no noise are left alone."""
        for some in batch_planes(planes, tile**2):
            noises: list[Noise] = []
            if self.manifest.architecture.estimator:
                found = [(plane, noise) for plane, noise in self._with_estimates(some, options, tile) if noise.found]
                some, noises = [plane for plane, _ in found], [noise for _, noise in found]
            scales = [noise.scale for noise in noises] or [self.checked_scale(plane, options) for plane in some]
            self._denoiser(some, stops, options, tile).denoise_batch(some, scales, noises)

    def apply(self, rasters: Sequence[Raster], stops: Sequence[int], options: Options) -> list[list[Raster]]:
        """Return each raster denoised by each number of steps in `stops`. Planes of a series help each other."""
        taken, work, singles = [self._planes(raster, len(stops), options) for raster in rasters], [], []
        for group in (group for planes in taken for group in planes.groups):
            if self._estimates and not self._maps:  # its planes share one estimate
                work.append(partial(self._denoise_series, group))
                continue
            helps = self._maps and options.neighbours != 0
            runs = split_series(group, bool(options.neighbours)) if helps else [[plane] for plane in group]
            work += [partial(self._denoise_series, run) for run in runs if len(run) > 1]
            singles += [run[0] for run in runs if len(run) == 1]
        for each in (*work, partial(self._denoise_singles, singles)):
            run_within_memory(partial(each, stops, options), options.tile, self.stack.device)
        for plane in singles if options.sigma is None else ():
            if measured := _measured_noise(plane):
                for result in plane.results:
                    neutralise_shadows(result, measured.floor)
        return [planes.rasters() for planes in taken]

    def noise_map(self, raster: Raster, options: Options) -> Raster:
        """Return the noise's deviation at each pixel. Raises TtcError if the bundle does not estimate noise."""
        if not self._estimates:
            raise TtcError("this bundle does not estimate noise")
        page = raster.page
        maps = torch.zeros(*raster.pixels.shape[:3], page.colours, device=raster.pixels.device)
        for group in self._planes(raster, 0, options).groups:
            for plane, noise in zip(group, self._estimate(group, options), strict=True):
                if noise:
                    deviations = noise.deviations(plane.pixels) * page.unit
                    maps[plane.index] = deviations if plane.hidden is None else deviations * ~plane.hidden
        if page.colour != "channels":
            maps = maps.square_().mean(3, keepdim=True).sqrt_()
        blank = np.broadcast_to(np.float32(0), maps.shape)
        return Raster(Page(blank, "channels" if page.colour == "channels" else "grey"), maps)

    def excerpt(self, page: Page) -> Page:
        """Return the middle of a page at full size, since reducing it would hide the noise."""
        return figures.centre_crop(page)
