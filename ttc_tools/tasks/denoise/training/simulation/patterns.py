"""Clean pictures that are easily mistaken for noise, or for its opposite: lattices, textures and flat artwork."""

import math

import torch
from torch import Tensor

from ttc_tools.tasks.denoise.training.simulation.draws import (
    blur,
    coordinates,
    either,
    fourier_filter,
    gaussian_response,
    log_uniform,
    sample_at,
    smooth_field,
    smooth_noise,
    sometimes,
    sparse_points,
    to_grey,
    uniform,
    unit_power,
)


def lattices(photos: Tensor) -> Tensor:
    """Draw weaves, halftone screens, gratings and crystals: up to three waves, a little bent, in each photo's light."""
    light, (rows, columns) = to_grey(photos), coordinates(photos)
    period, angle = log_uniform(light, 2.4, 20), either(0.7, uniform(light, 0, math.pi), 0)
    turn, waves = either(0.5, uniform(light, 0.9, 1.2), math.pi / 2), torch.zeros_like(light)
    bend = either(0.6, log_uniform(light, 0.2, 3), 0)
    for share in (1, 0.8, 0.4):
        phase = (rows * angle.sin() + columns * angle.cos()) * 2 * math.pi / period + uniform(light, 0, 2 * math.pi)
        waves += either(share, uniform(light, 0.5, 1), 0) * (phase + bend * smooth_field(light, 5)).cos()
        angle, period = angle + turn, period * either(0.3, log_uniform(light, 1, 1.6), 1)
    ground = photos.mean((2, 3), keepdim=True).lerp(photos, either(0.6, uniform(light, 0, 1), 0)) * 0.6 + 0.2
    waves = (waves + either(0.3, 4 * (to_grey(ground) - 0.5), 0)) * (steepness := log_uniform(light, 0.1, 4))
    threads = 1 + either(0.4, uniform(light, 0.1, 0.5), 0) * smooth_noise(light, 1, 6)
    tint = 1 + either(0.3, uniform(light, 0, 0.6), 0) * torch.randn_like(photos[..., :1, :1])
    pattern = log_uniform(light, 0.03, 0.3) * tint * threads * waves.tanh() / steepness.clamp(max=1)
    covered = either(0.3, (20 * smooth_field(light, 4)).sigmoid(), 1)
    return photos.lerp(ground + pattern, covered).clamp(0, 1)


def grit(photos: Tensor) -> Tensor:
    """Draw sand, stone or cloth in each photo's light. Unlike noise it is lit from one side, and has one colour."""
    x = to_grey(photos)
    size = log_uniform(x, 0.5, 1.6)
    relief = unit_power(
        fourier_filter(torch.randn_like(x), gaussian_response(x, size, size * log_uniform(x, 0.8, 2.2)))
    )
    relief = relief + uniform(x, 0.3, 2) * smooth_noise(x, 1.5, 5)
    shade = unit_power(relief.roll(1, 2) - relief + uniform(x, -1, 1) * (relief.roll(1, 3) - relief))
    specks = blur((torch.rand_like(x) < log_uniform(x, 3e-3, 0.08)) * torch.randn_like(x).abs(), size * 0.7)
    texture = unit_power(
        shade + uniform(x, -1.5, 1.5) * unit_power(specks) + uniform(x, 0.1, 0.6) * smooth_noise(x, 1, 4)
    )
    texture = texture * (uniform(x, 0.15, 0.5) * smooth_noise(x, 3, 24)).exp()
    ground = photos.mean((2, 3), keepdim=True).lerp(blur(photos, log_uniform(x, 1, 8)), uniform(x, 0.1, 1))
    return (ground * (log_uniform(x, 0.04, 0.3) * texture).exp()).clamp(0, 1)


def skin(photos: Tensor) -> Tensor:
    """Cover soft shapes with the faint pores and fine creases of skin, leather or paper, lit from one side."""
    light = to_grey(photos)
    size = log_uniform(light, 0.7, 2.2)
    pores = unit_power(blur(sparse_points(light, 0.03 / size**2 * log_uniform(light, 0.2, 2), 0.5), size))
    creases = (-(smooth_noise(light, 1.5, 5) / 0.3).square()).exp()
    relief = -pores - uniform(light, 0, 2) * blur(creases, size / 2) + smooth_noise(light, 1, 4) / 2
    angle = uniform(light, 0, 2 * math.pi)
    slope = angle.sin() * (relief.roll(1, 2) - relief) + angle.cos() * (relief.roll(1, 3) - relief)
    texture = unit_power(unit_power(slope) + uniform(light, 0.2, 1.5) * (relief - relief.mean((2, 3), keepdim=True)))
    texture = texture * (uniform(light, 0.2, 0.7) * smooth_noise(light, 8, 30)).exp()
    tone = uniform(light, 0.3, 0.9) * photos.new_tensor([1, 0.76, 0.64])[:, None, None] ** uniform(light, 0, 1.5)
    ground = tone.lerp(blur(photos, log_uniform(light, 3, 8)), uniform(light, 0.05, 0.5))
    redness = photos.new_tensor([0.7, 1.1, 1.2])[:, None, None] ** uniform(light, 0, 1)
    return (ground * (log_uniform(light, 0.012, 0.07) * redness * texture).exp()).clamp(0, 1)


