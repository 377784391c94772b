"""Camera RAW in, and a linear DNG or a developed picture out."""

import io
import re
import struct
from dataclasses import replace
from pathlib import Path

import exiv2
import numpy as np
import pytest
import rawpy
import tifffile
from PIL import Image
from samples import photo, psnr
from scipy import ndimage
from sensors import BAYER, BLACK, FROM_XYZ, WHITE, X_TRANS, develop, expose, fractions, to_light, to_pixels, write_dng

import ttc_tools
from ttc_tools.images.files import read_picture
from ttc_tools.images.formats.raw import dng, noise
from ttc_tools.images.formats.raw.shading import Shading

CAT = 0.7 * ndimage.gaussian_filter(to_light(photo("chelsea")[40:232, 100:364]), (0.6, 0.6, 0))
LARGE = np.pad(CAT, [(0, 324), (0, 252), (0, 0)], "symmetric")  # LibRaw demosaics no smaller X-Trans frame.
NOISE = {"photons": 400, "read_noise": 0.003}
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
xmlns:darktable="http://darktable.sf.net/" {}><dc:subject><rdf:Bag><rdf:li>{}</rdf:li></rdf:Bag></dc:subject>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def shot(name="a.dng", light=CAT, pattern=BAYER, **options):
    return write_dng(name, expose(light, pattern, **NOISE), pattern, **options)


def written(model, path, output=None, **options):
    return ttc_tools.process(model, path, output, **options)[0].output


def tags_of(path):
    image = exiv2.ImageFactory.open(Path(path).read_bytes())
    image.readMetadata()
    return {
        each.key(): each.toString() for part in (image.exifData(), image.xmpData(), image.iptcData()) for each in part
    }


@pytest.mark.parametrize(
    ("pattern", "light"),
    [(BAYER, CAT), (BAYER[::-1], CAT), (X_TRANS, LARGE), (None, CAT), (None, CAT.mean(2))],
    ids=["RGGB", "GBRG", "X-Trans", "linear", "monochrome"],
)
def test_any_sensor_gives_a_dng_that_develops_to_the_same_colours_with_less_noise(pattern, light, denoiser):
    truth = np.atleast_3d(to_pixels(light))
    result = develop(output := written(denoiser, given := shot("a.NEF", light, pattern)))
    assert output.name == "a_denoised.dng"
    np.testing.assert_allclose(result.mean((0, 1)), truth.mean((0, 1)), rtol=0.01)
    assert psnr(result, truth) > psnr(develop(given), truth) + 4
    assert psnr(tifffile.imread(written(denoiser, given, "b.tif")).reshape(result.shape) / 257, result) > 45


def test_faint_noise_is_measured_in_the_mosaic_and_removed(denoiser):
    light = 0.7 * ndimage.gaussian_filter(to_light(photo("coffee")[:256, 150:406]), (0.8, 0.8, 0))
    truth, given = to_pixels(light), write_dng("a.dng", expose(light, photons=15000, read_noise=3e-4))
    assert (
        psnr(develop(written(denoiser, given)), truth)
        > psnr(develop(written(denoiser, given, "b.dng", steps=0)), truth) + 1.5
    )


@pytest.mark.parametrize(("photons", "read_noise"), [(300, 0.01), (3000, 0.001), (20000, 0.0005)])
def test_the_noise_model_is_the_sensors(photons, read_noise):
    light = ndimage.zoom(CAT.mean(2), 3, order=1) ** 1.5
    mosaic = np.rint(BLACK + (WHITE - BLACK) * expose(light, None, photons, read_noise))
    slope, floor = noise.fit_noise(mosaic, (2, 2), BLACK, WHITE)
    levels = np.array([0.01, 0.15])
    np.testing.assert_allclose(np.sqrt(slope * levels + floor), np.sqrt(levels / photons + read_noise**2), rtol=0.15)


