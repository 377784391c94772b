"""Hot and dead pixels go, and points of light that came through a lens stay."""

import numpy as np
import pytest
import torch
from samples import noisy, photo
from sensors import BAYER, X_TRANS

from ttc_tools.images.hot_pixels import find_hot_pixels

PATTERNS = pytest.mark.parametrize("pattern", [np.zeros((1, 1), int), BAYER, X_TRANS], ids=["none", "Bayer", "X-Trans"])


def under(pattern, light, response=(0.5, 1, 0.7)):
    rows, columns = np.indices(light.shape)
    return light * (np.array(response)[pattern[rows % len(pattern), columns % len(pattern)]] if pattern.size > 1 else 1)


@PATTERNS
def test_faulty_samples_are_found_anywhere_and_little_else_is(pattern):
    clean = under(pattern, np.linspace(300, 3000, 203) * np.ones((211, 1)))
    samples, wanted = np.random.default_rng(0).poisson(clean).astype(np.uint16), np.zeros(clean.shape, bool)
    wanted[::15, ::101] = wanted[96, 40] = wanted[97, 41] = True
    samples[wanted] = np.resize([9000, 0, 5000], wanted.sum())
    places, values = find_hot_pixels(samples, pattern)
    assert wanted[*places].sum() == wanted.sum() >= len(values) - 2
    np.testing.assert_allclose(values, clean[*places], rtol=0.2)


@PATTERNS
@pytest.mark.parametrize("response", [(0.5, 1, 0.7), (1, 0.25, 0.08)], ids=["white", "red"])
@pytest.mark.parametrize("width", [0.7, 1.2])
def test_stars_stay(width, response, pattern):
    chance, (rows, columns) = np.random.default_rng(0), np.indices((200, 200)) % 20 - 10
    down, across, height = (np.kron(each, np.ones((20, 20))) for each in chance.uniform(-0.5, 0.5, (3, 10, 10)))
    stars = 2000 * 100**height * np.exp(-((rows - down) ** 2 + (columns - across) ** 2) / (2 * width**2))
    places, _ = find_hot_pixels(chance.poisson(100 + under(pattern, stars, response)), pattern)
    # A faint red star leaves too little in the green sites beside it to be told from a hot pixel.
    assert (stars[*places] > (600 if response[0] == 1 else 0)).sum() <= 1


def test_single_counts_are_not_hot():
    counts = np.random.default_rng(0).poisson(0.02, (128, 128))
    assert not len(find_hot_pixels(counts, np.zeros((1, 1), int))[1])


@pytest.mark.parametrize("kind", [np.asarray, lambda x: x.astype(np.uint16), lambda x: torch.tensor(x / 1)])
def test_other_pictures_lose_them_only_when_asked(kind, denoiser):
    truth = photo("chelsea")[40:168, 100:228] * 0.4
    pixels, places = noisy(truth, 6), np.s_[5::17, 3::19, 1]
    pixels[places] = 255
    for asked, least, most in ((True, -4, 4), (None, 100, 255)):
        result = np.asarray(denoiser.apply(kind(pixels), axes="YXS", hot_pixels=asked))
        assert least < (result - truth)[places].mean() < most


def test_what_is_masked_is_not_repaired_and_a_clean_picture_is(denoiser):
    pixels = np.ma.masked_array(np.linspace(0.2, 0.4, 64, dtype=np.float32) * np.ones((64, 1), np.float32), False)
    pixels.data[9, 9], pixels.mask[9, 9], pixels[30, 30] = -9999, True, 1
    result = denoiser.apply(pixels, hot_pixels=True)
    assert (result.data[9, 9], result[30, 30]) == pytest.approx((-9999, pixels[29, 30]), abs=0.01)
    assert pixels[30, 30] == 1
