"""The object that users hold. It hands each image over to its task."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ttc_tools.bundles.file import Tensors, read_bundle, write_bundle
from ttc_tools.bundles.manifest import Manifest
from ttc_tools.bundles.names import locate
from ttc_tools.given import GivenImage
from ttc_tools.images.counts import in_type_of
from ttc_tools.images.picture import Page
from ttc_tools.tasks import task_named
from ttc_tools.tasks.options import Options, check_range
from ttc_tools.transport.devices import pick_device, precision

Pixels = TypeVar("Pixels", Image.Image, np.ndarray, Tensor)


class Model:
    """A trained stack of critics, on one device."""

    def __init__(self, manifest: Manifest, tensors: Tensors, device: str | torch.device = "auto") -> None:
        self.manifest, self._tensors, self.kind = manifest, tensors, task_named(manifest.task)
        self.applier = self.kind.applier.holding(manifest, tensors)
        self.stack = self.applier.stack
        self.to(device)

    def __repr__(self) -> str:
        return f"Model(task={self.task!r}, steps={self.steps}, device={str(self.device)!r})"

    @property
    def task(self) -> str:
        return self.manifest.task

    @property
    def steps(self) -> int:
        return self.manifest.steps

    @property
    def device(self) -> torch.device:
        return self.stack.device

    def to(self, device: str | torch.device) -> Self:
        """Move this model to another device, and return it."""
        with torch.inference_mode(False):
            self.stack.to(pick_device(device))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bundle, atomically, in place of any file of that name."""
        write_bundle(Path(path), self.manifest, self._tensors)

    def apply(self, image: Pixels, steps: int | None = None, *, axes: str | None = None, **options: Any) -> Pixels:
        """Denoise or translate a PIL image, an HW or HWC array, or a CHW or NCHW tensor.

        The result has the same kind, size and dtype. Floats are nominally 0 to 1 and are not clipped. The last of
        2 or 4 channels is alpha, and is kept. `axes` names the dimensions of any other array or tensor, such as
        "TCYX": T and Z are neighbouring planes, C is independent channels, and S is colour.
        Raises TtcError for a shape or an option that does not fit.
        """
        chosen = self.read_options({"steps": steps} | options)
        return self._as_given(image, axes, [self.count_steps(steps)], chosen)[0]

    def trajectory(
        self, image: Pixels, steps: int | None = None, *, axes: str | None = None, **options: Any
    ) -> list[Pixels]:
        """The image after each step, as `apply` would give it."""
        chosen = self.read_options({"steps": steps} | options)
        return self._as_given(image, axes, range(1, self.count_steps(steps) + 1), chosen)

    def sample(self, count: int, seed: int = 0, steps: int | None = None) -> Tensor:
        """Generated NCHW images on the CPU, nominally 0 to 1. Image i depends only on the seed and i."""
        return self.sample_trajectory(count, [self.count_steps(steps)], seed)[0]

    def sample_trajectory(self, count: int, stops: Sequence[int], seed: int = 0) -> Tensor:
        """The same samples after each number of steps in `stops`, as (stops, N, C, H, W)."""
        with torch.no_grad(), precision(self.device, exact=True):
            return self.applier.sample(count, stops, seed)

    def log_density(self, count: int, seed: int = 0, steps: int | None = None) -> Tensor:
        """The log-density, in nats, of each image that `sample` gives for these arguments, in its units."""
        with precision(self.device, exact=True):
            return self.applier.log_density(count, self.count_steps(steps), seed)

    def count_steps(self, steps: int | None) -> int:
        """How many steps are taken when so many are asked for."""
        if steps is None:
            return self.manifest.recommended_steps or self.steps
        check_range("steps", steps, 0, 10**9)
        return min(steps, self.steps)

    def read_options(self, given: dict[str, Any]) -> Options:
        """Raises TtcError if this model cannot be applied to images so."""
        options = self.kind.read_options(given)
        self.applier.check(options)
        return options

    def render(self, page: Page, stops: Sequence[int], options: Options, exact: bool = False) -> list[Page]:
        """A page after each number of steps in `stops`. With `exact`, floats where rounding would lose signal."""
        moving = [stop for stop in stops if stop > 0 and options.strength > 0]
        with torch.no_grad(), precision(self.device, exact=True):
            results = self.applier.apply(page, moving, options) if moving else []
        by_stop = {stop: each if exact else in_type_of(page, each) for stop, each in zip(moving, results, strict=True)}
        return [by_stop[stop] if stop in by_stop else page.holding(page.pixels.copy()) for stop in stops]

    def noise_map(self, image: Pixels, axes: str | None = None) -> np.ndarray | Tensor:
        """The estimated deviation of the noise at each pixel, in the image's units, as float32.

        It has the image's shape without its colours, and is a tensor if the image is one.
        """
        options, given = self.read_options({}), GivenImage(image, axes)
        return given.maps([self.render_noise(page, options) for page in given.pages])

    def render_noise(self, page: Page, options: Options) -> Page:
        with torch.no_grad(), precision(self.device, exact=True):
            return self.applier.noise_map(page, options)

    def _as_given(self, image: Pixels, axes: str | None, stops: Sequence[int], options: Options) -> list[Pixels]:
        given = GivenImage(image, axes)
        return [
            given.like(pages)
            for pages in zip(*(self.render(page, stops, options) for page in given.pages), strict=True)
        ]


def load(bundle: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Open a bundle: a file, a built-in name or a Hub id (`user/repo[@revision]`), tried in that order."""
    chosen = pick_device(device)
    return Model(*read_bundle(locate(bundle), str(bundle)), chosen)
