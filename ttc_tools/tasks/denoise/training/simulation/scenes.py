"""Clean pictures of kinds that a folder of photographs lacks."""

import functools
import random
import string

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ttc_tools.ops.filters import pad_reflect, resize
from ttc_tools.tasks.denoise.training.simulation.draws import (
    blur,
    either,
    log_uniform,
    smooth_field,
    smooth_noise,
    sometimes,
    sparse_points,
    to_grey,
    uniform,
    uniform_scalar,
)

_PAGE_SIDE, _PAGES = 256, 600

Span = tuple[float, float]  # A value is drawn from between these for each image.


def _peak_at_one(x: Tensor) -> Tensor:
    return x / x.amax((1, 2, 3), keepdim=True).clamp(min=1e-3)


def bodies(like: Tensor, sizes: Span, thresholds: Span, sharpness: Span) -> Tensor:
    """Draw rounded shapes, 1 inside and 0 outside, where smooth noise passes a threshold. A higher one gives fewer."""
    return ((smooth_noise(like, *sizes) - uniform(like, *thresholds)) * log_uniform(like, *sharpness)).sigmoid()


def fluorescence(photos: Tensor) -> Tensor:
    """Draw grey scenes like those of a fluorescence microscope: a photo's detail, filaments, bodies and spots."""
    x = to_grey(photos)
    body = bodies(x, sizes=(5, 28), thresholds=(-0.6, 1.3), sharpness=(3, 30))
    strands = (-(smooth_noise(x, 3, 16) / log_uniform(x, 0.03, 0.2)).square()).exp()
    points = sparse_points(x, log_uniform(x, 2e-4, 2e-2), 0.7)
    parts = {  # with the share of scenes that has each
        _peak_at_one(either(0.5, x, 1 - x).clamp(min=0) ** uniform(x, 1, 5)): 0.6,
        _peak_at_one((x - blur(x, uniform(x, 2, 8))).clamp(min=0)): 0.4,
        strands * (0.8 * smooth_noise(x, 3, 20)).sigmoid(): 0.35,
        _peak_at_one(blur(points, log_uniform(x, 0.5, 2.5)).clamp(min=0)): 0.4,
    }
    detail = log_uniform(x, 0.01, 0.2) + sum(
        part * either(share, log_uniform(x, 0.15, 1), 0) for part, share in parts.items()
    )
    stain = either(0.3, log_uniform(x, 0.15, 1), 0) * body * (1 + 0.2 * smooth_noise(x, 1, 4)).clamp(min=0)
    scene = blur(detail * either(0.55, body, 1) + stain, log_uniform(x, 0.6, 3.2)).clamp(min=0)
    return _peak_at_one(scene + either(0.5, uniform(x, 0, 0.6), 0) * blur(scene, uniform(x, 3, 8)).clamp(min=0))


def line_art(photos: Tensor) -> Tensor:
    """Draw each photo's edges in ink, on paper or on flat colours."""
    x = to_grey(photos)
    ink = ((x - blur(x, uniform(x, 1, 4))) / log_uniform(x, 0.002, 0.02) - uniform(x, 3, 15)).sigmoid()
    paper, pen = (
        either(0.6, uniform(x, *span).clamp(0, 1), torch.rand_like(photos[..., :1, :1]))
        for span in ((0.8, 1.3), (-0.2, 0.3))
    )
    ground = either(0.5, paper, (blur(photos, 5) * 3).round().clamp(0, 3) / 3)
    return ground.lerp(pen.expand_as(photos), ink)


def _tone(chance: random.Random, light: bool) -> tuple[int, ...]:
    low, high = (200, 255) if light else (0, 90)
    return tuple(chance.randint(low, high) for _ in range(3)) if chance.random() < 0.5 else (255 * light,) * 3


