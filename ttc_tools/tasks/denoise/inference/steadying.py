"""Estimating a video's noise a scene at a time, so that nothing flickers, and most frames need no profile."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ttc_tools.ops.pixels import to_float
from ttc_tools.planes.planes import Plane
from ttc_tools.tasks.denoise.inference.noise import Noise, PlaneProfile, map_planes, profile_planes
from ttc_tools.transport.stack import Stack

_PERIOD = 12  # A scene gets a new profile after so many frames.
_NEW = 0.2  # This is the weight of a frame's own estimate, beside those before it.
_OTHER_TONES, _OTHER_GRAIN = 0.25, 2.0  # Tones that move by this share of their spread, or grain by this factor, cut.


def _signature(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return a frame's tones at a few ranks, and the size of its finest detail. A pan hardly changes either."""
    rows = to_float(pixels[:: len(pixels) // 48 + 1]).float()
    ranks = torch.linspace(0.05, 0.95, 7, device=rows.device)
    return rows[:, ::8].flatten(0, 1).quantile(ranks, 0), rows.diff(dim=1).abs().mean()


def _is_cut(before: tuple[Tensor, Tensor], now: tuple[Tensor, Tensor]) -> bool:
    moved = (now[0] - before[0]).abs().mean() > _OTHER_TONES * before[0].std(0).mean() + before[1]
    return bool(moved | (now[1] > _OTHER_GRAIN * before[1]) | (before[1] > _OTHER_GRAIN * now[1]))


@dataclass
class VideoEstimator:
    """Estimates the noise of one channel of a video, whose frames must be given in order."""

    stack: Stack
    however_faint: bool
    _known: dict[int, Noise | None] = field(default_factory=dict)  # A frame comes again when it is to help others.
    _last: Noise | None = None  # This is the scene's latest estimate that found noise.
    _profile: PlaneProfile | None = None
    _signature: tuple[Tensor, Tensor] | None = None  # This is that of the frame which was profiled.
    _due: int = 0

    def _estimate(self, pixels: Tensor, time: int, tile: int) -> Noise | None:
        """Return a new frame's noise, blended with that of the scene so far."""
        signature = _signature(pixels)
        is_cut = self._signature is None or _is_cut(self._signature, signature)
        if is_cut or time >= self._due or self._profile is None:
            (profile,) = profile_planes(self.stack, [pixels], tile)
            self._signature, self._due = signature, time + _PERIOD
            # A codec leaves a scene's noise out of some of its frames, which then say nothing about the others.
            if is_cut or not self._last or (profile and profile.profile.is_noisy):
                self._profile = profile
        (noise,) = map_planes(self.stack, [pixels], [self._profile], tile, self.however_faint)
        if noise and noise.found and self._last and not is_cut:
            radius = self._last.scale.radius * (noise.typical / self._last.typical) ** _NEW
            conditions = self._last.conditions.lerp(noise.conditions, _NEW)
            noise = replace(noise, scale=replace(noise.scale, radius=radius), conditions=conditions)
        self._last = noise if noise and noise.found else None
        return noise

    def estimate(self, plane: Plane, tile: int) -> Noise | None:
        """Return a frame's noise, or None if it is constant."""
        times = plane.raster.page.axes["T"]
        if (time := times[plane.index[0]]) not in self._known:
            self._known = {each: noise for each, noise in self._known.items() if each >= times[0]}
            self._known[time] = self._estimate(plane.pixels, time, tile)
        return self._known[time]
