"""Taking planes of any size through a denoising stack, section by section, in bounded memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from torch import Tensor

from ttc_tools.ops.pixels import Scale, concatenate, with_channels
from ttc_tools.planes.planes import Plane
from ttc_tools.runtime.devices import return_freed_memory
from ttc_tools.runtime.precision import uses_tf32
from ttc_tools.runtime.progress import report_progress
from ttc_tools.tasks.denoise.estimator import MULTIPLE, make_conditions
from ttc_tools.tasks.denoise.inference.noise import Noise, pad_to_multiple
from ttc_tools.tasks.denoise.inference.softening import soften
from ttc_tools.tasks.denoise.levels import LARGEST
from ttc_tools.tasks.denoise.options import Options
from ttc_tools.transport.critic import Conditions
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.tiling import Tile, split_tiles

_TILES_ACROSS = 4  # a section this many tiles wide is turned into floats at a time
_HEAVY = 2**24  # Beside a plane of more bytes, the gaps that each section leaves in the heap are worth giving back.
_LUMA = (0.299, 0.587, 0.114)

_TF32_REACH = 128  # times the noise. TF32 rounds a value of this size by a fortieth of the noise.


def _is_faint(x: Tensor, log_sigma: Tensor) -> bool:
    """Return whether much of an image is so far above its noise that TF32 would round that noise away."""
    beyond = x[..., ::8, ::8].abs() > _TF32_REACH * log_sigma[..., ::4, ::4].exp()
    return bool(beyond.float().mean((1, 2, 3)).max() > 0.02)


class SectionNoise(NamedTuple):
    """Holds the fields of `Noise` that the critics need, for a section of a batch. A bundle may not use them all."""

    values: Tensor | None = None
    log_sigma: Tensor | None = None
    gains: Tensor | None = None
    softness: tuple[float, ...] = ()

    @classmethod
    def of(cls, noises: Sequence[Noise], section: Tile) -> "SectionNoise":
        """Return the noise in this section of each of a batch's planes."""
        if not noises:
            return cls()
        fields = zip(*((noise.conditions, noise.part(*section.read), noise.gains) for noise in noises), strict=True)
        values, log_sigma, gains = (None if field[0] is None else concatenate(list(field)) for field in fields)
        return cls(values, log_sigma, gains, tuple(noise.softness for noise in noises))


@dataclass
class TiledDenoiser:
    """Fills in the results of planes, with one set of options and one size of tile."""

    stack: Stack
    stops: Sequence[int]
    options: Options
    tile: int
    deep: bool = True  # some of the planes have more than 8 bits

    def sections(self, pixels: Tensor, side: int) -> Iterator[Tile]:
        """Yield sections of an HWC plane of about this side, each with the border that all the steps need."""
        form = self.stack.architecture
        halo = 2 * max(form.size) if form.size else self.stack.halo * max(self.stops)
        grid = math.lcm(*form.size) if form.size else math.lcm(form.stride, MULTIPLE)
        return split_tiles(pixels.shape[0], pixels.shape[1], max(side, 4 * halo), halo + -halo % grid, grid)

    def path(self, x: Tensor, noise: SectionNoise, stops: Sequence[int], factor: float = 1) -> Iterator[Tensor]:
        """Yield the change to NCHW `x` at each stop, assuming `factor` times the noise. It overwrites `x`."""
        form, (channels, height, width) = self.stack.architecture, x.shape[1:]
        values, log_sigma, gains, softness = noise
        divisor = x.new_tensor(factor) if gains is None else factor * gains.where(gains > 0, 1)
        start = x.div_(divisor)  # A copy of a section takes much memory.
        if values is not None and log_sigma is not None:
            start, log_sigma = pad_to_multiple(start.clamp_(-LARGEST, LARGEST)), self.stack.place(log_sigma)
            conditions: Conditions | None = make_conditions(log_sigma, values, form)._replace(
                faint=self.deep and uses_tf32(x.device) and _is_faint(start, log_sigma)
            )
        else:
            start, conditions = with_channels(start, form.channels), None if values is None else Conditions(values, {})
        for step, moved in enumerate(islice(self.stack.path(start, conditions, self.tile), max(stops)), 1):
            if step in stops:
                if any(softness) and log_sigma is not None:
                    moved = soften(moved, log_sigma, moved.new_tensor(softness)[:, None, None, None])
                change = moved.sub_(start) if step == max(stops) else moved - start
                yield with_channels(change[..., :height, :width].mul_(divisor), channels)

    def changes(self, x: Tensor, noise: SectionNoise, given: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the change to `x` at each stop, at the strengths that the options ask for.

        `x` is overwritten. `given` is a change that was already made to it, and counts as part of the result.
        """
        options = self.options
        strengths = [options.strength * options.luma, *([options.strength * options.chroma] * (x.shape[1] == 3))]
        # Going past the result would put the noise back, inverted: more strength means assuming more noise.
        factors = [max(strength, 1) if noise.values is not None else 1 for strength in strengths]
        distinct = set(factors)
        paths = {each: self.path(x if len(distinct) == 1 else x.clone(), noise, self.stops, each) for each in distinct}
        for _ in self.stops:
            moved = {factor: next(path) if given is None else next(path) + given for factor, path in paths.items()}
            scaled = {s: moved[f] if s == f else moved[f] * (s / f) for s, f in zip(strengths, factors, strict=True)}
            light, colour = scaled[strengths[0]], scaled[strengths[-1]]
            if light is not colour:
                light = colour + ((light - colour) * x.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
            # A constant channel stays so.
            yield light if noise.gains is None or noise.gains.all() else light * (noise.gains > 0)

    def write(self, planes: Sequence[Plane], section: Tile, scales: list[Scale], changes: Iterator[Tensor]) -> None:
        """Add a batch's change at each stop to a section of its planes, and store those as their results."""
        for stop, batch in enumerate(changes):
            for plane, scale, change in zip(planes, scales, batch[..., *section.keep], strict=True):
                scale.add_change(plane.pixels[section.write], change, plane.results[stop][section.write])
                report_progress(change.numel())

    def denoise_batch(self, planes: list[Plane], scales: list[Scale], noises: Sequence[Noise] = ()) -> None:
        """Denoise planes of one shape, each from itself alone."""
        for section in self.sections(planes[0].pixels, _TILES_ACROSS * self.tile) if planes else ():
            x = concatenate(
                [scale.tensor(plane.pixels[section.read]) for plane, scale in zip(planes, scales, strict=True)]
            )
            self.write(planes, section, scales, self.changes(self.stack.place(x), SectionNoise.of(noises, section)))
            if planes[0].pixels.nbytes > _HEAVY:
                return_freed_memory()
