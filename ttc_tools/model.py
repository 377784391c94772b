"""The object that users hold: a stack with its manifest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ttc_tools.bundles.file import Tensors, read_bundle, sealed, write_bundle
from ttc_tools.bundles.manifest import LATENTS, Manifest
from ttc_tools.bundles.names import locate
from ttc_tools.errors import TtcError
from ttc_tools.images.colour import in_srgb
from ttc_tools.images.counts import in_type_of
from ttc_tools.images.memory import page_of, pil_like
from ttc_tools.images.picture import Page
from ttc_tools.images.planes import Plane, Planes
from ttc_tools.transport.density import log_density
from ttc_tools.transport.devices import pick_device, precision, within_memory
from ttc_tools.transport.pixels import Scale
from ttc_tools.transport.restoring import judge_noise, restore
from ttc_tools.transport.stack import Stack
from ttc_tools.transport.translating import translate

Pixels = TypeVar("Pixels", Image.Image, np.ndarray, Tensor)
_SAMPLE_BATCH = 32


def _check_range(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not (isinstance(value, Real) and low <= float(value) <= high):
        raise TtcError(f"{name} must be from {low:g} to {high:g}, not {value}")


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to apply a model: the keyword arguments of `apply`, `trajectory` and `process`."""

    steps: int | None = None  # the first so many critics; None, or more than there are, for all
    strength: float = 1.0  # 0 changes nothing
    sigma: float | None = None  # white noise of this deviation, out of 255, instead of the judged noise
    stroke: float = 1.0  # the size of a translation's strokes
    seed: int = 0  # for a translation's texture
    value_range: tuple[float, float] | None = None  # black and white, if not the type's own or 0 to 1
    tile: int | None = None  # the side of a tile, which changes memory and speed only

    def __post_init__(self) -> None:
        _check_range("steps", self.steps, 0, 1e9)
        _check_range("strength", self.strength, 0, 4)
        _check_range("sigma", self.sigma, 0, 1e9)
        _check_range("stroke", self.stroke, 0.25, 8)
        _check_range("seed", self.seed, 0, 2**63 - 1)
        _check_range("tile", self.tile, 16, 16384)
        if self.value_range and not -np.inf < self.value_range[0] < self.value_range[1] < np.inf:
            raise TtcError(f"the value range must go from low to high, not {self.value_range}")


def read_options(given: dict[str, Any]) -> Options:
    names = [field.name for field in fields(Options)]
    if unknown := [name for name in given if name not in names]:
        raise TtcError(f"unknown option {unknown[0]}; the options are {', '.join(names)}")
    return Options(**given)