@pytest.mark.parametrize("output", ["b.dng", "b.tif"])
def test_dark_greys_and_blown_highlights_stay_neutral_and_brightness_ignores_them(output, denoiser):
    light = np.repeat([0.002, 0.01, 0.18, 9], 66)[:, None] * np.ones((600, 1, 3))
    middles = []
    for top in (9, 0.8):
        path = written(denoiser, shot(light=light.clip(max=top)), output, overwrite=True)
        result = develop(path) if output == "b.dng" else tifffile.imread(path) / 257
        colours = result[8:-8].reshape(-1, 4, 66, 3)[:, :, 8:-8].mean((0, 2))
        np.testing.assert_allclose(colours / colours[:, 1:2], 1, atol=0.08)
        middles.append(colours[2, 1])
    assert middles == pytest.approx([117.6] * 2, abs=0.6)


def test_a_blown_colour_is_exactly_white_in_the_dng_however_the_others_vary(denoiser):
    with rawpy.imread(str(written(denoiser, shot(light=1.3 + CAT[..., ::-1])))) as raw:
        assert raw.raw_image_visible[..., 1].min() == raw.white_level


def test_colours_outside_srgb_and_highlights_above_white_reach_the_dng(denoiser):
    light = np.repeat([(-0.08, 0.3, 0.2), (2.4, 0.5, 0.4)], 66, 0) * np.ones((96, 1, 1))
    with rawpy.imread(str(written(denoiser, shot(light=light)))) as raw:
        kept = raw.raw_image_visible[..., :3] / raw.white_level
    np.testing.assert_allclose(kept[48, [30, 100]], expose(light, None)[48, [30, 100]], rtol=0.03)


@pytest.mark.parametrize("pattern", [BAYER, X_TRANS, None], ids=["Bayer", "X-Trans", "linear"])
def test_hot_sites_go_unless_they_are_wanted(pattern, ttc):
    values, places = expose(LARGE / 5, pattern, **NOISE), np.s_[9::61, 7::59]
    usual = to_pixels(LARGE / 5)
    np.atleast_3d(values)[*places, 0] = 0.9
    write_dng("a.dng", values, pattern)
    assert 81 <= int(re.search(r"(\d+) hot or dead pixels", ttc("denoise", "a.dng").err)[1]) < 86
    assert (develop("a_denoised.dng") - usual)[places].max() < 25
    ttc("denoise", "a.dng", "--no-hot-pixels", "-o", "b.dng")
    assert (develop("b.dng") - usual)[places].max(2).mean() > 100


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_a_dng_carries_what_an_editor_needs(orientation, byteorder, denoiser):
    packet, iptc = XMP.format("", "heron").encode(), b"\x1c\x02\x19\x00\x05egret"
    own = [(274, "H", 1, orientation), (700, "B", len(packet), packet), (33723, 7, len(iptc), iptc)]
    own += [(50719, "I", 2, (4, 6)), (50720, "I", 2, (250, 180)), (50722, "2i", 9, fractions(0.9 * FROM_XYZ))]
    own += [(50779, "H", 1, 17), (50730, "2i", 1, (-35, 100)), (50740, "B", 8, b"Maker\0\1\2"), (270, "s", 0, "A cat")]
    (outcome,) = ttc_tools.process(denoiser, given := shot(tags=own, byteorder=byteorder), steps=0)
    before, after = tags_of(given), tags_of(outcome.output)
    names = "Make Model Orientation ImageDescription ColorMatrix1 ColorMatrix2 AsShotNeutral BaselineExposure"
    for key in (*(f"Exif.Image.{name}" for name in names.split()), "Exif.Photo.ISOSpeedRatings"):
        assert after[key] == before[key]
    assert after["Exif.GPSInfo.GPSLatitude"] == "48/1 51/1 29/1"
    assert (after["Xmp.dc.subject"], after["Iptc.Application2.Keywords"]) == ("heron", "egret")
    assert (after["Exif.SubImage1.DefaultCropOrigin"], after["Exif.SubImage1.DefaultCropSize"]) == ("4 6", "250 180")
    assert "cannot hold its maker's note" in outcome.messages[-1]
    assert psnr(develop(outcome.output), develop(given)) > 28
    with rawpy.imread(str(outcome.output)) as raw:
        assert psnr(Image.open(io.BytesIO(raw.extract_thumb().data)), develop(given, user_flip=0)) > 24
    developed = tags_of(written(denoiser, given, "b.tif", steps=0))
    assert (developed["Xmp.dc.subject"], developed["Iptc.Application2.Keywords"]) == ("heron", "egret")
    assert psnr(tifffile.imread("b.tif") / 257, develop(outcome.output)) > 45
    stripped = written(denoiser, given, "c.dng", steps=0, strip_metadata=True)
    assert not [key for key in tags_of(stripped) if not key.startswith(("Exif.Image", "Exif.SubImage"))]
    assert b"cat" not in stripped.read_bytes()[:3000]
    np.testing.assert_array_equal(develop(stripped), develop(outcome.output))


