"""Each guess about what a file is gets said, and gives way to what the user says."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import noisy, photo

import ttc_tools
from ttc_tools.images import picture

CAT = photo("chelsea")[40:136, 100:228]
ROWS, COLUMNS = np.mgrid[:96, :128]
GUESSED = {
    "no noise found": CAT,
    "labels or a mask": 255 * (np.random.default_rng(0).random(ROWS.shape) < CAT[..., 1] / 1000).astype(np.uint8),
    "colour mosaic": noisy(np.take_along_axis(CAT * [0.5, 1, 0.4], (ROWS % 2 + COLUMNS % 2)[..., None], 2)[..., 0], 8),
}


@pytest.mark.parametrize("override", [("--sigma", 20), ("--strength", 2)])
@pytest.mark.parametrize("guess", GUESSED)
def test_a_guess_is_said_and_can_be_overridden(guess, override, ttc):
    Image.fromarray(GUESSED[guess]).save("a.png")
    said = [line for line in ttc("denoise", "a.png").err.splitlines() if guess in line]
    assert "--sigma" in said[0]
    assert guess not in ttc("denoise", "a.png", "-o", "b.png", *override).err
    assert not np.array_equal(Image.open("b.png"), Image.open("a_denoised.png"))


def frames(*shape):
    return np.stack([noisy(CAT[:48, :64, 1], seed=n) for n in range(np.prod(shape))]).reshape(
        *shape, 48, 64
    ) / np.float32(1)


@pytest.mark.parametrize(
    ("axes", "pixels", "options"),
    [
        ("YXC", np.moveaxis(frames(3), 0, -1), {"photometric": "rgb"}),
        ("CYX", frames(3), {"photometric": "rgb", "planarconfig": "separate"}),
        ("YXS", noisy(CAT) / np.float32(1), {"photometric": "minisblack", "planarconfig": "contig"}),
        ("TYX", frames(5), {"metadata": None}),
        ("TYXC", np.moveaxis(frames(2, 3), 1, -1), {"photometric": "rgb"}),
        ("CYX", frames(5), {"imagej": True, "metadata": {"axes": "ZYX"}}),
        ("TCYX", frames(5, 2), {}),
        ("CZYX", frames(2, 5), {"ome": True, "metadata": {"axes": "ZCYX"}}),
    ],
)
def test_axes_mean_for_a_file_what_they_mean_for_its_array(axes, pixels, options, ttc, denoiser):
    tifffile.imwrite("a.tif", pixels, **options)
    run = ttc("denoise", "a.tif", "--axes", axes, "--noise-map", "map.tif", "--residual", "r.tif", "--sheet", "s.png")
    assert run.code == 0, run.err
    np.testing.assert_allclose(tifffile.imread("a_denoised.tif"), denoiser.apply(pixels, axes=axes), atol=0.01)
    assert tifffile.imread("map.tif").size == denoiser.noise_map(pixels, axes).size
    with tifffile.TiffFile("a.tif") as before, tifffile.TiffFile("a_denoised.tif") as after:
        assert (after.series[0].axes, after.pages[0].photometric) == (
            before.series[0].axes,
            before.pages[0].photometric,
        )


def test_axes_serve_a_streamed_stack_too(denoiser, monkeypatch):
    monkeypatch.setattr(picture, "_MOST_HELD", 1000)
    tifffile.imwrite("a.tif", pixels := frames(5, 2))
    (outcome,) = ttc_tools.process(denoiser, "a.tif", axes="TCYX")
    np.testing.assert_allclose(tifffile.imread(outcome.output), denoiser.apply(pixels, axes="TCYX"), atol=0.01)


def test_dyes_in_a_png_are_denoised_apart_and_other_axes_are_other_work(ttc, denoiser):
    Image.fromarray(given := noisy(CAT)).save("a.png")
    assert ttc("denoise", "a.png", "--axes", "YXC").code == 0
    assert np.array_equal(Image.open("a_denoised.png"), denoiser.apply(given, axes="YXC"))
    assert "conflict" in ttc("denoise", "a.png").err


def test_axes_that_do_not_fit_are_refused(refused):
    tifffile.imwrite("a.tif", frames(5, 2))
    Image.fromarray(CAT).save("b.png")
    refused("axes must be", "denoise", "a.tif", "--axes", "XYZ")
    refused("5 × 2 × 48 × 64", "denoise", "a.tif", "--axes", "TYX")
    refused("holds colours", "denoise", "b.png", "--axes", "TYX")
    assert not list(Path().glob("*denoised*"))
