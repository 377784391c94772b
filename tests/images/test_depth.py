"""The depth of outputs."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import noisy, photo

import ttc_tools

CAT = photo("chelsea")[40:168, 100:292]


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
