"""Degradations: ways to spoil clean patches, so that pairs can be made from one folder."""

import io
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.ops.filters import gaussian_blur
from ttc_tools.ops.pixels import with_channels
from ttc_tools.tasks.denoise.inference.noise import pad_to_multiple
from ttc_tools.tasks.denoise.training.simulation.draws import uniform, uniform_scalar
from ttc_tools.tasks.denoise.training.simulation.files import round_to_8_bits
from ttc_tools.tasks.denoise.training.simulation.mixture import NOISES, Simulation

LEVEL = 2 / 255  # one 8-bit level, where images run from −1 to 1


class Degradation(Protocol):
    """Spoils clean NCHW images, which run from −1 to 1."""

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        """Return the spoiled images, and what restoring them should give."""


def round_as_saved(x: Tensor) -> Tensor:
    """Clip and round images from −1 to 1 as an 8-bit file does."""
    return 2 * round_to_8_bits((x + 1) / 2) - 1


def encode_jpeg(x: Tensor, quality: int, subsampled: bool = True) -> Tensor:
    """Return images as they come back from a real JPEG encoder, which gets the batch as a few tall images."""
    results = []
    for part in x.split(max(60000 // x.shape[2], 1)):
        rows = ((part.clamp(-1, 1) + 1) / LEVEL).round().byte().movedim(1, -1).flatten(0, 1).squeeze(2)
        file = io.BytesIO()
        Image.fromarray(rows.cpu().numpy()).save(file, "JPEG", quality=quality, subsampling=2 if subsampled else 0)
        decoded = torch.from_numpy(np.array(Image.open(file))).to(x.device)
        results.append(decoded.reshape(len(part), *x.shape[2:], -1).movedim(-1, 1) * LEVEL - 1)
    return torch.cat(results)


def jpeg_pair(noisy: Tensor, clean: Tensor, quality: int, subsampled: bool = True) -> tuple[Tensor, Tensor]:
    """Compress both sides of a pair, so that a clean JPEG counts as clean. The grid falls anywhere, as in a crop."""
    down, across = torch.randint(16, (2,)).tolist()
    both = encode_jpeg(torch.cat([noisy, clean]).roll((down, across), (2, 3)), quality, subsampled)
    both = both.roll((-down, -across), (2, 3))
    return both[: len(noisy)], both[len(noisy) :]


@dataclass(frozen=True)
class WhiteNoise:
    """Adds Gaussian noise whose deviation, in 8-bit levels, is drawn from `low` to `high` for each image."""

    low: float
    high: float
    clipped: float = 1.0  # the share of images that are rounded and clipped as an 8-bit file is

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        noisy = clean + uniform(clean, self.low, self.high) * LEVEL * torch.randn_like(clean)
        return torch.where(uniform(clean, 0, 1) < self.clipped, round_as_saved(noisy), noisy), clean


@dataclass(frozen=True)
class Blur:
    """Blurs by a Gaussian whose deviation, in pixels, is drawn from `low` to `high` for each batch."""

    low: float
    high: float

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        return round_as_saved(gaussian_blur(clean, uniform_scalar(self.low, self.high))), clean


@dataclass(frozen=True)
class Jpeg:
    """Compresses at a quality that is drawn from `low` to `high` for each batch."""

    low: float
    high: float

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        return encode_jpeg(clean, round(uniform_scalar(self.low, self.high))), clean


@dataclass(frozen=True)
class Simulated:
    """Adds one of the simulation's noises. It changes the clean picture too: its zoom, exposure or whole scene."""

    simulate: Simulation

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        photos = ((pad_to_multiple(with_channels(clean, 3)) + 1) / 2).clamp(0, 1).contiguous()
        noisy, wanted = (
            with_channels(side[..., : clean.shape[2], : clean.shape[3]], clean.shape[1]) * 2 - 1
            for side in self.simulate(photos)
        )
        return noisy, wanted


@dataclass(frozen=True)
class Chain:
    """Applies several degradations, one after another."""

    links: tuple[Degradation, ...]

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        spoiled, wanted = self.links[0](clean)
        for link in self.links[1:]:
            spoiled = link(spoiled)[0]
        return spoiled, wanted


def parse_degradation(specs: tuple[str, ...], clipped: bool = True) -> Degradation:
    """Return the degradation for specifications such as `noise:25`, `noise:5-50`, `blur:2` or `noise:camera`.

    They are applied in the order given. If `clipped`, white noise is rounded and clipped to 8 bits. Raises TtcError for
    one that is unknown or out of range.
    """
    if simulated := [spec for spec in specs if spec.removeprefix("noise:") in NOISES and spec.startswith("noise:")]:
        if len(specs) > 1:
            raise TtcError(f"{simulated[0]} cannot be combined with other degradations")
        return Simulated(NOISES[specs[0].removeprefix("noise:")])
    if len(specs) != 1:
        return Chain(tuple(parse_degradation((spec,), clipped) for spec in specs))
    kind, _, amounts = specs[0].partition(":")
    try:
        low, high = map(float, amounts.split("-") if "-" in amounts else [amounts] * 2)
        least, most = {"noise": (0.1, 255), "blur": (0.1, 8), "jpeg": (1, 100)}[kind]
    except (ValueError, KeyError):
        raise TtcError(
            f"cannot degrade by {specs[0]!r}; try noise:25, noise:5-50, noise:camera, blur:2 or jpeg:30"
        ) from None
    if not least <= low <= high <= most:
        raise TtcError(f"{kind} must be from {least} to {most}, the lower amount first, not {amounts}")
    if kind == "noise":
        return WhiteNoise(low, high, float(clipped))
    return Blur(low, high) if kind == "blur" else Jpeg(low, high)