def test_a_makers_own_format_gets_libraws_calibration(denoiser, monkeypatch):
    monkeypatch.setattr(dng, "read_tags", lambda path: None)
    result = written(denoiser, given := shot(), steps=0)
    assert tags_of(result)["Exif.Image.UniqueCameraModel"] == "Maker Model 1"
    np.testing.assert_allclose(develop(result).mean((0, 1)), develop(given).mean((0, 1)), rtol=0.01)


def test_a_sidecars_keywords_win_and_darktables_history_stays_behind(denoiser):
    packet = XMP.format('xmp:Rating="4"', "heron").encode()
    Path("a.NEF.xmp").write_text(XMP.format('darktable:history_end="9"', "héron cendré"), "utf-8")
    tags = tags_of(written(denoiser, shot("a.NEF", tags=[(700, "B", len(packet), packet)]), steps=0))
    assert {key: value for key, value in tags.items() if "Xmp" in key} == {
        "Xmp.dc.subject": "héron cendré",
        "Xmp.xmp.Rating": "4",
    }


def test_metadata_that_cannot_be_read_is_named_and_fails_nothing(denoiser, monkeypatch):
    Path("a.xmp").write_text("not XML")
    (outcome,) = ttc_tools.process(denoiser, shot(tags=[(700, "B", 9, b"<x:xmpmet")]), steps=0)
    assert "unreadable XMP sidecar" in " ".join(outcome.messages)
    monkeypatch.setattr(Path, "read_bytes", lambda path: b"Exiv2 does not know this kind of file.")
    (outcome,) = ttc_tools.process(denoiser, "a.dng", "b.dng", steps=0)
    monkeypatch.undo()
    assert "unreadable metadata" in " ".join(outcome.messages)


def gain_maps(gains):
    """Return a list of opcodes with three gains, from left to right, for each of Bayer's four sites."""
    heads = [struct.pack(">10I4dI", *at, 96, 132, 0, 1, 2, 2, 1, 3, 1, 0.5, 0, 0, 1) for at in np.ndindex(2, 2)]
    opcode = struct.pack(">4I", 9, 0x01030000, 0, 88)
    return (4).to_bytes(4) + b"".join(opcode + head + row.tobytes() for head, row in zip(heads, gains, strict=True))


def test_a_phones_shading_map_is_applied(denoiser):
    opcodes = gain_maps(gains := np.array([[1, 2, 3], [1, 1.5, 1], [1, 1.5, 1], [2, 1, 1]], ">f4"))
    values = expose(np.full((96, 132, 3), 0.2))
    for (row, column), own in zip(np.ndindex(2, 2), gains, strict=True):
        values[row::2, column::2] /= np.interp((np.arange(column, 132, 2) + 0.5) / 132, [0, 0.5, 1], own)
    result = develop(written(denoiser, write_dng("a.dng", values, tags=[(51009, 7, len(opcodes), opcodes)]), steps=0))
    assert abs(result[4:-4, 4:-4] - 123.6).max() < 2


