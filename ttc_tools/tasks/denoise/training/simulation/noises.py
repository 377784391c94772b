"""White noise, grain, counted photons and compression, and clean pictures with no fault."""

import torch
from torch import Tensor

from ttc_tools.ops.spectra import colour_basis
from ttc_tools.tasks.denoise.training.simulation import patterns, scenes
from ttc_tools.tasks.denoise.training.simulation.camera import banding
from ttc_tools.tasks.denoise.training.simulation.draws import (
    blur,
    either,
    fourier_filter,
    gaussian_response,
    log_uniform,
    mix_channels,
    on_some,
    smooth_field,
    sometimes,
    to_grey,
    uniform,
    unit_power,
    zoom_in,
)
from ttc_tools.tasks.denoise.training.simulation.files import (
    Pair,
    compress_and_enlarge,
    compress_jpeg,
    mean_when_clipped,
    round_to_8_bits,
)


def white(photos: Tensor) -> Pair:
    """Add white Gaussian noise of up to 90 levels, which may be uneven, clipped or compressed."""
    x = scenes.overexpose(on_some(0.02, scenes.line_art, photos), 0.08)
    (x,), mono = compress_jpeg((x,), sometimes(x, 0.6), (70, 95)), sometimes(x, 0.14)  # most pictures have been a JPEG
    x, noise = (
        torch.where(mono, each[0], each[1])
        for each in ((to_grey(x), x), (torch.randn_like(to_grey(x)), torch.randn_like(x)))
    )
    sigma = either(0.65, uniform(x, 5, 55), log_uniform(x, 1.5, 90)) / 255
    sigma = sigma * either(0.12, (smooth_field(x, 3) * uniform(x, 0.1, 0.6)).exp(), 1)
    sigma = sigma * either(0.08, ((x.clamp(min=0) + 0.03) / 0.4) ** uniform(x, -0.3, 0.5), 1)
    clipped = sometimes(x, 0.48)
    x = x + 0.4 * (clipped & sometimes(x, 0.15) & (x >= 1))  # past white, the noise is clipped away too
    noisy = x + sigma * noise
    pair = torch.where(clipped, round_to_8_bits(noisy), noisy), torch.where(clipped, mean_when_clipped(x, sigma), x)
    noisy, x = compress_jpeg(pair, clipped & sometimes(x, 0.2), (75, 98))
    return noisy, x


def _spared_by_camera(x: Tensor) -> Tensor:
    """Return how much noise a camera leaves at each place, from 0 in flat areas, which it smooths, to 1 near detail."""
    soft = blur(to_grey(x), 0.8)
    detail = blur((soft - blur(soft, 2)).abs(), 2).clamp(min=0)
    return detail / (detail + 2 / 255)


def _grain_spectrum(x: Tensor, size: Tensor, coloured: Tensor) -> Tensor:
    """Draw the frequency response of grain of this `size`, for luma and for the two opponent colours."""

    def lump(low: Tensor | float, high: Tensor | float) -> Tensor:
        deviation = low + (high - low) * uniform(x, 0, 1)
        return unit_power(gaussian_response(x, deviation, deviation * log_uniform(x, 0.85, 1.18)))

    luma = lump(size, size) + 0.35 * uniform(x, 0, 1).square() * lump(1, 3)
    luma = luma * (1 - either(0.4, uniform(x, 0.3, 1), 0) * gaussian_response(x, 2 * size + 0.5))  # sharpened
    blotches = (lump(size / 2, size + 1.5) + uniform(x, 0, 1) * lump(2, 7)) * log_uniform(x, 0.04, 1.2)
    chroma = either(0.3, luma * log_uniform(x, 0.5, 2), blotches) * coloured
    return torch.cat([luma, chroma * uniform(x, 0.6, 1.4), chroma * uniform(x, 0.6, 1.4)], 1)


