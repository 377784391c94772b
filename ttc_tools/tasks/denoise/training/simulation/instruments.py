"""Scenes and noise from scientific and medical instruments: streaks, stripes, low doses, tomography and speckle."""

import math

import torch
from torch import Tensor

from ttc_tools.tasks.denoise.training.simulation import patterns, scenes
from ttc_tools.tasks.denoise.training.simulation.draws import (
    blur,
    coordinates,
    either,
    fourier_filter,
    frequencies,
    gaussian_response,
    log_uniform,
    on_some,
    smooth_field,
    smooth_noise,
    sometimes,
    sparse_points,
    to_grey,
    uniform,
    unit_power,
)
from ttc_tools.tasks.denoise.training.simulation.files import Pair, round_to_8_bits

_QUANTILES = 16  # The mean of clipped speckle is worked out from so many parts of its distribution.


def _stars(like: Tensor) -> Tensor:
    """Draw blurred points of very different heights on a faint nebula."""
    width = log_uniform(like, 0.7, 2.5)
    points = blur(sparse_points(like, log_uniform(like, 3e-4, 1e-2), 1.2), width).clamp(min=0) * width**2
    sky = smooth_noise(like, 5, 25) * either(0.6, log_uniform(like, 0.003, 0.1), 0)
    return points * log_uniform(like, 0.5, 6) + sky + 0.15


def _layers(like: Tensor) -> Tensor:
    """Draw curved layers of tissue, as in a retina's cross-section, beside parts with nothing in them."""
    rows, _ = coordinates(like)
    depth = rows + uniform(like, 2, 14) * smooth_field(like, 3)
    profile = sum(
        uniform(like, 0, 1) * (depth * log_uniform(like, 0.05, 0.8) + uniform(like, 0, 7)).sin() for _ in range(5)
    )
    tissue = (-((depth - uniform(like, -50, 50)) / log_uniform(like, 10, 60)).pow(4)).exp()
    return tissue * (profile + uniform(like, 0, 1) * smooth_noise(like, 1.5, 8)).sigmoid()


def _specimens(photos: Tensor) -> Tensor:
    """Turn photos into grey scenes of any of these kinds: stars, cells, or the photo itself, sharp or soft."""
    x = to_grey(on_some(0.12, patterns.add_texture, photos))
    x = on_some(0.5, lambda some: blur(some, uniform(some, 0.4, 1.5)), x)
    return on_some(0.25, _stars, on_some(0.3, scenes.fluorescence, x))


def _coloured_noise(like: Tensor, width: Tensor, length: Tensor, ramp: Tensor) -> Tensor:
    """Draw noise of unit power, blurred by `width` pixels and drawn out to `length` in a random direction.

    Its amplitude also rises with frequency to the power `ramp`, as filtered back-projection makes it do.
    """
    rows, columns = frequencies(like)
    angle = either(0.65, uniform(like, 0, math.pi), math.pi / 4 * uniform(like, 0, 4).floor())
    along, across = rows * angle.sin() + columns * angle.cos(), rows * angle.cos() - columns * angle.sin()
    # A sensor that drifts evenly smears its pattern by a box, and anything else by a bell.
    smear = either(0.3, (along * (length - width) * 12**0.5).sinc(), _bell(along * (length - width)))
    response = smear * _bell(along * width) * _bell(across * width) * (rows**2 + columns**2 + 1e-4) ** (ramp / 2)
    return unit_power(fourier_filter(torch.randn_like(like), response))


def _bell(cycles: Tensor) -> Tensor:
    return (-2 * math.pi**2 * cycles.square()).exp()


def _coloured_specimens(photos: Tensor) -> Tensor:
    """Return some of the photos as they are, and the others as specimens whose colour changes from place to place."""
    x = _specimens(photos)
    tints = torch.cat([smooth_field(x, 8) for _ in range(3)], 1) * uniform(x, 0, 0.4)
    return either(0.5, photos, x * tints.exp())


