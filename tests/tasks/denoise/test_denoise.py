"""The built-in denoiser on the kinds of image that people bring."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageDraw, ImageFont
from samples import noisy, photo, psnr
from scipy import ndimage

import ttc_tools
from ttc_tools import TtcError

CAT = photo("chelsea")[40:232, 100:356]
GREY = photo("camera")[60:188, 180:340].astype(np.float32)
VERSION1 = Path(__file__).parents[2] / "bundles/version1/denoise.safetensors"


def nuclei(seed=0, shape=(160, 192)):
    bumps = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 6)
    return ndimage.gaussian_filter((bumps > 0.04) * (0.6 + 4 * bumps), 1.3)


def white(shape, sigma, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, shape).astype(np.float32)


def best_blur(pixels, truth):
    return max(psnr(ndimage.gaussian_filter(pixels.astype(float), size), truth) for size in (0.7, 1, 1.5, 2, 3))


def test_photons_on_black_and_noise_along_lines_beat_any_blur(denoiser):
    truth = 100 * nuclei()
    lines = ndimage.uniform_filter1d(white(truth.shape, 30), 5, axis=1)
    for given in (np.random.default_rng(0).poisson(truth / 10) * 10.0, truth + lines):
        assert psnr(denoiser.apply(given), truth) > best_blur(given, truth) + 1


@pytest.mark.parametrize("level", [0, 255])
def test_bars_and_blown_areas_do_not_switch_it_off(level, denoiser):
    given = np.pad(noisy(CAT, 20), [(150, 40), (0, 0), (0, 0)], constant_values=level)
    assert psnr(denoiser.apply(given)[150:-40], CAT) > psnr(denoiser.apply(noisy(CAT, 20)), CAT) - 0.5


def clean_pictures():
    page = Image.new("RGB", (320, 200), "white")
    for top in range(0, 200, 15):
        ImageDraw.Draw(page).text(
            (2, top), "Pack my box with five dozen jugs, 0123456789. " * 2, "navy", ImageFont.load_default(12)
        )
    code = np.random.default_rng(0).integers(0, 2, (40, 40), np.uint8) * 255
    on_page = page.copy()
    on_page.paste(Image.fromarray(code.repeat(3, 0).repeat(3, 1)), (100, 40))
    return {
        "text": np.asarray(page),
        "code": code.repeat(2, 0).repeat(2, 1),
        "code on a page": np.asarray(on_page),
        "fur": CAT,
    }


@pytest.mark.parametrize("name", ["text", "code", "code on a page", "fur"])
def test_a_clean_picture_is_untouched_and_said_to_be(name, ttc):
    Image.fromarray(clean_pictures()[name]).save("a.png")
    assert "no noise found" in ttc("denoise", "a.png").err
    assert Path("a_denoised.png").read_bytes() == Path("a.png").read_bytes()


@pytest.mark.parametrize("gains", [(1, 1, 1), (1, 5, 30), (1, 1, 0), (0, 1, 0)])
def test_dyes_stored_as_colours_lose_little_at_any_gains(gains, denoiser):
    truth = np.dstack([400 * nuclei(seed) for seed in (1, 2, 3)])
    given, truth = (each * gains + 100 for each in (truth + white(truth.shape, 30), truth))
    as_colour, declared = denoiser.apply(given), denoiser.apply(given, axes="YXC")
    for channel, gain in enumerate(gains):
        ours, best = (psnr(result[..., channel], truth[..., channel]) for result in (as_colour, declared))
        assert ours > best - 4 if gain else (as_colour[..., channel] == 100).all()


@pytest.mark.parametrize("options", [{}, {"sigma": 20}, {"chroma": 3}, {"luma": 0.5}])
def test_a_constant_channel_stays_constant(options, denoiser):
    given = noisy(CAT[:96, :96], 20) / 1.0
    given[..., 2] = 7
    result = denoiser.apply(given, **options)
    assert (result[..., 2] == 7).all()
    assert psnr(result[..., 1], CAT[:96, :96, 1]) > psnr(given[..., 1], CAT[:96, :96, 1]) + 2


def test_the_map_follows_the_noise_in_the_images_units(denoiser):
    sigma = np.linspace(500, 3000, GREY.shape[1])
    found = denoiser.noise_map(np.rint(20000 + 100 * GREY + sigma * white(GREY.shape, 1)).astype(np.uint16))
    assert (found.shape, found.dtype) == (GREY.shape, np.float32)
    np.testing.assert_allclose(np.median(found, 0)[16:-16], sigma[16:-16], rtol=0.25)
    assert np.median(denoiser.noise_map(noisy(CAT, 20))) == pytest.approx(20, rel=0.1)


def test_the_command_shows_the_estimate(ttc):
    tifffile.imwrite("a.tif", np.stack([GREY + white(GREY.shape, 10), GREY + white(GREY.shape, 30)]), imagej=True)
    run = ttc("denoise", "a.tif", "--noise-map", "map.tif")
    low, high = map(float, run.err.partition("noise σ ")[2].split()[0:3:2])
    assert (run.out, low, high) == ("a_denoised.tif\n", pytest.approx(10, rel=0.1), pytest.approx(30, rel=0.1))
    np.testing.assert_allclose(np.median(tifffile.imread("map.tif"), (1, 2)), [10, 30], rtol=0.1)


def test_a_large_image_scores_as_its_parts_do(denoiser):
    truths = [photo(name)[:288, :432] for name in ("chelsea", "coffee", "rocket", "astronaut")]
    parts = [noisy(truth, 20, seed) for seed, truth in enumerate(truths)]
    whole = np.split(denoiser.apply(np.hstack(parts)), 4, axis=1)
    gaps = [psnr(a, truth) - psnr(denoiser.apply(b), truth) for a, b, truth in zip(whole, parts, truths, strict=True)]
    assert np.mean(gaps) > -0.1


def test_brightness_and_colour_have_their_own_strengths(denoiser):
    given, luma = noisy(CAT[:96, :96]) / 255, np.array([0.299, 0.587, 0.114])
    whole, colour_only, light_only = (denoiser.apply(given, **o) for o in ({}, {"luma": 0}, {"chroma": 0}))
    np.testing.assert_allclose(colour_only @ luma, given @ luma, atol=1e-5)
    np.testing.assert_allclose(colour_only + light_only - given, whole, atol=1e-5)
    harder = denoiser.apply(given, chroma=2)
    np.testing.assert_allclose(harder @ luma, whole @ luma, atol=1e-5)
    assert np.diff(harder[..., 0] - harder[..., 2]).std() < np.diff(whole[..., 0] - whole[..., 2]).std()


@pytest.mark.parametrize("bundle", ["denoise", VERSION1])
def test_sigma_is_in_the_images_own_units(bundle):
    model, given = ttc_tools.load(bundle, "cpu"), noisy(CAT[:64, :64])
    expected = model.apply(given.astype(np.float32), sigma=25)
    np.testing.assert_allclose(model.apply(given * np.uint16(200), sigma=5000) / 200, expected.clip(0), atol=0.02)
    np.testing.assert_allclose(model.apply(given / 255, sigma=25 / 255) * 255, expected, atol=0.02)


def series(speed, count=7):
    truth = np.stack([ndimage.shift(GREY, (0, speed * t), mode="reflect") for t in range(count)])
    return truth, truth + white(truth.shape, 20)


def gains(denoiser, truth, given, **options):
    together, alone = denoiser.apply(given, axes="TYX", **options), denoiser.apply(given, axes="TYX", neighbours=0)
    np.testing.assert_allclose(together.sum((1, 2)), given.sum((1, 2)), rtol=2e-4)
    return np.array([psnr(a, t) - psnr(b, t) for a, b, t in zip(together, alone, truth, strict=True)])


@pytest.mark.parametrize(("speed", "least"), [(0, 3.5), (0.5, 2.2), (3, 1.8), (40, -0.02)])
def test_neighbours_help_as_much_as_the_motion_allows(speed, least, denoiser):
    assert gains(denoiser, *series(speed)).min() > least


def test_neighbours_do_no_harm_across_a_cut_or_as_copies(denoiser):
    truth = np.stack([GREY, GREY[::-1], GREY[:, ::-1], 255 - GREY])
    assert gains(denoiser, truth, truth + white(truth.shape, 20)).min() > -0.02
    assert gains(denoiser, *(np.repeat(each[:1], 4, 0) for each in series(0))).min() > -0.02


def test_a_spot_in_one_frame_stays_in_that_frame(denoiser):
    truth, given = series(0)
    rows, columns = np.mgrid[:128, :160]
    given[3] += 120 * np.exp(-((rows - 20) ** 2 + (columns - 140) ** 2) / 4.5)
    heights = (denoiser.apply(given, axes="TYX") - truth)[:, 20, 140] / 120
    assert heights[3] > 0.8
    assert np.abs(np.delete(heights, 3)).max() < 0.06


@pytest.mark.parametrize(("width", "height"), [(1.2, 5), (1.2, 40), (2, 15), (4, 5)])
def test_an_event_keeps_nearly_what_it_would_alone_and_shows_in_no_other_frame(width, height, denoiser):
    spots = height * np.exp(-np.square(np.indices((128, 128)) % 32 - 16).sum(0) / (2 * width**2))
    ground = ndimage.gaussian_filter(photo("camera")[100:228, 200:328].astype(float), 4)
    given = ground + np.random.default_rng(0).normal(0, 10, (9, 128, 128))
    lit = given + spots * (np.arange(9) == 4)[:, None, None]
    alone = (denoiser.apply(lit[4]) - denoiser.apply(given[4]))[16::32, 16::32].mean()
    kept = (denoiser.apply(lit, axes="TYX") - denoiser.apply(given, axes="TYX"))[:, 16::32, 16::32].mean((1, 2))
    assert kept[4] > 0.85 * alone
    assert np.delete(kept, 4).max() < 0.05 * height


def test_a_series_is_the_same_in_batches_of_any_size(denoiser):
    given = series(0.7)[1][:, :64, :96]
    np.testing.assert_allclose(denoiser.apply(given, axes="TYX", tile=64), denoiser.apply(given, axes="TYX"), atol=0.05)


def test_an_edge_beyond_all_reason_says_no_more_to_the_estimator_than_a_strong_one(denoiser):
    edge, bank = (torch.arange(32) > 15).float().expand(1, 3, 32, 32), denoiser.stack.estimator.banks[0]
    assert bank(1e4 * edge).max() == bank(1e6 * edge).max() > bank(10 * edge).max()


def test_only_named_axes_have_neighbours_unless_asked(denoiser):
    given = series(0, 3)[1]
    alone, together = np.stack([denoiser.apply(plane) for plane in given]), denoiser.apply(given, axes="ZYX")

    def through(axes, **options):
        tifffile.imwrite("a.tif", given, photometric="minisblack", metadata=axes and {"axes": axes}, ome=bool(axes))
        return tifffile.imread(ttc_tools.process(denoiser, "a.tif", overwrite=True, **options)[0].output)

    assert not np.allclose(alone, together, atol=1)
    for result, expected in (
        (through("TYX"), together),
        (through("TYX", neighbours=0), alone),
        (through("CYX"), alone),
        (through(None), alone),
        (through(None, neighbours=1), together),
    ):
        np.testing.assert_allclose(result, expected, atol=1e-3)


def test_axes_may_come_in_any_order(denoiser):
    given = np.stack([series(0, 2)[1], white((2, 128, 160), 900) + 4000], 1)[..., :48, :64]
    expected = denoiser.apply(given, axes="TCYX")
    assert (expected[:, 1].std() < 200, denoiser.noise_map(given, axes="TCYX").shape) == (True, given.shape)
    np.testing.assert_array_equal(
        denoiser.apply(given.transpose(3, 1, 2, 0), axes="XCYT"), expected.transpose(3, 1, 2, 0)
    )
    pair = np.moveaxis(given[0], 0, -1)
    assert np.array_equal(denoiser.apply(pair)[..., 1], pair[..., 1])
    assert denoiser.apply(pair, axes="YXC")[..., 1].std() < 200
    for axes in ("TYX", "TTYX", "TCYQ", "TCZX"):
        with pytest.raises(TtcError, match="axes must"):
            denoiser.apply(given, axes=axes)


@pytest.mark.parametrize("height", [3000, 60000])
def test_a_very_bright_part_does_not_hide_faint_noise(height, denoiser):
    truth = GREY + height * (np.arange(GREY.shape[1]) > 80)
    given = truth + white(truth.shape, 12)
    assert psnr(denoiser.apply(given), truth) > psnr(given, truth) + 4


def test_grain_that_was_enlarged_is_still_found(denoiser):
    clean = photo("chelsea")[60:156, 140:236]
    given, truth = (
        np.asarray(Image.fromarray(each).resize((240, 240), Image.Resampling.BICUBIC))
        for each in (noisy(clean, 6), clean)
    )
    assert psnr(denoiser.apply(given), truth) > psnr(given, truth) + 1.5
