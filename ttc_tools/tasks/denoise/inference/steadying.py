"""Estimating a video's noise a scene at a time, so that nothing flickers, and most frames need no profile."""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from ttc_tools.ops.pixels import to_float
from ttc_tools.planes.planes import Plane
from ttc_tools.tasks.denoise.inference.noise import Noise, PlaneProfile, map_planes, profile_planes
from ttc_tools.transport.stack import Stack

_PERIOD = 12  # A scene gets a new profile after so many frames.
_TRIED = 3  # So many of its first frames may be looked at before it is taken for clean.
_KEPT = 0.6  # A profile with less than this share of the noise so far is of a frame that the codec smoothed.
_NEW = 0.2  # This is the weight of a frame's own estimate, beside those before it.
_OTHER_TONES, _OTHER_GRAIN = 0.25, 2.0  # Tones that move by this share of their spread, or grain by this factor, cut.


class _Signature(NamedTuple):
    """Sums up a frame in ways that a pan hardly changes."""

    tones: Tensor  # These are each channel's values at a few ranks.
    grain: Tensor  # This is the size of its finest detail.


def _signature(pixels: Tensor) -> _Signature:
    rows = to_float(pixels[:: len(pixels) // 48 + 1]).float()
    tones = rows[:, :: rows.shape[1] // 48 + 1].flatten(0, 1).quantile(torch.linspace(0.05, 0.95, 7).to(rows), 0)
    return _Signature(tones, rows.diff(dim=1).abs().mean())


def _is_cut(before: _Signature, now: _Signature) -> bool:
    moved = (now.tones - before.tones).abs().mean() > _OTHER_TONES * before.tones.std(0).mean() + before.grain
    return bool(moved | (now.grain > _OTHER_GRAIN * before.grain) | (before.grain > _OTHER_GRAIN * now.grain))


@dataclass
class VideoEstimator:
    """Estimates the noise of one channel of a video, whose frames must be given in order."""

    stack: Stack
    however_faint: bool
    least: float  # Noise of a smaller deviation is not worth removing, since the output's codec would add as much.
    _known: dict[int, Noise | None] = field(default_factory=dict)  # A frame comes again when it is to help others.
    _last: Noise | None = None  # This is the estimate for the scene's latest frame.
    _profile: PlaneProfile | None = None
    _signature: _Signature | None = None  # This is that of the frame which began the latest run.
    _due: int = 0

    def _take_profile(self, scene: list[tuple[Tensor, _Signature]], tile: int) -> None:
        """Profile the grainiest of a scene's next frames. A codec smooths the others, and leaves noise like picture."""
        grainiest = sorted(scene, key=lambda frame: -frame[1].grain.item())
        # Further frames are tried only at the start of a scene, where a miss would show as a jump later.
        for pixels, _ in grainiest[: 1 if self._last else _TRIED]:
            (profile,) = profile_planes(self.stack, [pixels], tile)
            if profile and profile.deviation < self.least:
                profile = profile._replace(profile=profile.profile._replace(share=0 * profile.profile.share))
            if profile and (self._profile is None or profile.profile.share >= _KEPT * self._profile.profile.share):
                self._profile = profile
            if self._profile and self._profile.profile.is_noisy:
                return

    def _start_run(self, frames: list[Tensor], time: int, tile: int) -> None:
        """Take a new profile if a scene begins with the first of these frames, or if one is due."""
        first = _signature(frames[0])
        is_cut = self._signature is None or _is_cut(self._signature, first)
        if is_cut or time >= self._due or self._profile is None:
            later = ((pixels, _signature(pixels)) for pixels in frames[1:])
            scene = [(frames[0], first), *takewhile(lambda frame: not _is_cut(first, frame[1]), later)]
            self._profile, self._last = (None, None) if is_cut else (self._profile, self._last)
            self._take_profile(scene, tile)
            self._signature, self._due = first, time + _PERIOD

    def _blend(self, noise: Noise | None) -> Noise | None:
        """Return a frame's own estimate, blended with that of the scene so far."""
        if noise and noise.found and self._last and self._last.found:
            radius = self._last.scale.radius * (noise.typical / self._last.typical) ** _NEW
            conditions = self._last.conditions.lerp(noise.conditions, _NEW)
            noise = replace(noise, scale=replace(noise.scale, radius=radius), conditions=conditions)
        self._last = noise
        return noise

    def estimate(self, planes: list[Plane], tile: int) -> list[Noise | None]:
        """Return the noise of each of some frames that follow each other, or None for one that is constant."""
        times = planes[0].raster.page.axes["T"]
        self._known = {time: noise for time, noise in self._known.items() if time >= times[0]}
        for at, plane in enumerate(planes):
            if (time := times[plane.index[0]]) not in self._known:
                self._start_run([each.pixels for each in planes[at : at + _PERIOD]], time, tile)
                (noise,) = map_planes(self.stack, [plane.pixels], [self._profile], tile, self.however_faint)
                self._known[time] = self._blend(noise)
        return [self._known[times[plane.index[0]]] for plane in planes]