def streaks(photos: Tensor) -> Pair:
    """Add noise of any spectrum, often drawn out in one direction, with or without white noise beside it."""
    is_grey = sometimes(photos, 0.65)
    x = torch.where(is_grey, _specimens(photos), _coloured_specimens(photos))
    width = either(0.6, uniform(x, 0, 1.4), 0)
    length = width + either(0.65, log_uniform(x, 0.7, 8), 0)
    noise = _coloured_noise(x, width, length, either(0.3, uniform(x, -0.4, 0.8), 0))
    noise = noise + either(0.6, uniform(x, 0.2, 1.5), 0) * torch.randn_like(x)
    noise = torch.where(is_grey | sometimes(x, 0.25), noise[:, :1], noise)
    noise = noise * (x.clamp(min=0) + 0.05) ** either(0.3, uniform(x, 0.3, 1), 0)  # It may grow with the light.
    return x + unit_power(noise) * log_uniform(x, 0.01, 0.2), x


def faint_specimens(photos: Tensor) -> Pair:
    """Imitate electron microscopy at a low dose: lumpy particles, out of focus, under noise that is far stronger.

    So little can be told of their outlines that the right result is soft.
    """
    x = to_grey(photos)
    bodies = scenes.bodies(x, sizes=(5, 20), thresholds=(0.3, 1.5), sharpness=(2, 10))
    x = either(0.7, bodies * (1 + uniform(x, 0.2, 0.8) * smooth_noise(x, 1.5, 5)), _specimens(photos))
    radius = torch.hypot(*frequencies(x))
    # Defocus turns some frequencies' contrast round, which draws a halo about each particle.
    transfer = either(0.6, (log_uniform(x, 50, 3000) * radius**2 + uniform(x, 0.07, 0.5)).sin(), 1)
    x = fourier_filter(x - x.mean((2, 3), keepdim=True), transfer * gaussian_response(x, uniform(x, 0.6, 2)))
    clean = 0.5 + 0.12 * unit_power(x) * log_uniform(x, 0.08, 0.7) * uniform(x, -1, 1).sign()
    noise = fourier_filter(torch.randn_like(x), gaussian_response(x, either(0.5, uniform(x, 0.1, 0.45), 0)))
    return clean + 0.12 * unit_power(noise), clean


def stripes(photos: Tensor) -> Pair:
    """Add an offset to each column or each row, beside white noise. Some fade along their length."""
    is_grey = sometimes(photos, 0.65)
    x = torch.where(is_grey, _specimens(photos), photos)
    run, width = either(0.25, log_uniform(x, 20, 80), 1e4).where(is_grey, 1e4), either(0.3, uniform(x, 0.4, 1.3), 0)
    lines = fourier_filter(
        torch.randn_like(x), either(0.55, gaussian_response(x, run, width), gaussian_response(x, width, run))
    )
    lines = unit_power(torch.where(is_grey | sometimes(x, 0.6), lines[:, :1], lines))
    lines = lines * either(0.25, (x.clamp(min=0) + 0.05) / 0.5, 1)  # Gains differ, and not offsets.
    white = torch.randn_like(x)
    noise = lines + log_uniform(x, 0.15, 2.5) * torch.where(is_grey, white[:, :1], white)
    return x + unit_power(noise) * log_uniform(x, 0.012, 0.12), x


def _organs(photos: Tensor) -> tuple[Tensor, Tensor]:
    """Draw faint detail inside organs whose edges are up to a thousand times higher, in units of the noise.

    The second result is the strength of the noise, which differs from organ to organ.
    """
    x = to_grey(photos)
    x = x - x.mean((2, 3), keepdim=True)
    detail = blur(x, log_uniform(x, 1, 3)) * log_uniform(x, 2, 30) + log_uniform(x, 0.1, 2) * smooth_noise(x, 2, 8)
    levels, strength = torch.zeros_like(x), torch.ones_like(x)
    for knots, height in ((3, log_uniform(x, 100, 800)), (4, log_uniform(x, 30, 800)), (6, log_uniform(x, 3, 100))):
        field = smooth_field(x, knots) - uniform(x, -0.2, 1.2) + log_uniform(x, 0.003, 0.05) * smooth_noise(x, 3, 8)
        field = either(0.4, uniform(x, 0.02, 0.25) - field.abs(), field)  # A shell, as the skull is.
        inside = (field * log_uniform(x, 15, 150)).sigmoid() * sometimes(x, 0.75)
        marrow = 1 + either(0.4, log_uniform(x, 0.03, 0.3), 0) * smooth_noise(x, 1.5, 5)
        levels += inside * height * marrow * uniform(x, -1, 1).sign()
        strength = strength * log_uniform(x, 0.45, 1.6) ** inside
        detail = detail * either(0.5, log_uniform(x, 0.1, 2), 1) ** inside
    scattered = either(0.5, log_uniform(x, 0.01, 0.1), 0) * blur(levels, uniform(x, 3, 8))
    return levels + scattered + detail, strength


