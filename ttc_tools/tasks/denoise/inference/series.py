"""Denoising planes that follow each other: each is merged with its neighbours, and goes through the critics once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from ttc_tools.ops.pixels import concatenate
from ttc_tools.planes.planes import Plane
from ttc_tools.tasks.denoise.inference import neighbours
from ttc_tools.tasks.denoise.inference.neighbours import Frames
from ttc_tools.tasks.denoise.inference.noise import Noise, estimate_noise, pad_to_multiple
from ttc_tools.tasks.denoise.inference.tiled import SectionNoise, TiledDenoiser
from ttc_tools.transport.tiling import Tile

_SECTION = 2048  # Planes are merged in sections of up to this side. It is fixed, since it changes the result.
_CHECKED = 256  # The noise that is left in a mean is checked in a square of this side.
_CHANCE = 1.4  # Two estimates of one variance can be this far apart.


class _SectionMerger:
    """Denoises one section of every plane of a series, in order. It holds only the planes that are near at hand."""

    def __init__(self, denoiser: TiledDenoiser, series: list[tuple[Plane, Noise]], reach: int, section: Tile) -> None:
        self._denoiser, self._series, self._reach, self._section = denoiser, series, reach, section
        self._scale, gains = series[0][1].scale, series[0][1].gains
        assert gains is not None
        self._balance = gains.where(gains > 0, 1)  # Dividing by this gives the channels equal noise.
        self._frames: dict[int, Frames] = {}
        self._flows: dict[int, Tensor] = {}  # Each warps the plane of that index onto the one before.

    def _near(self, index: int) -> range:
        """Return the indices of a plane and the nearest others. At the ends of the series, they are all on one side."""
        first = max(min(index - self._reach, len(self._series) - 2 * self._reach - 1), 0)
        return range(first, min(first + 2 * self._reach + 1, len(self._series)))

    def _read(self, indices: Sequence[int]) -> Tensor:
        """Return this section of the planes of these indices, padded and with equal noise in their channels."""
        parts = [self._scale.tensor(self._series[index][0].pixels[self._section.read]) for index in indices]
        return pad_to_multiple(self._denoiser.stack.place(concatenate(parts))) / self._balance

    def _held(self, indices: Iterable[int]) -> Frames:
        fields = zip(*(self._frames[index] for index in indices), strict=True)
        return Frames(*(concatenate(list(parts)) for parts in fields))

    def _variance(self, index: int) -> Tensor:
        """Return the half-size variance of a plane's noise in this section, in the series' common scale."""
        noise = self._series[index][1]
        log_sigma = noise.part(*self._section.read)
        assert log_sigma is not None
        return (2 * self._denoiser.stack.place(log_sigma)).exp() * (noise.scale.radius / self._scale.radius) ** 2

    def _hold(self, wanted: range) -> None:
        """Prepare the planes of these indices and the motion between them, and let earlier ones go."""
        self._frames = {index: each for index, each in self._frames.items() if index in wanted}
        self._flows = {index: each for index, each in self._flows.items() if index in wanted}
        if new := [index for index in wanted if index not in self._frames]:
            frames = neighbours.prepare_frames(self._read(new), concatenate([*map(self._variance, new)]))
            self._frames |= {index: Frames(*(each[at, None] for each in frames)) for at, index in enumerate(new)}
        if new := [index for index in wanted[1:] if index not in self._flows]:
            flows = neighbours.measure_motion(self._held(index - 1 for index in new), self._held(new))
            self._flows |= zip(new, flows.split(1), strict=True)

    def _neighbours(self, indices: Sequence[int]) -> Iterator[tuple[Frames, Tensor]]:
        """Yield, in turn, one neighbour of each of the planes of these indices, and the flow that warps it."""
        start, *later = sorted(self._frames)
        track = torch.cat([torch.zeros_like(self._flows[later[0]]), *map(self._flows.__getitem__, later)]).cumsum(0)
        for slot in zip(*([near for near in self._near(index) if near != index] for index in indices), strict=True):
            there, here = (torch.tensor(each, device=track.device) - start for each in (slot, indices))
            yield self._held(slot), neighbours.chain_motion(track[there] - track[here], there - here)

    def _excess_noise(self, means: Tensor, variance: Tensor) -> Tensor:
        """Return how many times more noise each mean has than it should. A fixed pattern averages to itself."""
        top, left = (max(side - _CHECKED, 0) // 4 for side in means.shape[2:])
        middles = means[..., 2 * top : 2 * top + _CHECKED, 2 * left : 2 * left + _CHECKED].movedim(1, -1)
        expected = variance[..., top : top + _CHECKED // 2, left : left + _CHECKED // 2].mean((1, 2, 3))
        noises = estimate_noise(self._denoiser.stack, list(middles), self._denoiser.tile)
        ratios = expected.new_tensor([noise.typical**2 if noise and noise.found else 0 for noise in noises]) / expected
        return ratios.where(ratios > _CHANCE, 1)[:, None, None, None]

    def denoise(self, indices: Sequence[int]) -> None:
        """Fill in this section of the results of the planes of these indices, which rise from call to call."""
        self._hold(range(self._near(indices[0]).start, self._near(indices[-1]).stop))
        planes, noises = zip(*(self._series[index] for index in indices), strict=True)
        own, noisy = self._held(indices), self._read(indices)
        merge = neighbours.merge_neighbours(own, list(self._neighbours(indices)))
        left = (merge.left * self._excess_noise(noisy + merge.change, merge.left * own.variance)).clamp(max=1)
        log_sigma = (left * own.variance).clamp(min=1e-10).log() / 2
        described = SectionNoise.of(noises, self._section)._replace(log_sigma=log_sigma)

        # A video is for looking at, and there the broad part of each frame's own noise would flicker.
        is_measured = not planes[0].raster.page.is_video
        change = neighbours.spare_events(merge, own.variance) if is_measured else merge.change
        height, width = planes[0].pixels[self._section.read].shape[:2]
        change, noisy = (each[..., :height, :width] * self._balance for each in (change, noisy))
        changes = self._denoiser.changes(noisy + change, described, change)
        changes = (neighbours.spare_broad_content(each, left) for each in changes) if is_measured else changes
        keeping_totals = (each - each.mean((2, 3), keepdim=True) for each in changes)
        self._denoiser.write(planes, self._section, [self._scale] * len(planes), keeping_totals)


def denoise_series(denoiser: TiledDenoiser, series: list[tuple[Plane, Noise]], reach: int) -> None:
    """Denoise each noisy plane of a series with the nearest 2 × `reach` others. Small planes go in batches."""
    wanted = [index for index, (plane, noise) in enumerate(series) if plane.is_wanted and noise.found]
    pixels = series[0][0].pixels
    count = max(denoiser.tile**2 // pixels[..., 0].numel(), 1)
    for section in denoiser.sections(pixels, _SECTION):
        merger = _SectionMerger(denoiser, series, reach, section)
        # The planes of a batch are all held at once, with those in between.
        for _, indices in groupby(wanted, lambda index: index // count):
            merger.denoise(tuple(indices))
