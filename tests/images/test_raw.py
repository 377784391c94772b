"""Camera RAW, and the depth of outputs."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rawpy
import tifffile
import tifftools
from PIL import Image
from samples import noisy, photo, psnr

import ttc_tools

CAT = photo("chelsea")[40:168, 100:292]
NEUTRAL = np.array([0.5, 1, 0.7])
FROM_XYZ = [32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570]


def dng(path, photons=None, orientation=1):
    """A sensor with sRGB's primaries, under a light that is far from white."""
    light = (CAT / 255) ** 2.2 * NEUTRAL
    mosaic = np.take_along_axis(light, np.tile([[0, 1], [1, 2]], (64, 96))[..., None], 2)[..., 0]
    mosaic = np.random.default_rng(0).poisson(mosaic * photons) / photons if photons else mosaic
    tags = [
        (271, "s", 0, "Maker"),
        (272, "s", 0, "Model 1"),
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50714, "H", 1, 256),
        (50717, "H", 1, 16383),
        (50721, "2i", 9, [part for value in FROM_XYZ for part in (value, 10000)]),
        (50728, "2I", 3, [part for value in NEUTRAL for part in (round(100 * value), 100)]),
    ]
    values = np.rint(256 + mosaic.clip(0, 1) * 16127).astype(np.uint16)
    tifffile.imwrite("plain.tmp", values, photometric="cfa", extratags=tags, metadata=None)
    contents, exif = tifftools.read_tiff("plain.tmp"), {34855: {"datatype": 3, "data": [6400]}}
    contents["ifds"][0]["tags"][34665] = {"datatype": 13, "ifds": [[{"tags": exif}]]}
    tifftools.write_tiff(contents, path)


def developed(path):
    with rawpy.imread(path) as raw:
        return raw.postprocess(use_camera_wb=True, no_auto_bright=True, gamma=(2.4, 12.92))


def test_raw_becomes_an_upright_16_bit_tiff_with_its_profile_and_exif(ttc):
    dng("shot.DNG", photons=150, orientation=6)
    dng("truth.dng", orientation=6)
    assert ttc("denoise", "shot.DNG").out == "shot_denoised.tif\n"
    with tifffile.TiffFile("shot_denoised.tif") as tiff:
        page, result, truth = tiff.pages[0], tiff.asarray(), developed("truth.dng")
        assert (result.dtype, page.iccprofile[16:19], page.tags.valueof(274, 1)) == (np.uint16, b"RGB", 1)
        assert (page.tags.valueof(272), page.tags.valueof(34665)["ISOSpeedRatings"]) == ("Model 1", 6400)
    assert psnr(truth, np.rot90(CAT, -1)) > 30
    assert psnr(result / 257, truth) > psnr(developed("shot.DNG"), truth) + 2.5


def test_a_shot_that_is_there_twice_gets_two_names_and_a_broken_one_a_line(ttc, refused):
    Path("in").mkdir()
    dng("in/a.dng", photons=150)
    Image.fromarray(noisy(CAT)).save("in/a.tif")
    assert ttc("denoise", "in").out.split() == [
        str(Path("in", name)) for name in ("a_dng_denoised.tif", "a_denoised.tif")
    ]
    assert "2 skipped" in ttc("denoise", "in").err
    Path("b.nef").write_bytes(Path("in/a.dng").read_bytes()[:300])
    refused("LibRaw does not know", "denoise", "b.nef")


@pytest.mark.parametrize("bundle", ["denoise", "monet"])
@pytest.mark.parametrize(("depth", "suffix", "white"), [(16, ".png", 65535), ("float", ".tif", 1)])
def test_a_deeper_output_has_the_values_between_the_levels(depth, suffix, white, bundle):
    model = ttc_tools.load(bundle, "cpu")
    Image.fromarray(noisy(CAT[:64, :64])).save("a.png", icc_profile=imagecodecs.cms_profile("adobergb"))
    plain = np.asarray(Image.open(ttc_tools.process(model, "a.png", "plain.png")[0].output))
    (outcome,) = ttc_tools.process(model, "a.png", depth=depth)
    levels = (imagecodecs.imread(outcome.output) * (255 / white)).clip(0, 255)
    assert outcome.output.suffix == suffix
    assert np.abs(levels - plain).mean() == pytest.approx(0.25, abs=0.12)
    assert b"acsp" in outcome.output.read_bytes() or b"iCCP" in outcome.output.read_bytes()


@pytest.mark.parametrize("layout", ["ome", "imagej"])
@pytest.mark.parametrize(("depth", "dtype", "factor"), [(8, "u1", 1 / 257), ("float", "f4", 1)])
def test_a_stack_keeps_its_axes_at_another_depth_and_its_counts_as_floats(depth, dtype, factor, layout, denoiser):
    stack = np.moveaxis(noisy(CAT[:48, :48]), 2, 0) * np.uint16(200)
    tifffile.imwrite("a.tif", stack, photometric="minisblack", metadata={"axes": "CYX"}, **{layout: True})
    with tifffile.TiffFile(ttc_tools.process(denoiser, "a.tif", depth=depth)[0].output) as tiff:
        assert (tiff.series[0].axes, tiff.series[0].dtype) == ("CYX", dtype)
        np.testing.assert_allclose(tiff.asarray(), denoiser.apply(stack / 1, axes="CYX") * factor, atol=0.55)


def test_a_depth_that_would_lose_values_is_refused(ttc, refused):
    Image.fromarray(noisy(CAT[:32, :32])).save("a.jpg")
    assert ttc("denoise", "a.jpg", "--depth", 16).out == "a_denoised.tif\n"
    refused("JPEG cannot hold a depth of 16", "denoise", "a.jpg", "--depth", 16, "-o", "b.jpg")
    refused("depth must be", "denoise", "a.jpg", "--depth", 12)
    tifffile.imwrite("c.tif", noisy(CAT[:32, :32, 0]) * np.float32(9))
    refused("8 bits cannot hold values", "denoise", "c.tif", "--depth", 8)