def test_a_damaged_list_of_opcodes_is_named_or_passed_over():
    whole, chance = gain_maps(np.ones((4, 3), ">f4")), np.random.default_rng(0)
    for _ in range(500):
        damaged = np.frombuffer(whole, np.uint8)[: chance.integers(len(whole)) + 1].copy()
        damaged[chance.integers(len(damaged), size=2)] = chance.choice([0, 1, 127, 255], 2)
        with np.errstate(all="ignore"):
            assert np.isfinite(Shading(damaged.tobytes(), BAYER, 3).correct(np.ones((4, 4, 3)), slice(0, 4), 4)).all()


def test_a_sensor_that_saturates_below_its_white_level_has_white_highlights(denoiser):
    values = expose(np.repeat([0.18, 9], 66)[:, None] * np.ones((96, 1, 3)), **NOISE).clip(max=0.88)
    result = develop(written(denoiser, write_dng("a.dng", values, tags=[(50734, "2I", 1, (85, 100))])))
    assert (result[:, :60].mean(), result[:, 72:].min()) == pytest.approx((117.6, 255), abs=0.6)


def test_a_white_level_that_the_values_belie_is_not_believed(denoiser):
    (outcome,) = ttc_tools.process(denoiser, shot(tags=[(50717, "H", 1, 1023)]), steps=0)
    assert "far above its white level" in " ".join(outcome.messages)
    assert develop(outcome.output).max() < 200


def test_a_raw_file_is_denoised_alike_beside_other_pictures_of_its_size(denoiser):
    page, options = read_picture(shot(light=CAT[:160, :160])).pages[0], denoiser.read_options({})
    together = denoiser.render_all([replace(page, sensor=None), page], [4], options, None)
    np.testing.assert_array_equal(together[1][0].pixels, denoiser.render(page, [4], options)[0].pixels)


def test_a_depth_or_a_style_gives_a_developed_picture(ttc, refused):
    shot("a.NEF", CAT[:96, :96], tags=[(274, "H", 1, 8)])
    assert ttc("denoise", "a.NEF", "--depth", 8, "--sheet", "sheet.png").out == "a_denoised.tif\n"
    assert psnr(tifffile.imread("a_denoised.tif"), develop("a.NEF")) > 24
    assert ttc("translate", "a.NEF").out == "a_translated.tif\n"
    assert abs(tifffile.imread("a_translated.tif").mean() / 257 - develop("a.NEF").mean()) < 30
    Image.new("RGB", (8, 8)).save("b.png")
    for command, *arguments in (("translate", "a.NEF"), ("denoise", "a.NEF", "--depth", 16), ("denoise", "b.png")):
        refused("can be written as a DNG", command, *arguments, "-o", "c.dng")


def test_a_shot_that_is_there_in_several_forms_gets_a_name_for_each_and_a_broken_one_a_line(ttc, refused):
    Path("in").mkdir()
    for name in ("in/a.dng", "in/a.nef"):
        shot(name, CAT[:64, :64])
    Image.fromarray(develop("in/a.dng").astype(np.uint8)).save("in/a.tif")
    names = ("a_denoised.dng", "a_nef_denoised.dng", "a_denoised.tif")
    assert ttc("denoise", "in").out.split() == [str(Path("in", name)) for name in names]
    assert "3 skipped" in ttc("denoise", "in").err
    assert "a_dng.tif" in ttc("denoise", "in/a.dng", "-o", "out/", "--depth", 16).out
    Path("b.nef").write_bytes(Path("in/a.dng").read_bytes()[:300])
    refused("LibRaw does not know", "denoise", "b.nef")
