"""Ways to spoil clean patches, so that pairs can be made from one folder."""

import io
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.transport.filters import gaussian_blur, resize
from ttc_tools.transport.spectra import colour_basis

LEVEL = 2 / 255  # one 8-bit level, where images run from −1 to 1


class Degradation(Protocol):
    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        """Spoiled NCHW images, and what restoring them should give."""


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """One number for each image."""
    return torch.empty(len(like), 1, 1, 1, device=like.device).uniform_(low, high)


def log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return uniform(like, math.log(low), math.log(high)).exp()


def pick(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def as_saved(x: Tensor) -> Tensor:
    """Rounded and clipped to 8 bits."""
    return ((x.clamp(-1, 1) + 1) / LEVEL).round() * LEVEL - 1


def as_jpeg(x: Tensor, quality: int, subsampled: bool = True) -> Tensor:
    """Through a real encoder, with the batch stacked into a few tall images."""
    results = []
    for part in x.split(max(60000 // x.shape[2], 1)):
        rows = ((part.clamp(-1, 1) + 1) / LEVEL).round().byte().movedim(1, -1).flatten(0, 1).squeeze(2)
        file = io.BytesIO()
        Image.fromarray(rows.cpu().numpy()).save(file, "JPEG", quality=quality, subsampling=2 if subsampled else 0)
        decoded = torch.from_numpy(np.array(Image.open(file))).to(x.device)
        results.append(decoded.reshape(len(part), *x.shape[2:], -1).movedim(-1, 1) * LEVEL - 1)
    return torch.cat(results)


def jpeg_pair(noisy: Tensor, clean: Tensor, quality: int, subsampled: bool = True) -> tuple[Tensor, Tensor]:
    """Both sides are compressed, so that a clean JPEG counts as clean. The grid falls anywhere, as in a crop."""
    down, across = torch.randint(16, (2,)).tolist()
    both = as_jpeg(torch.cat([noisy, clean]).roll((down, across), (2, 3)), quality, subsampled)
    both = both.roll((-down, -across), (2, 3))
    return both[: len(noisy)], both[len(noisy) :]


def mean_when_clipped(clean: Tensor, sigma: Tensor) -> Tensor:
    """What noisy pixels average after clipping. Aiming at this teaches a stack to keep intensity where it is."""

    def beyond(distance: Tensor) -> Tensor:
        z = distance / sigma.clamp(min=1e-6)
        return sigma * (-z.square() / 2).exp() / math.sqrt(2 * math.pi) - distance * torch.special.ndtr(-z)

    return clean + beyond(clean + 1) - beyond(1 - clean)


def spared_by_camera(clean: Tensor) -> Tensor:
    """A factor on the noise: cameras smooth flat areas before they save a picture, and leave more noise near detail."""
    luma = gaussian_blur(clean.mean(1, keepdim=True), 0.8)
    detail = gaussian_blur((luma - gaussian_blur(luma, 2)).abs(), 2)
    return 1 + uniform(clean, 0, 2) * detail / (detail + 2 * LEVEL)


def enlarged(x: Tensor, zoom: float) -> Tensor:
    height, width = x.shape[2:]
    return resize(x[..., : round(height / zoom), : round(width / zoom)], height, width)


def from_opponent(x: Tensor) -> Tensor:
    return torch.einsum("oc,nohw->nchw", colour_basis(x.shape[1]).to(x.device), x)


@dataclass(frozen=True)
class WhiteNoise:
    low: float
    high: float
    clipped: float = 1.0  # the share of images that are rounded and clipped as an 8-bit file is

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        noisy = clean + uniform(clean, self.low, self.high) * LEVEL * torch.randn_like(clean)
        return torch.where(uniform(clean, 0, 1) < self.clipped, as_saved(noisy), noisy), clean


@dataclass(frozen=True)
class Blur:
    low: float
    high: float

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        return as_saved(gaussian_blur(clean, pick(self.low, self.high))), clean


@dataclass(frozen=True)
class Jpeg:
    low: float
    high: float

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        return as_jpeg(clean, round(pick(self.low, self.high))), clean


class CameraNoise:
    """High-ISO noise as cameras deliver it: dependent on brightness, correlated, blotchy in colour, compressed."""

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        channels, height, width = clean.shape[1:]
        # At full size a camera's picture is softer than a photograph made ready to be shown.
        zoom = pick(1, 2.5) if pick(0, 1) < 0.7 else 1
        clean = enlarged(clean, zoom).clamp(-1, 1)
        clean = (clean + 1) * log_uniform(clean, 0.4, 1.2).clamp(max=1) - 1

        down, across = torch.fft.fftfreq(height, device=clean.device), torch.fft.rfftfreq(width, device=clean.device)
        frequency = down[:, None].square() + across.square()

        def grain(low: float, high: float) -> Tensor:
            response = (-2 * math.pi**2 * uniform(clean, low, high).square() * frequency).exp()
            return response / response.square().mean((2, 3), keepdim=True).sqrt()

        response = grain(0, 0.9) + uniform(clean, 0, 1).square() * 0.35 * grain(1, 3)
        if channels == 3:
            chroma = (grain(0, 2) + uniform(clean, 0, 0.7) * grain(2, 5)) * log_uniform(clean, 0.12, 1)
            response = torch.cat([response, chroma * uniform(clean, 0.7, 1.3), chroma * uniform(clean, 0.7, 1.3)], 1)
        noise = from_opponent(torch.fft.irfft2(torch.fft.rfft2(torch.randn_like(clean)) * response, (height, width)))
        # A tone curve puts most noise in the shadows; linear data has most in the highlights.
        light = (clean + 1) / 2
        shade = (light + uniform(clean, 0.02, 0.3)) ** uniform(clean, -0.6, 0.6)
        shade = shade * (1 - uniform(clean, 0, 0.7) * light**3) * (1 - uniform(clean, 0, 0.8) * (-20 * light).exp())
        noise = noise * shade * spared_by_camera(clean)
        sigma = log_uniform(clean, 1.5, 16)
        noisy = clean + noise * (sigma * LEVEL / noise.std((1, 2, 3), keepdim=True))
        if pick(0, 1) < 0.7:
            return jpeg_pair(noisy, clean, round(pick(65, 98)), subsampled=pick(0, 1) < 0.75)
        return as_saved(noisy), as_saved(clean)


class ShotNoise:
    """Linear data from few photons, as in fluorescence: a dark ground, and white noise that grows with the signal."""

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        light = ((gaussian_blur(clean, pick(0.3, 2.5)) + 1) / 2).clamp(min=0) ** uniform(clean, 1, 4)
        light = (light / light.amax((1, 2, 3), keepdim=True).clamp(min=0.05)) * uniform(clean, 0.5, 1)
        sigma = log_uniform(clean, 8, 80) * LEVEL * (light + log_uniform(clean, 0.003, 0.2)).sqrt()
        clean = 2 * light - 1 + uniform(clean, 0, 0.1)
        noisy, clipped = clean + sigma * torch.randn_like(clean), uniform(clean, 0, 1) < 0.5
        return torch.where(clipped, as_saved(noisy), noisy), torch.where(
            clipped, mean_when_clipped(clean, sigma), clean
        )


class AnyNoise:
    """The mixture behind the built-in denoiser: white, camera and shot noise, on colour and grey."""

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        sharp = as_jpeg(clean, round(pick(70, 95))) if pick(0, 1) < 0.7 else clean  # most pictures have been a JPEG
        grey = clean.mean(1, keepdim=True)
        kinds: list[tuple[float, Degradation, Tensor]] = [
            (0.46, WhiteNoise(2, 55, clipped=0.3), sharp),
            (0.05, WhiteNoise(1, 55, clipped=0.6), grey),
            (0.22, CameraNoise(), clean),
            (0.03, CameraNoise(), grey),
            (0.02, ShotNoise(), clean),
            (0.08, ShotNoise(), grey),
            (0.12, WhiteNoise(0, 0.7), sharp),  # so that texture is not taken for noise
            (0.02, WhiteNoise(0, 0.7), sharp.mean(1, keepdim=True)),
        ]
        drawn = torch.multinomial(torch.tensor([share for share, _, _ in kinds]), len(clean), replacement=True)
        parts = [(spoil, images[drawn == kind]) for kind, (_, spoil, images) in enumerate(kinds)]
        pairs = [spoil(part) for spoil, part in parts if len(part)]
        noisy, wanted = (torch.cat([x.expand(-1, *clean.shape[1:]) for x in side]) for side in zip(*pairs, strict=True))
        return noisy, wanted


@dataclass(frozen=True)
class Chain:
    """Several degradations, one after another."""

    links: tuple[Degradation, ...]

    def __call__(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        spoiled, wanted = self.links[0](clean)
        for link in self.links[1:]:
            spoiled = link(spoiled)[0]
        return spoiled, wanted


def parse_degradation(specs: tuple[str, ...], clipped: bool = True) -> Degradation:
    """`noise:25`, `noise:5-50`, `noise:camera`, `noise:any`, `blur:2` or `jpeg:30`, applied in the order given."""
    if len(specs) != 1:
        if {"noise:camera", "noise:any"} & set(specs):
            raise TtcError("noise:camera and noise:any cannot be combined with other degradations")
        return Chain(tuple(parse_degradation((spec,), clipped) for spec in specs))
    if specs[0] in ("noise:camera", "noise:any"):
        return CameraNoise() if specs[0] == "noise:camera" else AnyNoise()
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
