"""Keeping the paint on its place in the scene from frame to frame."""

import torch
from torch import Tensor

from ttc_tools.ops.filters import smoothed
from ttc_tools.ops.flow import flow_between, shift_between, warped

_KEPT = 0.88  # of the last frame's paint, where the scene is the same
_UNLIKE = 0.12  # a difference between frames, of 2, at which nothing is kept


class Steadier:
    """For the frames of one animation, in order. Give each to `noise_for`, and then its changes to `steadied`."""

    def __init__(self) -> None:
        self._photo: Tensor | None = None
        self._changes: dict[int, Tensor] = {}

    def noise_for(self, photo: Tensor, fresh: Tensor) -> Tensor:
        """The last frame's noise, moved with the scene, and `fresh` where that is new."""
        before, self._photo = self._photo, photo
        if before is None:
            self._noise, self._lag = fresh, torch.zeros_like(photo[:, :1]).repeat(1, 2, 1, 1)
            return fresh
        now, then = photo.mean(1, keepdim=True), before.mean(1, keepdim=True)
        shift = shift_between(now, then)
        self._flow = shift + flow_between(now, warped(then, shift, "nearest"), now.new_tensor(2e-3))
        misfit = smoothed((warped(before, self._flow, "bicubic") - photo).abs().amax(1, keepdim=True), 2)
        inside = warped(torch.ones_like(now), self._flow, "nearest", outside="zeros")
        self._same = inside * (2 - 2 * misfit / _UNLIKE).clamp(0, 1)
        # By whole pixels, since interpolating would blur it. What is left over is carried on.
        wanted = self._flow + warped(self._lag, self._flow, "nearest")
        self._lag = (wanted - wanted.round()) * inside
        self._noise = torch.where(self._same > 0, warped(self._noise, wanted.round(), "nearest"), fresh)
        return self._noise

    def steadied(self, step: int, change: Tensor) -> Tensor:
        """Critics work on a grid, so even the same noise gives slightly other strokes once it has moved."""
        if step in self._changes:
            change = change.lerp(warped(self._changes[step], self._flow, "bicubic"), _KEPT * self._same)
        self._changes[step] = change
        return change
