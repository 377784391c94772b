"""One estimate serves a whole picture, whatever its parts look like and however it is cut up."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image
from samples import noisy, photo, psnr
from scipy import ndimage

from ttc_tools.bundles.file import read_bundle
from ttc_tools.bundles.names import built_in
from ttc_tools.model import Model
from ttc_tools.tasks.denoise.profile import weigh_patches

CAT = photo("chelsea")[40:232, 100:356]


@pytest.fixture(scope="module", params=["built in", "format version 2"])
def model(request, denoiser):
    if request.param == "built in":
        return denoiser
    manifest, tensors = read_bundle(built_in()["denoise"])
    return Model(replace(manifest, architecture=replace(manifest.architecture, learned_pooling=False)), tensors, "cpu")


@pytest.fixture(scope="module")
def camera_photo():
    """Soft grain over four scenes and a blown sky. One wall has been smoothed, as cameras do."""
    scenes = [
        Image.fromarray(photo(name)).resize((704, 448), Image.BICUBIC) for name in ("chelsea", "coffee", "rocket")
    ]
    truth = np.vstack([np.hstack(scenes[:2]), np.hstack([scenes[2], np.full((448, 704, 3), 120)])]).astype(float)
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), (0.7, 0.7, 1))
    grain *= 6 / grain.std()
    truth[:90, 300:1100], grain[:90, 300:1100], grain[700:, 1100:] = 255, 0, 0
    return np.rint(truth + grain).clip(0, 255).astype(np.uint8), truth


def test_every_flat_part_of_an_uneven_picture_loses_its_noise(camera_photo, model):
    given, truth = camera_photo

    def blocks(x):
        return np.sqrt(np.square(x).reshape(14, 64, 22, 64, 3).mean((1, 3, 4)))

    before, after = blocks(given - truth), blocks(model.apply(given) - truth)
    flat = (blocks(truth - ndimage.gaussian_filter(truth, (2, 2, 0))) < 2) & (before > 5)
    assert flat.sum() > 60
    assert (after[flat] / before[flat]).max() < 0.6


def test_tiles_change_neither_the_result_nor_show_in_the_map(camera_photo, model):
    given = camera_photo[0][200:650, 400:1003] / 255
    np.testing.assert_allclose(model.apply(given, tile=200), model.apply(given, tile=2000), atol=2e-5)
    wall = model.noise_map(camera_photo[0])[470:680, 730:]
    assert np.abs(np.diff(np.log(wall.mean(0)))).max() < 0.03


def test_cropping_hardly_changes_what_is_done_to_the_rest(camera_photo, model):
    given, inner = camera_photo[0], np.s_[64:-64, 64:-64]
    whole, part = model.apply(given)[160:, 400:], model.apply(given[160:, 400:])
    assert psnr(part[inner], whole[inner].astype(float)) > psnr(given[160:, 400:], whole.astype(float)) + 15


@pytest.mark.parametrize("value", [-9999, 65535, -3.4e38])
@pytest.mark.parametrize("place", [np.s_[5, 5], np.s_[3::37, 9::41], np.s_[:40, :70]], ids=["one", "hot", "fill"])
def test_wild_values_stay_and_do_not_switch_it_off(value, place, denoiser):
    given, wild = np.random.default_rng(0).normal(0.5, 0.05, (160, 300)).astype(np.float32), np.zeros((160, 300), bool)
    given[place], wild[place] = value, True
    result = denoiser.apply(given)
    np.testing.assert_allclose(result[wild], value, rtol=1e-3)
    assert result[~ndimage.binary_dilation(wild, iterations=8)].std() < 0.3 * 0.05


def test_a_small_picture_on_a_large_blank_canvas_is_found(denoiser):
    given = np.pad(noisy(CAT), [(900, 300), (200, 1000), (0, 0)])
    assert psnr(denoiser.apply(given, 2)[900:-300, 200:-1000], CAT) > psnr(denoiser.apply(noisy(CAT), 2), CAT) - 0.7


def test_the_plain_part_of_a_small_picture_shows_that_its_sand_is_not_noise(model):
    given = np.array(photo("chelsea"))
    grains = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 280)), 0.5)
    given[:, :280] = np.rint(np.multiply.outer(1 + 0.08 * grains / grains.std(), (170, 150, 120)))
    assert psnr(model.apply(given), given) > 42


@pytest.mark.parametrize("sigma", [3, 6])
def test_a_half_that_shows_no_noise_does_not_outvote_the_grain_of_the_other(sigma, denoiser):
    truth = np.hstack([photo("chelsea")[:256, :256], photo("rocket")[:256, 256:512]]).astype(float)
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), (0.6, 0.6, 1))
    grain *= sigma / grain.std() * (np.arange(512) >= 256)[:, None]
    result = denoiser.apply(np.rint(truth + grain).clip(0, 255).astype(np.uint8))
    assert (result - truth)[:, -128:].std() < 0.5 * sigma


def test_bare_grain_has_most_say_and_a_patch_that_sees_no_noise_has_none():
    """Each pair is the noise that a patch sees, and its finest detail."""
    seen = torch.tensor([(4, 0.7), (2, 1), (2, 1), (0.9, 1), (2, 2), (1, 0.2), (0.1, 1), (2, 0)])
    maps = seen[:, 0].log()[:, None, None, None].expand(-1, 1, 16, 16)
    patches = torch.randn(len(seen), 3, 32, 32, generator=torch.Generator().manual_seed(0))
    bare, usual, _, fainter, busy, smoothed, blind, flat = weigh_patches(patches, maps, seen[None, :, 1])[0].tolist()
    assert bare > 20 * usual and usual > 4 * busy > 0
    assert 0.9 < fainter < 1.1 and smoothed < 3
    assert blind < 0.01 and flat == 0
