"""The base class for applying a trained bundle, which each task extends."""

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
    """Applies one bundle.

    A task overrides `apply` if it takes images, and `sample` and `log_density` if it makes them.
    """

    def __init__(self, manifest: Manifest) -> None:
        """Build the stack, with no weights yet. Raises TtcError if the manifest does not suit the task."""
        if not self.suits(manifest):
            raise TtcError("the bundle is damaged: its architecture does not suit its task")
        self.manifest = manifest
        self.stack = Stack(manifest.architecture, manifest.step_sizes, self.helpers())

    @classmethod
    def from_bundle(cls, manifest: Manifest, tensors: Tensors) -> Self:
        """Return an applier with a bundle's weights, frozen, on the CPU."""
        with torch.inference_mode(False):  # densities need autograd, wherever the bundle was loaded
            applier = cls(manifest)
            applier.stack.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
            applier.stack.requires_grad_(False)
        return applier

    def suits(self, manifest: Manifest) -> bool:
        """Return whether a manifest describes networks that this task can use."""
        return manifest.architecture.channels in (1, 3) and not manifest.generator

    def helpers(self) -> dict[str, nn.Module]:
        """Return the networks that the bundle holds beside its critics, by name, with no weights yet."""
        return {}

    def check(self, options: Any) -> None:
        """Raise TtcError, before any work, if this bundle cannot be applied with these options."""

    @property
    def allows_low_precision(self) -> bool:
        """This is true if the results are as good when computed with fewer bits than float32's."""
        return False

    @property
    def takes_linear_light(self) -> bool:
        """This is true if the bundle can work on a RAW file before it is developed."""
        return False

    def needs_srgb(self, page: Page) -> bool:
        """Return whether a page must be converted to sRGB before the bundle sees it."""
        return False

    def reach(self, page: Page | None, options: Any) -> int:
        """Return how many frames on each side go into the result for a frame of this page, or with None, of a video."""
        return 0

    def graph(self, steps: int) -> nn.Module:
        """Return a module that does what `apply` does for NCHW floats of any size, and can be traced for export.

        Its method `examples` gives inputs to trace it with.
        """
        raise TtcError(f"bundles that {self.manifest.task} images cannot be exported")

    def seeded_noise(self, height: int, width: int, seed: int) -> Tensor:
        """Return the noise that `apply` draws from `seed` for an image of this size, which an exported graph takes."""
        raise TtcError(f"this bundle is made to {self.manifest.task} images, and takes no seeded noise")

    def apply(self, rasters: Sequence[Raster], stops: Sequence[int], options: Any) -> list[list[Raster]]:
        """Return each raster after each number of steps in `stops`, which rise from 1.

        Integers come back as floats where rounding them would lose signal.
        """
        raise NotImplementedError

    def noise_map(self, raster: Raster, options: Any) -> Raster:
        """Return the noise's deviation at each pixel, as floats in the file's units. The colours are taken together."""
        raise TtcError(f"this bundle is made to {self.manifest.task} images and does not estimate noise")

    def excerpt(self, page: Page) -> Page:
        """Return a part of a page that is small enough to show at every step, and typical of the task's effect."""
        raise NotImplementedError

    def sample(self, count: int, stops: Sequence[int], seed: int) -> Tensor:
        """Return the same samples after each number of steps in `stops`, as (stops, N, C, H, W), nominally 0 to 1."""
        raise self._cannot_generate()

    def log_density(self, count: int, steps: int, seed: int) -> Tensor:
        """Return the log-density, in nats, of each sample that `sample` gives for this count and seed."""
        raise self._cannot_generate()

    def _cannot_generate(self) -> TtcError:
        return TtcError(f"this bundle is made to {self.manifest.task} images and cannot generate them")

    def scale_for(self, page: Page, options: Options) -> Scale:
        """Return the scale that maps a page's values to those that were trained on.

        Values of 8 bits always span their whole range.
        """
        if options.value_range:
            return Scale.between(*options.value_range)
        low, high = page.value_range
        shares = (0, 1) if page.pixels.dtype == np.uint8 else self.manifest.intensity
        return Scale.between(*(low + (high - low) * share for share in shares))

    @property
    def float_scale(self) -> Scale:
        """This is the scale for floats that are nominally 0 to 1."""
        return Scale.between(*self.manifest.intensity)

    def checked_scale(self, plane: Plane, options: Options) -> Scale:
        """Return the scale for a plane. Raises TtcError if its values lie far outside that."""
        scale = self.scale_for(plane.raster.page, options)
        if plane.pixels.is_floating_point() or options.value_range or self.manifest.intensity != (0, 1):
            scale.check(plane.pixels)
        return scale