def grain(photos: Tensor) -> Pair:
    """Add correlated noise that follows brightness, as in cameras' JPEGs, film scans and enlarged files."""
    coarse, mono, zoom = sometimes(photos, 0.4), sometimes(photos, 0.15), either(0.7, uniform(photos, 1, 2.5), 1)
    x = on_some(0.25, scenes.defocus, zoom_in(photos, zoom).clamp(0, 1))
    x = scenes.overexpose(on_some(0.15, scenes.colour_cast, x) * log_uniform(photos, 0.25, 2).clamp(max=1), 0.12)
    x = torch.where(mono, to_grey(x), x)
    x = either(0.2, 0.8 * x + uniform(x, 0, 0.2), x)
    size = torch.where(coarse, uniform(x, 0.5, 0.8) * zoom, uniform(x, 0, 0.9))
    noise = fourier_filter(torch.randn_like(x), _grain_spectrum(x, size, ~mono & sometimes(x, 0.92)))
    noise, light = unit_power(mix_channels(colour_basis(3).T, noise)) + banding(x, 0.05), either(0.5, x, to_grey(x))
    # A tone curve puts most noise in the shadows; linear data has most in the highlights.
    shade = (light + uniform(x, 0.02, 0.3)) ** uniform(x, -0.9, 0.6)
    shade = shade * (1 - uniform(x, 0, 0.9) * light**3) * (1 - uniform(x, 0, 0.8) * (-20 * light).exp())
    shade = (
        shade
        * (1 + either(0.6, uniform(x, 0, 2), 0) * _spared_by_camera(x))
        * either(0.3, (0.3 * smooth_field(x, 3)).exp(), 1)
    )
    shade = (
        shade * (either(0.3, uniform(x, 0.1, 0.5), 0) * ~mono * torch.randn_like(x[..., :1, :1])).exp()
    )  # a dye layer
    noise = unit_power(noise * shade) * log_uniform(x, 1.5, 22) / 255
    bias = blur(((x + noise).clamp(0, 1) + (x - noise).clamp(0, 1)) / 2 - x, 3)
    return compress_and_enlarge(
        (round_to_8_bits(x + noise), round_to_8_bits(x) + bias), 0.65, (70, 99), ~coarse & sometimes(x, 0.22)
    )


def _detector_noise(rate: Tensor, read: Tensor) -> Tensor:
    """Draw a detector's noise for these mean counts: shot noise, a multiplier's excess, read noise and crosstalk."""
    counts = torch.poisson(rate)
    counts = (counts + either(0.55, uniform(rate, 0.1, 0.7), 0) * counts.sqrt() * torch.randn_like(counts)).clamp(min=0)
    noise = counts - rate + read * (torch.randn_like(rate) + banding(rate, 0.15))
    beside = either(0.8, noise.roll(1, 3) + sometimes(rate, 0.4) * noise.roll(-1, 3), noise.roll(1, 2))
    noise = noise + either(0.25, uniform(rate, 0.05, 0.45), 0) * beside  # a slow amplifier
    spread, run = uniform(rate, 0.45, 1.1), log_uniform(rate, 0.7, 4)
    noise = either(0.2, blur(noise, spread) * 3 * spread, noise)
    lines = (
        fourier_filter(noise, either(0.7, gaussian_response(rate, 0, run), gaussian_response(rate, run, 0)))
        * (3.5 * run).sqrt()
    )
    return either(0.07, lines + uniform(rate, 0, 0.7) * noise.roll(1, 1), noise)


def _count_photons(light: Tensor) -> Pair:
    """Record light from 0 to 1 with a detector of random sensitivity, gain and read noise."""
    rate = light + either(0.5, log_uniform(light, 1e-4, 0.01), log_uniform(light, 0.01, 0.6))
    rate = rate * either(0.1, log_uniform(light, 0.06, 3), log_uniform(light, 3, 1500))
    read = either(0.45, log_uniform(light, 0.01, 0.3), log_uniform(light, 0.3, 5))
    noise, white_level = _detector_noise(rate, read), rate.amax((1, 2, 3), keepdim=True) * log_uniform(light, 0.7, 5)
    offset = either(0.75, uniform(light, 0, 0.05) + 2 * read / white_level, -uniform(light, 0, 0.01))
    clean = rate / white_level + offset
    noisy, clipped = clean + noise / white_level, sometimes(light, 0.5)
    bias = blur(noisy.clamp(0, 1) - noisy - clean.clamp(0, 1) + clean, 3)
    return torch.where(clipped, round_to_8_bits(noisy), noisy), torch.where(clipped, clean.clamp(0, 1) + bias, clean)