def fibres(photos: Tensor) -> Tensor:
    """Draw ripples, wood grain, hair and muscle in each photo's light. Unlike streaks of noise, they bend and fade."""
    light, (rows, columns) = to_grey(photos), coordinates(photos)
    width, white = log_uniform(light, 0.5, 2.5), torch.randn_like(light)
    response = gaussian_response(light, width, width * log_uniform(light, 3, 25))
    strands = unit_power(
        fourier_filter(white, response * (1 - uniform(light, 0, 1) * gaussian_response(light, 2 * width, 0)))
    )
    angle = either(0.5, uniform(light, 0, math.pi), math.pi / 2 * sometimes(light, 0.4) + uniform(light, -0.1, 0.1))
    bend = log_uniform(light, 1.5, 15) * smooth_field(light, 4) + log_uniform(light, 0.2, 1.5) * smooth_noise(
        light, 4, 12
    )
    down, across = columns * angle.sin() + rows * angle.cos() + bend, columns * angle.cos() - rows * angle.sin()
    strands = sample_at(strands, down, across) * (uniform(light, 0.15, 0.6) * smooth_noise(light, 6, 30)).exp()
    ground = photos.mean((2, 3), keepdim=True).lerp(blur(photos, log_uniform(light, 1, 8)), uniform(light, 0.1, 1))
    return (ground * (log_uniform(light, 0.04, 0.3) * strands).exp()).clamp(0, 1)


def add_texture(photos: Tensor) -> Tensor:
    """Cover each photo, mostly in part only, with grit, skin or fibres."""
    kinds, covered = torch.randint(3, (len(photos),)), torch.empty_like(photos)
    for number, kind in enumerate((grit, skin, fibres)):
        if len(rows := (kinds == number).nonzero()[:, 0].to(photos.device)):
            covered[rows] = kind(photos[rows])
    # A texture that is everywhere can hardly be told from grain.
    part = ((smooth_field(photos, 4) + uniform(photos, -0.3, 1)) * log_uniform(photos, 5, 100)).sigmoid()
    return photos.lerp(covered, either(0.65, part, 1))


def add_sand(photos: Tensor) -> Tensor:
    """Cover most of each photo with sand, lawn or granite that is so far off that its grains are a pixel or two wide.

    It is nearly as white and even as noise. What sets it apart is its contrast, its one colour, and what lies on it.
    """
    x, channels = to_grey(photos), photos[..., :1, :1]
    grains = torch.randn_like(x) * (uniform(x, 0, 0.4) * torch.randn_like(x)).exp()
    size = uniform(x, 0.25, 0.8)
    response = gaussian_response(x, size, size * log_uniform(x, 0.8, 1.8))
    response = response * (1 - either(0.6, uniform(x, 0.2, 0.9), 0) * gaussian_response(x, uniform(x, 0.8, 2)))
    grains = unit_power(fourier_filter(grains, response)) + uniform(x, 0.05, 0.5) * smooth_noise(x, 1, 5)
    grains = grains * (uniform(x, 0.03, 0.3) * smooth_noise(x, 4, 30)).exp()
    hues = smooth_noise(photos, 0.8, 4) * log_uniform(x, 0.02, 0.13)
    ground = uniform(x, 0.3, 0.7) * (0.2 * torch.randn_like(channels)).exp()
    ground = ground.lerp(blur(photos, log_uniform(x, 3, 8)), uniform(x, 0.05, 0.5))
    sand = (ground * (log_uniform(x, 0.06, 0.25) * (grains + hues)).exp()).clamp(0, 1)
    return photos.lerp(sand, ((smooth_field(x, 5) + uniform(x, 0, 2)) * log_uniform(x, 20, 200)).sigmoid())


def flat_art(photos: Tensor) -> Tensor:
    """Draw cartoons and diagrams of the photos' size: shapes of one colour each, most with an outline."""
    light = to_grey(photos)
    picture, pen = torch.rand_like(photos[..., :1, :1]) ** 0.3, torch.rand_like(photos[..., :1, :1]) ** 2 / 3
    width, softness = either(0.75, log_uniform(light, 0.4, 2.5), -9), uniform(light, 1, 1.8)
    for knots in (3, 4, 4, 5, 6, 8):
        field = smooth_field(light, knots) - uniform(light, 0, 1.2)
        distance = field / torch.hypot(*torch.gradient(field, dim=(2, 3))).clamp(min=1e-4)  # in pixels
        distance = distance.where(sometimes(light, 0.8), -99)
        picture = picture.lerp(torch.rand_like(pen) ** 0.6, (distance / softness + 0.5).clamp(0, 1))
        picture = picture.lerp(pen, ((width - distance.abs()) / softness + 0.5).clamp(0, 1))
    return picture
