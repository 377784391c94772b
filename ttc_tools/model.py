"""`Model`, the object that users hold. It hands each image over to its bundle's task."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ttc_tools.bundles.file import Tensors, read_bundle, write_bundle
from ttc_tools.bundles.manifest import Manifest
from ttc_tools.bundles.names import locate, public_name
from ttc_tools.images.colour import from_srgb, to_srgb
from ttc_tools.images.memory import page_of, pil_like
from ttc_tools.images.picture import Page
from ttc_tools.planes.arrays import ArrayInput
from ttc_tools.planes.counts import round_to_own_type
from ttc_tools.planes.raster import Raster
from ttc_tools.runtime.devices import explaining_memory, pick_device
from ttc_tools.runtime.precision import choose_mode, precision
from ttc_tools.tasks import task_named
from ttc_tools.tasks.options import Options, check_range

Pixels = TypeVar("Pixels", Image.Image, np.ndarray, Tensor)


class Model:
    """This is a trained stack of critics, on one device."""

    def __init__(self, manifest: Manifest, tensors: Tensors, device: str | torch.device = "auto") -> None:
        self.manifest, self._tensors, self.kind = manifest, tensors, task_named(manifest.task)
        self.applier = self.kind.applier.from_bundle(manifest, tensors)
        self.stack = self.applier.stack
        self.public_name = ""  # This is its built-in name or Hub id. A local file's name could say too much.
        self.to(device)

    def __repr__(self) -> str:
        return f"Model(task={self.task!r}, steps={self.steps}, device={str(self.device)!r})"

    @property
    def task(self) -> str:
        """This is what the bundle is for: "denoise", "translate" or "generate"."""
        return self.manifest.task

    @property
    def steps(self) -> int:
        """This is the number of critics in the bundle."""
        return self.manifest.steps

    @property
    def device(self) -> torch.device:
        """This is the device that the model computes on."""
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
        2 or 4 channels is alpha, and is kept, as are the masked values of a masked array. `axes` names the dimensions
        of any other array or tensor, such as "TCYX": T and Z are neighbouring planes, C is independent channels, and S
        is colour.
        Raises TtcError for a shape or an option that does not fit.
        """
        return self._apply_to_image(image, axes, [self.count_steps(steps)], self.read_options(options))[0]

    def trajectory(
        self, image: Pixels, steps: int | None = None, *, axes: str | None = None, **options: Any
    ) -> list[Pixels]:
        """Return a list of the image after each step, as `apply` would give it for that many."""
        return self._apply_to_image(image, axes, range(1, self.count_steps(steps) + 1), self.read_options(options))

    def sample(self, count: int, seed: int = 0, steps: int | None = None) -> Tensor:
        """Return `count` generated NCHW images on the CPU, nominally 0 to 1. Image i depends only on the seed and i."""
        return self.sample_trajectory(count, [self.count_steps(steps)], seed)[0]

    def sample_trajectory(self, count: int, stops: Sequence[int], seed: int = 0) -> Tensor:
        """Return the same samples after each number of steps in `stops`, as (stops, N, C, H, W)."""
        with torch.no_grad(), precision(self.device):
            return self.applier.sample(count, stops, seed)

    def log_density(self, count: int, seed: int = 0, steps: int | None = None) -> Tensor:
        """Return the log-density, in nats, of each image that `sample` gives for these arguments, in its units."""
        with precision(self.device):
            return self.applier.log_density(count, self.count_steps(steps), seed)

    def count_steps(self, steps: int | None) -> int:
        """Return how many steps are taken when so many are asked for. None asks for the bundle's recommendation."""
        if steps is None:
            return self.manifest.recommended_steps or self.steps
        check_range("steps", steps, 0, 10**9)
        return min(steps, self.steps)

    def read_options(self, given: dict[str, Any]) -> Options:
        """Return checked options from keyword arguments. Raises TtcError if this model cannot be applied with them."""
        options = self.kind.read_options(given)
        self.applier.check(options)
        return options

    def _precision(self, rasters: Sequence[Raster], options: Options) -> AbstractContextManager[None]:
        if options.precision == "full" or not self.applier.allows_low_precision:
            return precision(self.device)
        pixels = min(raster.pixels[0, ..., 0].numel() for raster in rasters)
        return precision(self.device, "mixed" if options.precision == "mixed" else choose_mode(self.device, pixels))

    def _apply_to_rasters(
        self, rasters: Sequence[Raster], stops: Sequence[int], options: Options
    ) -> list[list[Raster]]:
        """Return each raster after each number of steps in `stops`, as floats where rounding would lose signal."""
        moving = sorted({stop for stop in stops if stop > 0 and options.strength > 0})
        with torch.no_grad(), self._precision(rasters, options), explaining_memory(self.device):
            rasters = [raster.to_device(self.device) for raster in rasters]
            results = self.applier.apply(rasters, moving, options) if moving else [[] for _ in rasters]
        return [
            [each[moving.index(stop)] if stop in moving else replace(old, pixels=old.pixels.clone()) for stop in stops]
            for old, each in zip(rasters, results, strict=True)
        ]

    def _to_working_colours(self, page: Page) -> Raster:
        """Return a page as a raster in the colours that the task works in."""
        return Raster.from_page(to_srgb(page) if self.applier.needs_srgb(page) else page)

    def render_all(
        self, pages: Sequence[Page], stops: Sequence[int], options: Options, unrounded: Callable[[Page], bool] | None
    ) -> list[list[Page]]:
        """Return each page after each number of steps in `stops`. Small planes of one shape are batched.

        If `unrounded` is given, results are floats for the pages that it is true of, and wherever rounding would lose
        signal. Otherwise they have their pages' types.
        """
        rasters = [
            replace(self._to_working_colours(page), unrounded=bool(unrounded and unrounded(page))) for page in pages
        ]
        return [
            [from_srgb(page, old.page, (new if unrounded else round_to_own_type(new)).as_page()) for new in path]
            for page, old, path in zip(pages, rasters, self._apply_to_rasters(rasters, stops, options), strict=True)
        ]

    def render(self, page: Page, stops: Sequence[int], options: Options) -> list[Page]:
        """Return a page after each number of steps in `stops`, in its own type."""
        return self.render_all([page], stops, options, None)[0]

    def export(self, path: str | os.PathLike[str], steps: int | None = None) -> None:
        """Write one ONNX graph for any height and width, in place of any file of that name. It needs the onnx extra."""
        from ttc_tools.export import write_onnx

        write_onnx(Path(path), self.kind.applier.from_bundle(self.manifest, self._tensors), self.count_steps(steps))

    def seeded_noise(self, height: int, width: int, seed: int = 0) -> np.ndarray:
        """Return the second input of an exported style for an image of this size: what `apply` draws from `seed`."""
        return self.applier.seeded_noise(height, width, seed).numpy()

    def noise_map(self, image: Pixels, axes: str | None = None) -> np.ndarray | Tensor:
        """Return the estimated deviation of the noise at each pixel, in the image's units, as float32.

        It has the image's shape without its colours, and is a tensor if the image is one.
        """
        options, given = self.read_options({}), ArrayInput(image, axes)
        return given.restore_maps([self._noise(raster, options) for raster in given.rasters])

    def render_noise(self, page: Page, options: Options) -> Page:
        """Return a page of floats that holds the deviation of a page's noise at each pixel."""
        return self._noise(self._to_working_colours(page), options).as_page()

    def _noise(self, raster: Raster, options: Options) -> Raster:
        with torch.no_grad(), self._precision([raster], options), explaining_memory(self.device):
            return self.applier.noise_map(raster.to_device(self.device), options)

    def _apply_to_image(self, image: Pixels, axes: str | None, stops: Sequence[int], options: Options) -> list[Pixels]:
        """Return a caller's image after each number of steps in `stops`, in the form that it came in."""
        if isinstance(image, Image.Image) and axes is None:  # which may have a colour profile
            return [pil_like(image, page) for page in self.render(page_of(image), stops, options)]
        given = ArrayInput(image, axes)
        by_stop = zip(*self._apply_to_rasters(given.rasters, stops, options), strict=True)
        return [given.restore([round_to_own_type(raster) for raster in rasters]) for rasters in by_stop]


def load(bundle: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Open a bundle: a file, a built-in name or a Hub id (`user/repo[@revision]`), tried in that order."""
    chosen = pick_device(device)
    model = Model(*read_bundle(path := locate(bundle), str(bundle)), chosen)
    model.public_name = public_name(bundle, path)
    return model