def photons(photos: Tensor) -> Pair:
    """Count the photons of grey scenes, most of them like fluorescence."""
    return _count_photons(on_some(0.85, scenes.fluorescence, to_grey(photos)).clamp(min=0))


def sparse_counts(photos: Tensor) -> Pair:
    """Count photons perfectly, in so little light that most pixels get none, as in X-ray and single-photon imaging."""
    x = to_grey(photos)
    bodies = scenes.bodies(x, sizes=(3, 20), thresholds=(-0.3, 1.3), sharpness=(2, 30))
    light = either(0.5, bodies, scenes.fluorescence(photos)) + log_uniform(x, 0.003, 0.2)
    rate, count = light / light.mean((2, 3), keepdim=True) * log_uniform(x, 0.005, 0.4), log_uniform(x, 0.05, 0.2)
    return torch.poisson(rate) * count, rate * count


def dyes(photos: Tensor) -> Pair:
    """Store three dyes as red, green and blue. They may lie in different places, and one may be dim or missing."""
    x = torch.cat([scenes.fluorescence(each) for each in (photos, photos.flip(2), photos.flip(3))], 1)
    x = x.lerp(x[:, :1], either(0.5, uniform(x, 0, 1), 0)) * (torch.rand_like(x[..., :1, :1]) * 0.9 + 0.1)
    present = ~((uniform(x, 0, 3).floor() == torch.arange(3, device=x.device)[:, None, None]) & sometimes(x, 0.3))
    noisy, clean = _count_photons(x * (present | sometimes(x, 0.7)))
    present = present | sometimes(x, 0.3)  # A channel without dye may still have been recorded.
    return noisy * present, clean * present


def heavy_jpeg(photos: Tensor) -> Pair:
    """Compress photos and pages so hard that the blocks and ringing are the fault, over noise or none."""
    x = on_some(0.15, scenes.line_art, scenes.pages(photos, 0.1))
    x = on_some(0.1, to_grey, zoom_in(x, either(0.5, uniform(x, 1, 1.6), 1)).clamp(0, 1))
    is_grey = (x == x[:, :1]).flatten(1).all(1)[:, None, None, None] | sometimes(x, 0.5)
    noise = torch.where(is_grey, torch.randn_like(to_grey(x)), torch.randn_like(x)) * either(0.35, uniform(x, 3, 16), 0)
    return compress_jpeg((x + noise / 255,), sometimes(x, 1), (15, 58))[0], x


def artwork_jpeg(photos: Tensor) -> Pair:
    """Compress flat artwork, in which ringing shows at qualities that would do for a photo."""
    x = on_some(0.1, to_grey, patterns.flat_art(photos))
    return compress_jpeg((x,), sometimes(x, 1), (15, 85))[0], x


def clean(photos: Tensor) -> Pair:
    """Return clean pictures as both sides, so that texture and text are not taken for noise."""
    x = on_some(0.25, scenes.recede, on_some(0.05, scenes.line_art, photos))
    x = on_some(0.15, scenes.colour_cast, on_some(0.22, patterns.add_texture, x))
    x = zoom_in(x, either(0.2, uniform(x, 1, 2.5), 1))
    x = on_some(0.1, scenes.defocus, x.lerp(x.mean((2, 3), keepdim=True), either(0.2, uniform(x, 0.3, 0.8), 0)))
    x = scenes.pages(on_some(0.07, scenes.fluorescence, x), 0.17)
    x = on_some(0.11, patterns.add_sand, on_some(0.15, to_grey, x))  # In grey, it could not be told from noise.
    (x,) = compress_jpeg((round_to_8_bits(x),), sometimes(x, 0.55), (70, 98))
    x = round_to_8_bits(on_some(0.03, patterns.flat_art, x))
    return x, x