def _add_patterns(page: Image.Image, chance: random.Random, light: bool) -> None:
    """Draw codes, icons and dithers on a page: small random pictures in a few colours."""
    numbers = np.random.default_rng(chance.getrandbits(32))
    for _ in range(chance.choice((1, 1, 3, 12))):
        cell, colours = chance.choice((1, 2, 3, 4, 6, 8, chance.uniform(1.5, 8))), chance.choice((2, 2, 2, 4, 9))
        side = int(chance.uniform(24, 400) / cell)
        palette = np.array(
            [_tone(chance, light), _tone(chance, not light), *numbers.integers(0, 256, (7, 3))], np.uint8
        )
        indices = numbers.integers(colours, size=(side, side))
        if colours > 2:  # drawn things come in runs
            indices = np.maximum(indices, np.roll(indices, 1, chance.randrange(2))) * (numbers.random((side, 1)) < 0.8)
        smoothing = chance.choice(
            [Image.Resampling.NEAREST] * 2 + [Image.Resampling.BOX, Image.Resampling.BICUBIC] * (cell > 2)
        )
        patch = Image.fromarray(palette[indices]).resize((round(side * cell),) * 2, smoothing)
        left, top = (chance.randint(0, _PAGE_SIDE) - patch.width // 2 for _ in "xy")
        page.paste(patch, (left, top))


@functools.cache
def _page(seed: int) -> np.ndarray:
    """Draw one RGB page of text, shapes and codes, which the seed decides."""
    chance = random.Random(seed)
    light = chance.random() < 0.7
    page = Image.new("RGB", (_PAGE_SIDE, _PAGE_SIDE), _tone(chance, light))
    draw = ImageDraw.Draw(page)
    draw.fontmode = "L" if chance.random() < 0.85 else "1"
    for _ in range(chance.choice((0, 0, 2, 8, 30))):
        (left, right), (top, bottom) = (sorted(chance.sample(range(-30, _PAGE_SIDE + 30), 2)) for _ in "xy")
        box, shape, stroke = (left, top, right, bottom), chance.randrange(3), _tone(chance, not light)
        if shape == 0:
            draw.rectangle(box, _tone(chance, light), stroke)
        elif shape == 1:
            draw.ellipse(box, None, stroke)
        else:
            draw.line(box, stroke, chance.randint(1, 3))
    size, ink = int(7 * 5 ** chance.random()), _tone(chance, not light)
    font, letters = ImageFont.load_default(size), string.ascii_lowercase * 3 + " " * 14 + string.digits + ".,ABCTW"
    for top in range(-4, chance.choice((0, 120, _PAGE_SIDE, _PAGE_SIDE)), int(size * chance.uniform(1.05, 1.9))):
        text = "".join(chance.choices(letters, k=chance.choice((600 // size, chance.randint(3, 30)))))
        draw.text((chance.randint(-9, 9), top), text, ink, font)
    if chance.random() < 0.4:
        _add_patterns(page, chance, light)
    return np.asarray(page)


def pages(photos: Tensor, share: float) -> Tensor:
    """Replace that share of the photos by text, rules, boxes and codes, as in screenshots and scans."""
    rows, result = (torch.rand(len(photos)) < share).nonzero()[:, 0], photos.clone()
    if len(rows):
        drawn = np.stack([_page(seed) for seed in torch.randint(_PAGES, (len(rows),)).tolist()])
        x = torch.from_numpy(drawn).to(photos.device).movedim(-1, 1) / 255
        x = either(0.3, x.transpose(2, 3), x).roll(torch.randint(_PAGE_SIDE, (2,)).tolist(), (2, 3))
        height, width = photos.shape[2:]
        x = pad_reflect(x, 0, max(height - _PAGE_SIDE, 0), 0, max(width - _PAGE_SIDE, 0))
        result[rows] = x[..., :height, :width]
    return result


def defocus(photos: Tensor) -> Tensor:
    """Blur and flatten some or all of each photo. At full size, much of a real photo is wall, sky or out of focus."""
    soft = blur(photos, log_uniform(photos, 1.5, 8))
    soft = soft.lerp(soft.mean((2, 3), keepdim=True), either(0.6, uniform(photos, 0.3, 1), 0))
    edge = (smooth_field(photos, 3) + uniform(photos, -0.5, 2)) * log_uniform(photos, 3, 100)
    return photos.lerp(soft, edge.sigmoid() * either(0.4, uniform(photos, 0.7, 1), 1)).clamp(0, 1)


def add_walls(photos: Tensor) -> Tensor:
    """Cover part of each photo with a bright, plain wall or sky. It shows far less noise than the rest will have."""
    shade = uniform(photos, 0.65, 0.97) + uniform(photos, 0, 0.06) * smooth_field(photos, 2)
    wall = shade + 0.02 * torch.randn_like(photos[..., :1, :1])
    edge = (smooth_field(photos, 2) + uniform(photos, -0.4, 0.6)) * log_uniform(photos, 30, 200)
    return photos.lerp(wall, edge.sigmoid()).clamp(0, 1)


def colour_cast(photos: Tensor) -> Tensor:
    """Light the photos as a sunset or a street lamp does, so that one channel may be blown and another nearly black."""
    gains = (uniform(photos, 0.2, 0.8) * torch.randn_like(photos[..., :1, :1])).exp()
    return (photos.lerp(to_grey(photos), either(0.6, uniform(photos, 0.4, 1), 0)) * gains).clamp(0, 1)


def recede(photos: Tensor) -> Tensor:
    """Fill the frame with fine detail, as grass, rock and water do when they are seen from far off or from low down."""
    height, width = photos.shape[2:]
    distance = uniform_scalar(1, 2.5)
    small = resize(photos, round(height / distance / uniform_scalar(1, 2.5)), round(width / distance))
    x = pad_reflect(small, 0, height - small.shape[2], 0, width - small.shape[3])
    sharpening = either(0.6, uniform(x, 0.2, 1.5), 0) * (x - blur(x, uniform(x, 0.6, 1.5)))
    return (x + sharpening).clamp(0, 1)


def overexpose(photos: Tensor, share: float) -> Tensor:
    """Brighten that share of the photos until their highlights are blown."""
    lowered = sometimes(photos, 0.4) * uniform(photos, 0, 0.4)
    return either(share, (photos * uniform(photos, 1.2, 2.5) - lowered).clamp(0, 1), photos)
