"""A signal far below the noise comes out soft, and whatever the data do support stays sharp."""

import numpy as np
import pytest
import tifffile
import torch
from samples import noisy, photo
from scipy import ndimage

from ttc_tools.tasks.denoise.inference.softening import measure_softness

NOISE = np.random.default_rng(0).standard_normal((192, 192), np.float32)
DOWN, ACROSS = np.indices(NOISE.shape) % 64 - 32
PARTICLES = ndimage.gaussian_filter(np.float32(0.5) * (np.hypot(DOWN, ACROSS) < 17), 1)


def fine_detail(image):
    return np.std(image - ndimage.gaussian_filter(image, 1.5))


@pytest.mark.parametrize("side", [64, 192])
def test_particles_come_out_soft_and_still_stand_out(denoiser, side):
    truth, image = PARTICLES[:side, :side], (PARTICLES + NOISE)[:side, :side]
    soft, sharp = denoiser.apply(image), denoiser.apply(image, strength=1.001)
    assert fine_detail(soft) < 0.6 * fine_detail(sharp)
    assert np.corrcoef(soft.ravel(), truth.ravel())[0, 1] > 0.8
    assert soft.mean() == pytest.approx(image.mean(), abs=0.002)


def test_the_softening_is_said_aloud_and_gives_way_to_a_sigma(ttc):
    tifffile.imwrite("particles.tif", PARTICLES + NOISE)
    assert "kept soft" in ttc("denoise", "particles.tif").err
    assert "kept soft" not in ttc("denoise", "particles.tif", "-o", "told.tif", "--sigma", "1").err


def test_stars_in_an_empty_field_keep_their_height(denoiser):
    image = NOISE.copy()
    image[:64] += 5 * np.exp(-(DOWN**2 + ACROSS**2) / 4.5)[:64]
    assert measure_softness(torch.from_numpy(image[..., None])) == 1
    soft, sharp = (denoiser.apply(image, strength=each)[32, 32::64] for each in (1, 1.001))
    np.testing.assert_allclose(soft, sharp, rtol=0.02)


def test_the_tile_does_not_change_a_soft_result(denoiser):
    image = np.tile(PARTICLES + NOISE, (1, 4))[:128]
    np.testing.assert_allclose(denoiser.apply(image, tile=64), denoiser.apply(image), atol=1e-3)


@pytest.mark.parametrize(
    "image",
    [NOISE + 0.3 * np.sin(ACROSS * np.pi / 4), noisy(photo()[..., 1], 50), 0 * NOISE],
    ids=["faint lattice", "photo", "constant"],
)
def test_other_pictures_are_not_softened(image):
    assert measure_softness(torch.from_numpy(image[..., None].astype(np.float32))) == 0