def tomography(photos: Tensor) -> Pair:
    """Imitate a CT slice: soft grain that is drawn out in places, whole numbers, and a fill outside the field of view.

    The result is scaled so that the noise is as strong as in an 8-bit photo.
    """
    scene, strength = _organs(photos)
    sigma, width, ramp = log_uniform(scene, 1.3, 15), uniform(scene, 0.3, 1.1), uniform(scene, -0.1, 0.6)
    # The reconstruction's filter cuts off the highest frequencies.
    band = (-((torch.hypot(*frequencies(scene)) / uniform(scene, 0.25, 0.6)) ** 6)).exp()
    clean = blur(scene, uniform(scene, 0.6, 1.5)) * sigma
    lengths = width, width + log_uniform(scene, 0.3, 4), width + log_uniform(scene, 0.3, 4)
    kinds = torch.cat([_coloured_noise(scene, width, length, ramp) for length in lengths], 1)
    shares = torch.cat([2.5 * smooth_field(scene, 4) + lead for lead in (uniform(scene, -1, 4), 0, 0)], 1).softmax(1)
    noise = unit_power(fourier_filter((kinds * shares.sqrt()).sum(1, keepdim=True), band)) * strength
    noisy = ((noise + uniform(scene, 0, 0.25) * torch.randn_like(noise)) * sigma + clean).round()
    outside = (smooth_field(scene, 3) > uniform(scene, 0, 1.2)) & sometimes(scene, 0.5)
    fill = clean.amin((2, 3), keepdim=True) - sigma * log_uniform(scene, 10, 1500)
    noisy, clean = (torch.where(outside, fill, side) / (30 * sigma) for side in (noisy, clean))
    return noisy, clean


def speckle(photos: Tensor) -> Pair:
    """Imitate OCT, ultrasound and radar: light times speckle, shown through a power law and often clipped."""
    x = on_some(0.55, _layers, _specimens(photos)).clamp(0, 1)
    light = (x * log_uniform(x, 1.5, 7)).exp()
    looks, power = either(0.5, uniform(x, 1, 5).floor(), 1), either(0.6, log_uniform(x, 0.05, 0.5), 1)
    light = torch.where(power == 1, x + 0.03, light)
    response = gaussian_response(x, *(either(0.7, log_uniform(x, 0.25, 1.4), 0) for _ in range(2)))
    echo, hiss = torch.randn(2, len(x), 8, *x.shape[2:], device=x.device)  # Each look has a real and an imaginary part.
    # The detector's own noise is white, and outweighs the echo's coarser grains where there is little light.
    floor = either(0.6, light.amin((2, 3), keepdim=True) / light, 0)
    waves = unit_power(fourier_filter(echo, response)) * (1 - floor).sqrt() + hiss * floor.sqrt()
    grains = (waves.square() * (torch.arange(8, device=x.device)[:, None, None] < 2 * looks)).sum(1, keepdim=True)
    light, grains = light**power, (grains / grains.mean((2, 3), keepdim=True)) ** power
    noisy = light * grains
    ranked = noisy.flatten(1).sort(1)[0][..., None, None]
    black = ranked.gather(1, (either(0.5, uniform(x, 0, 0.25), 0) * ranked.shape[1]).long())
    span = (ranked[:, -ranked.shape[1] // 300, None] - black) * log_uniform(x, 0.9, 2)
    parts = grains.flatten(1).sort(1)[0].unflatten(1, (_QUANTILES, -1)).mean(2)[..., None, None]
    return round_to_8_bits((noisy - black) / span), ((light * parts - black) / span).clamp(0, 1).mean(1, keepdim=True)
