"""Applying a denoiser: which planes go together, and with what estimate of their noise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from ttc_tools.errors import TtcError
from ttc_tools.images import figures
from ttc_tools.images.colour import in_srgb, to_srgb
from ttc_tools.images.picture import Page
from ttc_tools.images.planes import Plane, Planes
from ttc_tools.tasks import applying
from ttc_tools.tasks.denoise import version1
from ttc_tools.tasks.denoise.dyes import are_dyes
from ttc_tools.tasks.denoise.estimator import MapEstimator
from ttc_tools.tasks.denoise.moving import Mover
from ttc_tools.tasks.denoise.noise import Noise, estimated, told
from ttc_tools.tasks.denoise.options import Options
from ttc_tools.training.settings import is_noise
from ttc_tools.transport.devices import within_memory
from ttc_tools.transport.pixels import Scale

_ESTIMATORS = {"map": MapEstimator, "blocks": version1.BlockEstimator}
_NEIGHBOURS = 4  # on each side


def series_of(planes: list[Plane], unnamed: bool) -> list[list[Plane]]:
    """Runs of planes that follow each other in time, or else in depth."""
    lengths = {axis: len({plane.place[axis] for plane in planes}) for axis in "TZ" if axis in planes[0].place}
    along = max(lengths, key=lambda axis: min(lengths[axis], 3), default=None)
    if along is None or lengths[along] == 1:
        return [planes] if unnamed else [[plane] for plane in planes]
    runs: dict[tuple[int, ...], list[Plane]] = {}
    for plane in sorted(planes, key=lambda plane: plane.place[along]):
        runs.setdefault(tuple(at for axis, at in plane.place.items() if axis != along), []).append(plane)
    return list(runs.values())


def planes_to_denoise(page: Page, results: int = 0, spare_flat: bool = True, dyes: bool = True) -> Planes:
    planes = Planes(page, results, measured=True, spare_flat=spare_flat)
    if dyes and page.colour == "rgb" and planes.are(are_dyes):
        planes.split_colours()
    return planes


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

    def _planes(self, page: Page, results: int) -> Planes:
        planes = planes_to_denoise(page, results, spare_flat=self._for_noise, dyes=self._maps)
        if self.manifest.architecture.channels == 1:
            planes.split_colours()
        return planes

    def _noises(self, planes: list[Plane], sigma: float | None) -> list[Noise | None]:
        if not self._maps:
            return [version1.shared_noise(self.stack, planes, sigma)] * len(planes)
        return [estimated(self.stack, p.pixels) if sigma is None else told(self.stack, p.pixels, sigma) for p in planes]

    def _denoise(self, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> None:
        mover, noises = Mover(self.stack, stops, options, tile), self._noises(planes, options.sigma)
        for plane, noise in zip(planes, noises, strict=True):
            plane.noise = noise.typical if noise and noise.found else 0.0
        series = [(plane, noise) for plane, noise in zip(planes, noises, strict=True) if noise]
        if self._maps and len(series) > 1:
            mover.together(series, options.neighbours or _NEIGHBOURS)
            return
        for plane, noise in series:
            if noise.found:
                mover.alone(plane, noise.scale, noise)

    def _restore(self, planes: list[Plane], stops: Sequence[int], options: Options, scale: Scale, tile: int) -> None:
        """With a bundle that is for one fault of one strength."""
        mover = Mover(self.stack, stops, options, tile)
        for plane in planes:
            if not self.manifest.architecture.estimator:
                scale.check(plane.pixels)
                mover.alone(plane, scale)
            elif fault := estimated(self.stack, plane.pixels):
                mover.alone(plane, fault.scale, fault)

    def _apply(self, page: Page, stops: Sequence[int], options: Options) -> list[Page]:
        planes = self._planes(page, len(stops))
        for group in planes.groups():
            if not self._estimates:
                work = [partial(self._restore, group, stops, options, self.scale_for(page, options))]
            else:
                runs = [group]
                if self._maps:
                    runs = (
                        [[p] for p in group] if options.neighbours == 0 else series_of(group, bool(options.neighbours))
                    )
                work = [partial(self._denoise, run, stops, options) for run in runs]
            for each in work:
                within_memory(each, options.tile, self.stack.device)
        return planes.pages()

    def apply(self, page: Page, stops: Sequence[int], options: Options) -> list[Page]:
        if page.colour != "lab":
            return self._apply(page, stops, options)
        white = page.value_range[1]  # it is processed as floats from 0 to 1
        options = replace(options, sigma=options.sigma and options.sigma / white)
        results = in_srgb(page, lambda standard: self._apply(standard, stops, options))
        return [replace(result, noise=tuple(each * white for each in result.noise)) for result in results]

    def noise_map(self, page: Page, options: Options) -> Page:
        if not self._estimates:
            raise TtcError("this bundle does not estimate noise")
        unit = page.value_range[1] if page.colour == "lab" else 1
        standard = to_srgb(page) if page.colour == "lab" else page
        planes, maps = self._planes(standard, 0), np.zeros((*page.pixels.shape[:3], page.colours), np.float32)
        for group in planes.groups():
            for plane, noise in zip(group, self._noises(group, options.sigma and options.sigma / unit), strict=True):
                if noise:
                    deviations = noise.deviations(*plane.pixels.shape[:2])[..., None] * unit
                    maps[plane.index] = deviations if plane.hidden is None else deviations * ~plane.hidden
        if page.colour == "channels":
            return Page(maps, "channels")
        return Page(np.sqrt(np.square(maps).mean(3, keepdims=True)), "grey")

    def excerpt(self, page: Page) -> Page:
        return figures.middle_of(page)
