"""The built-in denoiser on noise that is not white, and on pictures that are easily taken for noise."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from samples import noisy, photo, psnr
from scipy import ndimage
from skimage import data, transform

CAT = photo("chelsea")[40:232, 100:356]
GREY = photo("camera")[60:252, 140:396].astype(float)


def white(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def gain(denoiser, given, truth):
    return psnr(denoiser.apply(given), truth) - psnr(given, truth)


def lead_over_blur(denoiser, given, truth):
    blurs = (ndimage.gaussian_filter(given.astype(float), width) for width in (0.5, 0.7, 1, 1.5, 2, 3, 4))
    return psnr(denoiser.apply(given), truth) - max(psnr(blur, truth) for blur in blurs)


@pytest.mark.parametrize(("degrees", "order"), [(1, 1), (7, 1), (4, 3)])
def test_a_frame_that_was_registered_loses_its_noise(degrees, order, denoiser):
    cell = 3.0 * photo("cell")[250:506, 250:506]
    given, truth = (
        ndimage.rotate(each, degrees, reshape=False, order=order)[24:-24, 24:-24]
        for each in (np.random.default_rng(0).poisson(cell) * 1.0, cell)
    )
    assert gain(denoiser, given, truth) > 7


def test_a_sharpened_photo_loses_its_noise(denoiser):
    given, truth = (2 * each - ndimage.gaussian_filter(each, (1, 1, 0)) for each in (noisy(CAT, 8) / 1, CAT / 1))
    assert gain(denoiser, given, truth) > 3


def test_a_reconstructed_slice_loses_its_grain_beside_bone_air_and_a_fill(denoiser):
    body = ndimage.gaussian_filter(transform.resize(data.shepp_logan_phantom(), (256, 256)), 0.8)
    angles = np.arange(0, 180, 0.5)
    grain = transform.iradon(white((256, len(angles))), angles, filter_name="hann")
    truth = np.interp(body, [0, 0.02, 0.2, 0.4, 1], [-1000, 0, 30, 60, 1200])
    given = np.where(grain == 0, -2000, np.rint(truth + 5 * grain / grain.std()))
    tissue = ndimage.binary_erosion(abs(truth - 30) < 31, iterations=4)
    assert (denoiser.apply(given) - truth)[tissue].std() < 0.6 * (given - truth)[tissue].std()


@pytest.mark.parametrize("shape", [(1, 256), (192, 1)], ids=["columns", "rows"])
def test_stripes_are_removed(shape, denoiser):
    assert gain(denoiser, noisy(GREY + 7 * white(shape, 1), 5), GREY) > 3.5


@pytest.mark.parametrize("trail", [np.eye(9), np.eye(13)[::-1]])
def test_streaks_among_stars_are_removed_better_than_by_any_blur(trail, denoiser):
    points = 150 * (white((192, 192), 1) > 3)
    truth, streaks = 50 + ndimage.gaussian_filter(points * 1.0, 1.4), ndimage.convolve(white(points.shape, 2), trail)
    assert lead_over_blur(denoiser, truth + streaks / streaks.std() + 0.5 * white(truth.shape), truth) > 1


def test_speckle_is_removed_better_than_by_any_blur(denoiser):
    waves = ndimage.gaussian_filter(white((4, *GREY.shape)), (0, 0.6, 0.6))
    grains = np.square(waves).mean(0) ** 0.25
    assert lead_over_blur(denoiser, (GREY + 30) * grains / grains.mean(), GREY + 30) > 0.5


@pytest.mark.parametrize("slope", [(0, 30), (-12, 8)])
def test_a_steep_slope_does_not_hide_the_noise(slope, denoiser):
    truth = GREY + np.tensordot(slope, np.indices(GREY.shape), 1)
    assert gain(denoiser, truth + 10 * white(truth.shape), truth) > 3


@pytest.mark.parametrize(("period", "turns"), [(5.3, (0.3, 1.87)), (8, (0, 1.05, 2.1)), (4, (0.9,))])
def test_a_lattice_is_picture(period, turns, denoiser):
    rows, columns = np.indices((192, 192)) * 2 * np.pi / period
    truth = 128 + 22 * sum(np.cos(rows * np.sin(turn) + columns * np.cos(turn)) for turn in turns)
    assert gain(denoiser, noisy(truth, 7), truth) > 0


def test_flat_artwork_loses_its_ringing(denoiser):
    page, chance = Image.new("RGB", (768, 768), "ivory"), np.random.default_rng(0)
    for left, top, side in chance.uniform([-50, -50, 80], [650, 650, 320], (16, 3)):
        colour = tuple(chance.integers(70, 255, 3).tolist())
        ImageDraw.Draw(page).rounded_rectangle((left, top, left + side, top + side), side / 3, colour, "black", 5)
    (truth := page.reduce(3)).save(file := io.BytesIO(), "JPEG", quality=40)
    assert gain(denoiser, np.asarray(Image.open(file)), np.asarray(truth)) > 0.5


@pytest.mark.parametrize("name", ["astronaut", "gravel", "grass", "brick"])
def test_a_clean_portrait_and_clean_textures_stay(name, denoiser):
    given = photo(name)[20:276, 100:356]
    assert psnr(denoiser.apply(given), given) > 42


def test_clean_sand_that_fills_the_picture_stays(denoiser):
    grains = np.asarray(Image.fromarray(photo("gravel")).reduce(3)) / 255
    light = np.linspace(0.8, 1.1, len(grains))[:, None, None]
    given = np.rint((0.5 + grains[..., None] * 0.7) * light * [200, 170, 125]).clip(0, 255).astype(np.uint8)
    assert psnr(denoiser.apply(given), given) > 38


@pytest.mark.parametrize("peak", [0.1, 0.2, 0.4])
def test_sparse_counts_show_where_the_light_was(peak, denoiser):
    truth = peak * ((ndimage.gaussian_filter(white((160, 160), 3), 5) > 0.02) + 0.05)
    result = denoiser.apply(np.random.default_rng(0).poisson(truth).astype(np.float32))
    assert np.corrcoef(result.ravel(), truth.ravel())[0, 1] > 0.6


def test_a_busy_texture_does_not_hide_the_noise_of_a_plain_part(denoiser):
    truth = np.hstack([photo("grass")[:256], photo("gravel")[:256], np.full((256, 256), 120)]).astype(float)
    given = noisy(truth, 4)
    assert (denoiser.apply(given) - truth)[:, -200:].std() < 0.5 * 4
