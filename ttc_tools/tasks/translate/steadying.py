"""Keeping the paint on its place in the scene from frame to frame."""

import torch
from torch import Tensor

from ttc_tools.ops.filters import wide_blur
from ttc_tools.ops.flow import estimate_flow, estimate_shift, warp

_KEPT = 0.88  # of the last frame's paint, where the scene is the same
_UNLIKE = 0.12  # a difference between frames, of 2, at which nothing is kept


class Steadier:
    """Carries noise and paint along with the scene, through the frames of one animation.

    Give each frame in order to `noise_for`, and then its changes to `steady`.
    """

    def __init__(self) -> None:
        self._photo: Tensor | None = None
        self._changes: dict[int, Tensor] = {}

    def noise_for(self, photo: Tensor, fresh: Tensor) -> Tensor:
        """Return the last frame's noise moved with the scene, and `fresh` noise wherever the scene is new."""
        before, self._photo = self._photo, photo
        if before is None:
            self._noise, self._lag = fresh, torch.zeros_like(photo[:, :1]).repeat(1, 2, 1, 1)
            return fresh
        now, then = photo.mean(1, keepdim=True), before.mean(1, keepdim=True)
        shift = estimate_shift(now, then)
        self._flow = shift + estimate_flow(now, warp(then, shift, "nearest"), now.new_tensor(2e-3))
        misfit = wide_blur((warp(before, self._flow, "bicubic") - photo).abs().amax(1, keepdim=True), 2)
        inside = warp(torch.ones_like(now), self._flow, "nearest", outside="zeros")
        self._same = inside * (2 - 2 * misfit / _UNLIKE).clamp(0, 1)
        # By whole pixels, since interpolating would blur it. What is left over is carried on.
        wanted = self._flow + warp(self._lag, self._flow, "nearest")
        self._lag = (wanted - wanted.round()) * inside
        self._noise = torch.where(self._same > 0, warp(self._noise, wanted.round(), "nearest"), fresh)
        return self._noise

    def steady(self, step: int, change: Tensor) -> Tensor:
        """Return a frame's change after `step`, blended with the last frame's.

        Critics work on a grid, so even the same noise gives slightly other strokes once it has moved.
        """
        if step in self._changes:
            change = change.lerp(warp(self._changes[step], self._flow, "bicubic"), _KEPT * self._same)
        self._changes[step] = change
        return change
