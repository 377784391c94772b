"""What a task does with a trained bundle."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ttc_tools.bundles.file import Tensors
from ttc_tools.bundles.manifest import Manifest
from ttc_tools.errors import TtcError
from ttc_tools.images.picture import Page
from ttc_tools.ops.pixels import Scale
from ttc_tools.planes.planes import Plane
from ttc_tools.planes.raster import Raster
from ttc_tools.tasks.options import Options
from ttc_tools.transport.stack import Stack


class Applier:
    """A task overrides `apply` if it takes images, and `sample` and `log_density` if it makes them."""

    def __init__(self, manifest: Manifest) -> None:
        """Builds the stack, with no weights yet. Raises TtcError if the manifest does not suit the task."""
        if not self.suits(manifest):
            raise TtcError("the bundle is damaged: its architecture does not suit its task")
        self.manifest = manifest
        self.stack = Stack(manifest.architecture, manifest.step_sizes, self.helpers())

    @classmethod
    def holding(cls, manifest: Manifest, tensors: Tensors) -> Self:
        """With a bundle's weights, frozen, on the CPU."""
        with torch.inference_mode(False):  # densities need autograd, wherever the bundle was loaded
            applier = cls(manifest)
            applier.stack.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
            applier.stack.requires_grad_(False)
        return applier

    def suits(self, manifest: Manifest) -> bool:
        return manifest.architecture.channels in (1, 3) and not manifest.generator

    def helpers(self) -> dict[str, nn.Module]:
        """The networks that the bundle holds beside its critics."""
        return {}

    def check(self, options: Any) -> None:
        """Raise TtcError, before any work, if this bundle cannot be applied so."""

    @property
    def tolerant(self) -> bool:
        """Whether its results are as good when it computes with fewer bits than float32's."""
        return False

    def needs_srgb(self, page: Page) -> bool:
        return False

    def reach(self, page: Page | None, options: Any) -> int:
        """How many frames on each side go into the result for a frame of this page, or with None, of a video."""
        return 0

    def graph(self, steps: int) -> nn.Module:
        """`apply` for NCHW floats of any size, with nothing that depends on their values. It has `examples`."""
        raise TtcError(f"bundles that {self.manifest.task} images cannot be exported")

    def seeded_noise(self, height: int, width: int, seed: int) -> Tensor:
        raise TtcError(f"this bundle is made to {self.manifest.task} images, and takes no seeded noise")

    def apply(self, rasters: Sequence[Raster], stops: Sequence[int], options: Any) -> list[list[Raster]]:
        """Each raster after each number of steps in `stops`, which rise from 1. Floats where rounding loses signal."""
        raise NotImplementedError

    def noise_map(self, raster: Raster, options: Any) -> Raster:
        """Floats: the deviation at each pixel, with the colours taken together."""
        raise TtcError(f"this bundle is made to {self.manifest.task} images and does not estimate noise")

    def excerpt(self, page: Page) -> Page:
        """Little enough of a page to show at every step, and typical of what the task does to it."""
        raise NotImplementedError

    def sample(self, count: int, stops: Sequence[int], seed: int) -> Tensor:
        """The same samples after each number of steps in `stops`, as (stops, N, C, H, W), nominally 0 to 1."""
        raise self._cannot_generate()

    def log_density(self, count: int, steps: int, seed: int) -> Tensor:
        raise self._cannot_generate()

    def _cannot_generate(self) -> TtcError:
        return TtcError(f"this bundle is made to {self.manifest.task} images and cannot generate them")

    def scale_for(self, page: Page, options: Options) -> Scale:
        """How a page's values map to those that were trained on. 8-bit images always span their whole range."""
        if options.value_range:
            return Scale.between(*options.value_range)
        low, high = page.value_range
        shares = (0, 1) if page.pixels.dtype == np.uint8 else self.manifest.intensity
        return Scale.between(*(low + (high - low) * share for share in shares))

    @property
    def float_scale(self) -> Scale:
        return Scale.between(*self.manifest.intensity)

    def checked_scale(self, plane: Plane, options: Options) -> Scale:
        scale = self.scale_for(plane.raster.page, options)
        if plane.pixels.is_floating_point() or options.value_range or self.manifest.intensity != (0, 1):
            scale.check(plane.pixels)
        return scale
