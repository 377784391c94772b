"""Applying a denoiser to planes of any size, in bounded memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ttc_tools.errors import TtcError
from ttc_tools.images import figures
from ttc_tools.images.colour import in_srgb, to_srgb
from ttc_tools.images.picture import Page
from ttc_tools.images.planes import Plane, Planes
from ttc_tools.tasks import applying
from ttc_tools.tasks.denoise import version1
from ttc_tools.tasks.denoise.dyes import are_dyes
from ttc_tools.tasks.denoise.estimator import MULTIPLE, MapEstimator, conditions_of
from ttc_tools.tasks.denoise.neighbours import Frames, merged
from ttc_tools.tasks.denoise.noise import Noise, estimated, padded, told
from ttc_tools.tasks.denoise.options import Options
from ttc_tools.transport.critic import Conditions
from ttc_tools.transport.devices import within_memory
from ttc_tools.transport.pixels import Scale, with_channels
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.tiling import Tile, tiles

_ESTIMATORS = {"map": MapEstimator, "blocks": version1.BlockEstimator}
_TILES_ACROSS = 4  # a section this many tiles wide is turned into floats at a time
_SERIES_SECTION = 2048  # the side of one where planes are merged. It is fixed, since it changes the result.
_NEIGHBOURS = 4  # on each side
_CHANCE = 1.4  # two estimates of one variance can be this far apart
_LUMA = (0.299, 0.587, 0.114)


@dataclass
class _Mover:
    """One way of moving images that are already tensors."""

    stack: Stack
    stops: Sequence[int]
    options: Options
    tile: int

    def sections(self, pixels: np.ndarray, side: int) -> Iterator[Tile]:
        form = self.stack.architecture
        halo = 2 * max(form.size) if form.size else self.stack.halo * max(self.stops)
        grid = math.lcm(*form.size) if form.size else math.lcm(form.stride, MULTIPLE)
        return tiles(pixels.shape[0], pixels.shape[1], max(side, 4 * halo), halo + -halo % grid, grid)

    def path(self, x: Tensor, values: Tensor | None, log_sigma: Tensor | None, factor: float = 1) -> Iterator[Tensor]:
        """The change to `x` after each step, for `factor` times the noise."""
        form, (channels, height, width) = self.stack.architecture, x.shape[1:]
        start, conditions = with_channels(x / factor if factor != 1 else x, form.channels), None
        if values is not None and log_sigma is not None:
            start, conditions = padded(start), conditions_of(self.stack.placed(log_sigma), values, form)
        elif values is not None:
            conditions = Conditions(values, {})
        for moved in self.stack.path(start, conditions, self.tile):
            yield with_channels((moved - start)[..., :height, :width].mul_(factor), channels)

    def changes(
        self, x: Tensor, values: Tensor | None, log_sigma: Tensor | None, given: Tensor | float = 0
    ) -> Iterator[Tensor]:
        """At each stop, as strong as was asked. `given` is a change that was made on the way to `x`."""
        options = self.options
        strengths = [options.strength * options.luma, *([options.strength * options.chroma] * (x.shape[1] == 3))]
        # Going past the result would put the noise back, inverted: more strength means assuming more noise.
        factors = [max(strength, 1) if values is not None else 1 for strength in strengths]
        paths = {factor: self.path(x, values, log_sigma, factor) for factor in factors}
        for step in range(1, max(self.stops) + 1):
            moved = {factor: next(path) for factor, path in paths.items()}
            if step in self.stops:
                scaled = {
                    s: (moved[factor] + given) * (s / factor) for s, factor in zip(strengths, factors, strict=True)
                }
                light, colour = scaled[strengths[0]], scaled[strengths[-1]]
                yield (
                    light
                    if light is colour
                    else colour + ((light - colour) * x.new_tensor(_LUMA)[:, None, None]).sum(1, True)
                )

    def _write(self, plane: Plane, section: Tile, scale: Scale, changes: Iterator[Tensor]) -> None:
        for result, change in zip(plane.results, changes, strict=True):
            result[section.write] = scale.changed(plane.pixels[section.write], change[..., *section.keep], result.dtype)

    def alone(self, plane: Plane, scale: Scale, noise: Noise | None = None) -> None:
        for section in self.sections(plane.pixels, _TILES_ACROSS * self.tile):
            x = self.stack.placed(scale.tensor(plane.pixels[section.read]))
            about = (noise.conditions, noise.part(*section.read)) if noise else (None, None)
            self._write(plane, section, scale, self.changes(x, *about))

    def _frames(self, plane: Plane, noise: Noise, section: Tile, scale: Scale) -> Frames:
        x, log_sigma = self.stack.placed(scale.tensor(plane.pixels[section.read])), noise.part(*section.read)
        assert log_sigma is not None
        log_sigma = self.stack.placed(log_sigma) + math.log(noise.scale.radius / scale.radius)
        *_, change = self.path(x, noise.conditions, log_sigma) if noise.found else [0]
        variance = F.interpolate(2 * log_sigma, scale_factor=2, mode="bilinear").exp()[..., : x.shape[2], : x.shape[3]]
        return Frames(x, x + change, variance)

    def _shortfall(self, mean: Tensor, variance: Tensor) -> float:
        """How many times more noise a mean has than it should: a fixed pattern averages to itself."""
        noise = estimated(self.stack, mean[0].movedim(0, -1).float().cpu().numpy())
        ratio = noise.typical**2 / variance.mean().item() if noise else 1
        return ratio if ratio > _CHANCE else 1

    def together(self, series: list[tuple[Plane, Noise]], reach: int) -> None:
        """Each plane with the nearest 2 × `reach` others: first alone, to see what moved, and then their mean."""
        scale = series[0][1].scale
        for section in self.sections(series[0][0].pixels, _SERIES_SECTION):
            window: dict[int, Frames] = {}
            for index, (plane, noise) in enumerate(series):
                first = max(min(index - reach, len(series) - 2 * reach - 1), 0)
                near = islice(enumerate(series), first, first + 2 * reach + 1)
                window = {n: window[n] if n in window else self._frames(*each, section, scale) for n, each in near}
                if noise.found:
                    mean, variance = merged(window[index], [frames for n, frames in window.items() if n != index])
                    variance = torch.minimum(variance * self._shortfall(mean, variance), window[index].variance)
                    log_sigma = F.avg_pool2d(padded(variance), 2).clamp(min=1e-10).log() / 2
                    changes = self.changes(mean, noise.conditions, log_sigma, mean - window[index].noisy)
                    self._write(plane, section, scale, changes)


def _series(planes: list[Plane], unnamed: bool) -> list[list[Plane]]:
    """Runs of planes that follow each other in time, or else in depth."""
    lengths = {axis: len({plane.place[axis] for plane in planes}) for axis in "TZ" if axis in planes[0].place}
    along = max(lengths, key=lambda axis: min(lengths[axis], 3), default=None)
    if along is None or lengths[along] == 1:
        return [planes] if unnamed else [[plane] for plane in planes]
    runs: dict[tuple[int, ...], list[Plane]] = {}
    for plane in sorted(planes, key=lambda plane: plane.place[along]):
        runs.setdefault(tuple(at for axis, at in plane.place.items() if axis != along), []).append(plane)
    return list(runs.values())


class Applier(applying.Applier):
    def helpers(self) -> dict[str, nn.Module]:
        form = self.manifest.architecture
        return {"estimator": _ESTIMATORS[form.estimator](form)} if form.estimator else {}

    @property
    def _maps(self) -> bool:
        return self.manifest.architecture.estimator == "map"

    def check(self, options: Options) -> None:
        if options.sigma is not None and not self.manifest.architecture.estimator:
            raise TtcError("sigma is only for denoisers that estimate noise, and this bundle does not")
        if options.neighbours and not self._maps:
            raise TtcError("neighbours is only for denoisers that map the noise, and this bundle does not")

    def _planes(self, page: Page, results: int) -> Planes:
        noise = all(str(spec).startswith("noise") for spec in self.manifest.settings.get("degrade", ()))
        split = self.manifest.architecture.channels == 1
        planes = Planes(page, results, measured=True, spare_flat=noise)
        if split or (self._maps and page.colour == "rgb" and planes.are(are_dyes)):
            planes.split_colours()
        return planes

    def _noises(self, planes: list[Plane], sigma: float | None) -> list[Noise | None]:
        if not self._maps:
            return [version1.shared_noise(self.stack, planes, sigma)] * len(planes)
        return [estimated(self.stack, p.pixels) if sigma is None else told(self.stack, p.pixels, sigma) for p in planes]

    def _denoise(self, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> None:
        mover, noises = _Mover(self.stack, stops, options, tile), self._noises(planes, options.sigma)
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
        scale.check(planes[0].pixels)
        for plane in planes:
            _Mover(self.stack, stops, options, tile).alone(plane, scale)

    def _apply(self, page: Page, stops: Sequence[int], options: Options) -> list[Page]:
        planes = self._planes(page, len(stops))
        for group in planes.groups():
            if not self.manifest.architecture.estimator:
                work = [partial(self._restore, group, stops, options, self.scale_for(page, options))]
            else:
                runs = [group]
                if self._maps:
                    runs = [[p] for p in group] if options.neighbours == 0 else _series(group, bool(options.neighbours))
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
        if not self.manifest.architecture.estimator:
            raise TtcError("this bundle does not estimate noise")
        unit = page.value_range[1] if page.colour == "lab" else 1
        standard = to_srgb(page) if page.colour == "lab" else page
        planes, maps = self._planes(standard, 0), np.zeros((*page.pixels.shape[:3], page.colours), np.float32)
        for plane, noise in (
            pair
            for group in planes.groups()
            for pair in zip(group, self._noises(group, options.sigma and options.sigma / unit), strict=True)
        ):
            if noise:
                deviations = noise.deviations(*plane.pixels.shape[:2])[..., None] * unit
                maps[plane.index] = deviations if plane.hidden is None else deviations * ~plane.hidden
        if page.colour == "channels":
            return Page(maps, "channels")
        return Page(np.sqrt(np.square(maps).mean(3, keepdims=True)), "grey")

    def excerpt(self, page: Page) -> Page:
        return figures.middle_of(page)