class Model:
    """A trained stack of critics, on one device."""

    def __init__(self, manifest: Manifest, tensors: Tensors, device: str | torch.device = "auto") -> None:
        self.manifest = sealed(manifest, tensors)
        self.device = pick_device(device)
        self._tensors = tensors
        with torch.inference_mode(False):  # densities need autograd, wherever the model was loaded
            self.stack = Stack(manifest.architecture, manifest.step_sizes, manifest.generator)
            self.stack.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
            self.stack.to(self.device).requires_grad_(False)
            for index in range(self.steps):
                self.stack.critic(index).freeze()

    def __repr__(self) -> str:
        return f"Model(task={self.task!r}, steps={self.steps}, device={str(self.device)!r})"

    @property
    def task(self) -> str:
        return self.manifest.task

    @property
    def steps(self) -> int:
        return self.manifest.steps

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bundle, atomically, in place of any file of that name."""
        write_bundle(Path(path), self.manifest, self._tensors)

    def apply(self, image: Pixels, steps: int | None = None, **options: Any) -> Pixels:
        """Denoise or translate a PIL image, an HW or HWC array, or a CHW or NCHW tensor.

        The result has the same kind, size and dtype. Floats are nominally 0 to 1 and are not clipped. The last of
        2 or 4 channels is alpha, and is kept. Raises TtcError for a shape or an option that does not fit.
        """
        chosen = read_options({"steps": steps} | options)
        return self._render_any(image, [self.count_steps(chosen.steps)], chosen)[0]

    def trajectory(self, image: Pixels, steps: int | None = None, **options: Any) -> list[Pixels]:
        """The image after each step, as `apply` would give it."""
        chosen = read_options({"steps": steps} | options)
        return self._render_any(image, range(1, self.count_steps(chosen.steps) + 1), chosen)

    def sample(self, count: int, seed: int = 0, steps: int | None = None) -> Tensor:
        """Generated NCHW images on the CPU, nominally 0 to 1. Image i depends only on the seed and i."""
        return self.sample_trajectory(count, [self.count_steps(steps)], seed)[0]

    def sample_trajectory(self, count: int, stops: Sequence[int], seed: int = 0) -> Tensor:
        """The same samples after each number of steps in `stops`, as (stops, N, C, H, W)."""
        batches = []
        with torch.no_grad(), precision(self.device, exact=True):
            # Whole batches only: a convolution's rounding can depend on the size of its batch.
            for x in self._sources(count, seed, _SAMPLE_BATCH).split(_SAMPLE_BATCH):
                start = self.stack.generator(x) if self.stack.generator else x
                path = [start, *islice(self.stack.path(start), max(stops))]
                batches.append(torch.stack([path[stop] for stop in stops]).cpu())
        return (torch.cat(batches, 1)[:, :count] + 1) / 2

    def log_density(self, count: int, seed: int = 0, steps: int | None = None) -> Tensor:
        """The log-density, in nats, of each image that `sample` gives for these arguments, in its units."""
        noise = self._sources(count, seed, 1)
        if self.manifest.generator:
            raise TtcError("this bundle has no density: its samples start from a generator, not from normal noise")
        if self.manifest.architecture.classic:
            raise TtcError("this bundle has no density: its critics are piecewise linear, not smooth")
        with precision(self.device, exact=True):
            return log_density(self.stack, noise, self.count_steps(steps)) + noise[0].numel() * float(np.log(2))

    def count_steps(self, steps: int | None) -> int:
        """How many steps are taken when so many are asked for."""
        _check_range("steps", steps, 0, 1e9)
        return self.steps if steps is None else min(steps, self.steps)

    def check(self, options: Options) -> None:
        """Refuse to be applied to images in a way that makes no sense for this model."""
        if self.task == "generate":
            raise TtcError("this bundle generates images and takes none; use ttc generate, or sample()")
        if options.sigma is not None and self.stack.judge is None:
            raise TtcError("sigma is only for denoisers that judge noise, and this bundle does not")
        if options.stroke != 1 and self.task != "translate":
            raise TtcError("stroke is only for translating bundles")

    def scale_for(self, page: Page) -> Scale:
        """How a page's values map to those that were trained on. 8-bit images always span their whole range."""
        low, high = page.value_range
        shares = (0, 1) if page.pixels.dtype == np.uint8 else self.manifest.intensity
        return Scale.between(*(low + (high - low) * share for share in shares))

    def render(self, page: Page, stops: Sequence[int], options: Options, exact: bool = False) -> list[Page]:
        """A page after each number of steps in `stops`. With `exact`, floats where rounding would lose signal."""
        self.check(options)
        moving = [stop for stop in stops if stop > 0 and options.strength > 0]
        results: list[Page] = []
        if moving:
            with torch.no_grad(), precision(self.device, exact=True):
                if self.task == "translate" or page.colour == "lab":
                    results = in_srgb(page, lambda standard: self._render(standard, moving, options))
                else:
                    results = self._render(page, moving, options)
        by_stop = {stop: each if exact else in_type_of(page, each) for stop, each in zip(moving, results, strict=True)}
        return [by_stop[stop] if stop in by_stop else page.holding(page.pixels.copy()) for stop in stops]

    def _render(self, page: Page, stops: Sequence[int], options: Options) -> list[Page]:
        restores = self.task == "denoise"
        noise = restores and all(spec.startswith("noise") for spec in self.manifest.settings.get("degrade", ()))
        split = self.manifest.architecture.channels == 1 and restores
        planes = Planes(page, len(stops), split_colours=split, measured=restores, spare_flat=noise)
        for group in planes.groups():
            within_memory(partial(self._move, page, group, stops, options), options.tile, self.device)
        return planes.pages()

    def _move(self, page: Page, planes: list[Plane], stops: Sequence[int], options: Options, tile: int) -> None:
        low, high = options.value_range or page.value_range
        if self.stack.judge is not None:
            sigma = None if options.sigma is None else options.sigma / 255 * (high - low)
            # Going past the result would put the noise back, inverted: more strength means assuming more noise.
            noise = judge_noise(self.stack.judge, planes, sigma, max(options.strength, 1))
            if noise is not None:
                for plane in planes:
                    restore(self.stack, plane, stops, *noise, min(options.strength, 1), tile)
            return
        scale = Scale.between(low, high) if options.value_range else self.scale_for(page)
        scale.check(planes[0].pixels)
        for plane in planes:
            if self.task == "denoise":
                restore(self.stack, plane, stops, scale, None, options.strength, tile)
            else:
                look = {"strength": options.strength, "stroke": options.stroke, "seed": options.seed}
                translate(self.stack, plane, stops, scale, self.manifest.priming, **look, tile=tile)  # type: ignore[arg-type]

    def _render_any(self, image: Pixels, stops: Sequence[int], options: Options) -> list[Pixels]:
        if isinstance(image, Image.Image):
            return [pil_like(image, page) for page in self.render(page_of(image), stops, options)]
        if isinstance(image, np.ndarray):
            return [page.pixels.reshape(image.shape) for page in self.render(page_of(image), stops, options)]
        if not isinstance(image, Tensor):
            raise TtcError(f"expected a PIL image, a NumPy array or a tensor, not {type(image).__name__}")
        if image.ndim not in (3, 4) or image.shape[-3] > 4 or not image.numel():
            raise TtcError(f"tensors must be CHW or NCHW with 1 to 4 channels, not {tuple(image.shape)}")
        host = image.detach().cpu().reshape(-1, *image.shape[-3:]).movedim(1, -1)
        arrays = (host.float() if host.dtype == torch.bfloat16 else host).numpy()
        each = [self._render_any(array, stops, options) for array in arrays]
        return [
            torch.from_numpy(np.stack(one)).movedim(-1, 1).reshape(image.shape).to(image)
            for one in zip(*each, strict=True)
        ]

    def _sources(self, count: int, seed: int, multiple: int) -> Tensor:
        form = self.manifest.architecture
        if self.task != "generate" or form.size is None:
            raise TtcError(f"this bundle is made to {self.task} images and cannot generate them")
        _check_range("count", count, 1, 1e7)
        _check_range("seed", seed, 0, 2**63 - 1)
        shape = (LATENTS,) if self.manifest.generator else (form.channels, *form.size)
        rows = [
            np.random.default_rng([seed, i]).standard_normal(shape, np.float32)
            for i in range(count + -count % multiple)
        ]
        return torch.from_numpy(np.stack(rows)).to(self.device)


def load(bundle: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Open a bundle: a file, a built-in name or a Hub id (`user/repo[@revision]`), tried in that order."""
    chosen = pick_device(device)
    return Model(*read_bundle(locate(bundle), str(bundle)), chosen)
