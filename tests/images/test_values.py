"""Values that are not an ordinary picture."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import TRANSLATOR, noisy, photo, psnr, random_model
from scipy import ndimage

import ttc_tools
from ttc_tools.ops.pixels import as_tensor
from ttc_tools.planes.guesses import is_flat_regions, is_mosaic

CAT = photo("chelsea")[40:168, 120:280]
GREY = CAT[..., 1]
ROWS, COLUMNS = np.mgrid[:128, :160]
DISC = np.hypot(ROWS - 64, COLUMNS - 80) < 50
CHANCE = np.random.default_rng(0)
MASKS = {"disc": ~DISC, "slant": ROWS > COLUMNS, "specks": CHANCE.random(GREY.shape) < 0.05}
SPOTS = ndimage.gaussian_filter(CHANCE.random(GREY.shape), 4) > 0.51


def through_tiff(through, pixels, **options):
    tifffile.imwrite("a.tif", pixels, **options)
    return tifffile.imread(through("a.tif"))


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("dtype", "fills"), [("f4", (-9999, -3.402823e38, np.nan)), ("i2", (-32768, 32767))])
def test_no_data_stays_and_influences_nothing(dtype, fills, mask, through):
    hidden, results = MASKS[mask], []
    for fill in fills:
        pixels = np.where(hidden, fill, noisy(GREY, 15).astype(float)).astype(dtype)
        result = through_tiff(through, pixels, extratags=[(42113, "s", 0, str(fill), True)])
        assert np.array_equal(result[hidden], pixels[hidden], equal_nan=True)
        results.append(result[~hidden])
    assert all(np.array_equal(result, results[0]) for result in results)
    assert psnr(results[0], GREY[~hidden]) > 29


def test_no_measurement_becomes_no_data(through):
    pixels = noisy(np.full((64, 64), 100.0), 15)
    result = through_tiff(through, pixels, extratags=[(42113, "s", 0, "100", True)])
    assert np.array_equal(result == 100, pixels == 100)
    assert result.std() < 4


@pytest.mark.parametrize("task", ["denoise", "translate"])
def test_colour_under_zero_alpha_stays_and_influences_nothing(task, denoiser):
    model, results = denoiser if task == "denoise" else random_model(TRANSLATOR, task), []
    for under in (np.zeros_like(CAT), CHANCE.integers(0, 256, CAT.shape, np.uint8)):
        pixels = np.dstack([np.where(DISC[..., None], noisy(CAT, 15), under), DISC * np.uint8(255)])
        result = model.apply(pixels)
        assert np.array_equal(result[~DISC], pixels[~DISC])
        results.append(result[DISC][:, :3])
    assert np.array_equal(*results)
    assert task == "translate" or psnr(results[0], CAT[DISC]) > 30


def test_an_infrared_band_of_zero_hides_nothing(through):
    pixels = np.dstack([noisy(CAT), np.zeros_like(GREY)])
    assert psnr(through_tiff(through, pixels, photometric="rgb", extrasamples=["unspecified"])[..., :3], CAT) > 28


def test_lab_is_denoised_as_the_picture_that_it_shows(through, denoiser):
    Image.fromarray(noisy(CAT, 15)).convert("LAB").save("a.tif")
    result = Image.open(through("a.tif"))
    assert result.mode == "LAB"
    assert psnr(result.convert("RGB"), CAT) > psnr(denoiser.apply(noisy(CAT, 15)), CAT) - 0.5
    assert psnr(Image.open(through("a.tif", "b.png")), np.asarray(result.convert("RGB"), float)) > 45


@pytest.mark.parametrize("declared", [False, True])
def test_a_mosaic_is_denoised_as_four_planes(declared, through):
    scene = ndimage.gaussian_filter(CAT * [0.5, 1, 0.4], (1, 1, 0))[:127, :159]
    truth = 512 + 12 * np.take_along_axis(scene, (ROWS % 2 + COLUMNS % 2)[:127, :159, None], 2)[..., 0]
    pixels = np.rint(truth + CHANCE.normal(0, 90, truth.shape)).astype(np.uint16)
    result = through_tiff(through, pixels, photometric="cfa" if declared else "minisblack")
    assert (result - truth).std() < 0.7 * (pixels - truth).std()
    assert ("mosaic" in through.notes) != declared


def test_ordinary_pictures_are_neither_mosaics_nor_labels():
    stripes = 30 * (ROWS % 2)
    bars = np.pad(noisy(GREY), 200)
    sparse = CHANCE.poisson(0.02 + 0.2 * SPOTS)
    for plane in (GREY, noisy(GREY, 3), noisy(GREY + stripes), bars, sparse, noisy(GREY).repeat(2, 0).repeat(2, 1)):
        assert not is_mosaic(as_tensor(plane[..., None]))
        assert not is_flat_regions(as_tensor(plane[..., None]))


@pytest.mark.parametrize("kind", ["labels", "speckled classes", "floats", "dither"])
def test_labels_and_masks_are_left_with_a_note(kind, through):
    labels = ndimage.label(SPOTS)[0]
    pixels = {
        "labels": labels.astype(np.uint16),
        "speckled classes": np.where(MASKS["specks"], CHANCE.integers(0, 5, GREY.shape), labels % 5).astype(np.uint8),
        "floats": labels.astype(np.float32),
        "dither": np.asarray(Image.fromarray(GREY).convert("1").convert("L")),
    }[kind]
    assert np.array_equal(through_tiff(through, pixels), pixels)
    assert "left unchanged" in through.notes


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_palette_of_labels_keeps_its_indices(suffix, strip, through):
    image = Image.fromarray(ndimage.label(SPOTS)[0].astype(np.uint8))
    image.putpalette(CHANCE.integers(0, 3, 768, np.uint8) * 100)  # with colours that repeat
    image.save(f"a.{suffix}")
    assert np.array_equal(Image.open(through(f"a.{suffix}", strip_metadata=strip)), image)


def test_a_mask_among_the_channels_is_left_and_the_rest_is_denoised(through):
    result = through_tiff(
        through, np.stack([noisy(GREY), SPOTS * np.uint8(255)]), imagej=True, metadata={"axes": "CYX"}
    )
    assert psnr(result[0], GREY) > 26
    assert np.array_equal(result[1], SPOTS * 255)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
@pytest.mark.parametrize("bundle", ["denoise", "monet"])
def test_one_bit_is_left_with_a_note(bundle, name):
    Image.fromarray(GREY).convert("1").save(name, **{"compression": "group4"} if name == "a.tif" else {})
    (outcome,) = ttc_tools.process(ttc_tools.load(bundle, "cpu"), name)
    assert outcome.output.read_bytes() == Path(name).read_bytes()
    assert "black and white" in outcome.messages[0]


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("peak", [0.1, 1])
def test_few_counts_keep_their_total(peak, offset, through, denoiser):
    counts = CHANCE.poisson(peak * (SPOTS + 0.05)).astype(np.uint16)
    pixels = counts + np.uint16(offset)
    floats = through_tiff(through, pixels, ome=True, compression="zlib", predictor=True)
    assert (floats.dtype, 'Type="float"' in tifffile.tiffcomment("a_denoised.tif")) == (np.float32, True)
    assert "float32" in through.notes
    assert floats[SPOTS].std() < 0.7 * counts[SPOTS].std()
    for result in (floats, np.asarray(Image.open(through("a.tif", "b.png"))), denoiser.apply(pixels)):
        assert (result - float(offset)).sum() == pytest.approx(counts.sum(), rel=0.005)
        assert (result - float(offset))[:64].sum() == pytest.approx(counts[:64].sum(), rel=0.1)
    assert denoiser.apply(pixels).dtype == np.uint16


def test_many_counts_keep_their_type(through):
    assert through_tiff(through, CHANCE.poisson(20 + 60 * SPOTS).astype(np.uint16)).dtype == np.uint16
