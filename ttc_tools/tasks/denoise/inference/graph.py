"""A denoiser as one function of a batch, for export."""

from itertools import islice

import torch
from torch import Tensor, nn

from ttc_tools.ops.pixels import Scale
from ttc_tools.tasks.denoise.estimator import make_conditions
from ttc_tools.tasks.denoise.inference.noise import pad_to_multiple
from ttc_tools.tasks.denoise.profile import map_noise, profile_noise, sample_patches
from ttc_tools.transport.critic import Conditions
from ttc_tools.transport.stack import Stack


class Graph(nn.Module):
    """Does what a denoiser does to NCHW floats, as one module that can be traced."""

    def __init__(self, stack: Stack, steps: int, scale: Scale, spares_clean: bool) -> None:
        super().__init__()
        self.stack, self._steps, self._scale, self._spares_clean = stack, steps, scale, spares_clean

    def examples(self) -> dict[str, Tensor]:
        """Return an input to trace the module with."""
        return {"image": torch.zeros(2, self.stack.architecture.channels, 35, 53)}

    def _change(self, x: Tensor, conditions: Conditions | None) -> Tensor:
        *_, moved = x, *islice(self.stack.path(x, conditions), self._steps)
        return moved - x

    def forward(self, image: Tensor) -> Tensor:
        """Return the denoised images, in the units that they came in."""
        if not self.stack.architecture.estimator:
            return image + self._scale.radius * self._change((image - self._scale.centre) / self._scale.radius, None)
        estimator, x = self.stack.helper("estimator"), pad_to_multiple(image)
        profile = profile_noise(estimator, sample_patches(estimator, image.permute(0, 2, 3, 1)).permute(0, 1, 4, 2, 3))
        levels = profile.levels
        log_sigma = map_noise(estimator, x, levels, profile.summary)
        conditions = make_conditions(log_sigma, estimator.conditions(profile.summary), self.stack.architecture)
        change = self._change(levels.normalise(x), conditions) * levels.gains * levels.unit
        wanted = (image != image[..., :1, :1]).flatten(2).any(2)  # A constant channel stays so.
        wanted = wanted & profile.is_noisy if self._spares_clean else wanted
        return image + change.where(wanted[..., None, None], 0)[..., : image.shape[2], : image.shape[3]]
