import io
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from files import ALPHA, CLEAN, DEEP, ICC, NOISY, XMP, exif
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from samples import TRANSLATOR, noisy, psnr, random_model

from ttc_tools import TtcError
from ttc_tools.images.files import read_picture, write_picture


def recoded(name):
    """Through the reader and the encoder, with the pixels as they were."""
    write_picture(output := Path(f"again_{name}"), read_picture(Path(name)))
    return output


@pytest.mark.parametrize("suffix", ["jpg", "PNG", "webp", "avif", "tif"])
def test_metadata_is_kept_or_stripped_and_the_picture_stays_upright(suffix, through):
    extra = {"tiffinfo": Image.Exif()} if suffix == "tif" else {"exif": exif(6), "xmp": XMP}
    if suffix == "tif":
        extra["tiffinfo"].load(exif(6))
        extra["tiffinfo"][700] = XMP
    if suffix == "PNG":
        extra["pnginfo"] = PngImagePlugin.PngInfo()
        extra["pnginfo"].add_itxt("XML:com.adobe.xmp", XMP.decode())
    stored = Image.fromarray(np.rot90(NOISY))
    stored.save(
        name := f"a [b] ü.{suffix}",
        icc_profile=ICC,
        dpi=(300, 300),
        **extra,
        **{"quality": 98} if suffix != "tif" else {},
    )
    with Image.open(through(name)) as kept:
        assert (kept.info["icc_profile"], kept.info["xmp"]) == (ICC, XMP)
        tags = kept.getexif()
        assert (tags[271], tags.get_ifd(34665)[34855], tags.get_ifd(34853)[1]) == ("secret maker", 6400, "N")
        assert suffix in ("webp", "avif") or round(kept.info["dpi"][0]) == 300
        assert psnr(ImageOps.exif_transpose(kept), CLEAN) > 24
    stripped = through(name, strip_metadata=True)
    assert b"secret" not in stripped.read_bytes()
    with Image.open(stripped) as bare:
        assert (bare.info["icc_profile"], bare.getexif().get_ifd(34853)) == (ICC, {})
        assert psnr(bare, CLEAN) > 24


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_gives_the_same_picture(orientation, through, denoiser):
    Image.fromarray(NOISY).save("a.png", exif=exif(orientation))
    expected = denoiser.apply(ImageOps.exif_transpose(Image.open("a.png")))
    for output in ("b.png", "b.bmp", "b.tif"):
        assert np.array_equal(ImageOps.exif_transpose(Image.open(through("a.png", output))), expected)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, "png") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    + [
        ("P", "gif"),
        ("P", "bmp"),
        ("RGB", "bmp"),
        ("RGBA", "webp"),
        ("CMYK", "tif"),
        ("RGBA", "tif"),
        ("1", "tif"),
        ("P", "tif"),
    ],
)
def test_modes_and_alpha_survive(mode, suffix, through):
    image = Image.fromarray(np.dstack([NOISY, ALPHA]) if "A" in mode else NOISY).convert(mode)
    image.save(name := f"a.{suffix}", lossless=True, exact=True)
    assert np.array_equal(Image.open(recoded(name)).convert("RGBA"), image.convert("RGBA"))
    result = Image.open(through(name))
    assert (result.mode, result.size) == (mode, image.size)
    assert "A" not in mode or np.array_equal(result.getchannel("A"), ALPHA)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bit_png_keeps_its_depth(channels, through, tmp_path):
    pixels = np.ascontiguousarray(np.dstack([DEEP, DEEP])[..., :channels].squeeze())
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    assert np.array_equal(imagecodecs.png_decode(recoded("a.png").read_bytes()), pixels)
    assert len(np.unique(imagecodecs.png_decode(through("a.png").read_bytes()))) > 1000


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (DEEP, {"compression": "lzw", "predictor": True, "iccprofile": ICC}),
        (np.moveaxis(DEEP, 2, 0), {"photometric": "rgb", "planarconfig": "separate", "byteorder": ">"}),
        (DEEP[..., 0] >> 4, {"bitspersample": 12}),
        (NOISY[..., 0].astype(np.int16) - 100, {"tile": (32, 32)}),
        (NOISY[..., 0] * np.float32(37.5) - 900, {"bigtiff": True}),
        (NOISY[..., 0], {"photometric": "miniswhite"}),
    ],
)
def test_tiff_layouts_and_values_survive(pixels, options, through):
    tifffile.imwrite("a.tif", pixels, **options)
    assert np.array_equal(tifffile.imread(recoded("a.tif")), pixels)
    with tifffile.TiffFile("a.tif") as before, tifffile.TiffFile(through("a.tif")) as after:
        for fact in ("shape", "dtype", "bitspersample", "photometric", "is_tiled", "compression", "iccprofile"):
            assert getattr(after.pages[0], fact) == getattr(before.pages[0], fact)
        result = after.asarray()
    assert result.mean() == pytest.approx(pixels.mean(), rel=0.01)
    assert result.std() < 0.95 * pixels.std()


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_stack_keeps_its_axes_and_each_channel_has_its_own_noise(kind, through):
    sigmas = np.array([10, 100, 1000])[:, None, None]
    stack = (20000 + sigmas * np.random.default_rng(0).normal(size=(4, 3, 48, 48))).astype(np.uint16)
    metadata = {"axes": "TCYX", "unit": "um", "Info": "secret", "PhysicalSizeX": 0.25, "Description": "secret"}
    tifffile.imwrite("a.tif", stack, **{kind: True}, photometric="minisblack", resolution=(4, 4), metadata=metadata)
    for strip in (False, True):
        path = through("a.tif", strip_metadata=strip)
        assert (b"secret" in path.read_bytes().replace(b"\0", b"")) != strip
        with tifffile.TiffFile(path) as file:
            assert (file.series[0].axes, file.series[0].kind, file.pages[0].resolution) == ("TCYX", kind, (4, 4))
            assert kind == "imagej" or 'PhysicalSizeX="0.25"' in file.ome_metadata
            assert (file.asarray().std((2, 3)) < 0.3 * sigmas[:, 0, 0]).all()
    assert read_picture(path).pages[0].axes["C"] == (0, 1, 2) * 4


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_every_frame_of_an_animation_is_processed(suffix, through):
    first, *rest = (Image.fromarray(noisy(CLEAN, seed=seed)) for seed in range(3))
    first.save(name := f"a.{suffix}", save_all=True, append_images=rest, duration=[50, 100, 150], loop=2, lossless=True)
    page = read_picture(through(name)).pages[0]
    assert (page.details["duration"], page.details["loop"]) == ([50, 100, 150], 2)
    assert min(psnr(frame, CLEAN) for frame in page.pixels) > 26


@pytest.mark.parametrize("options", [{"quality": 100, "subsampling": 0}, {"quality": 60, "progressive": True}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_loses_no_quality(mode, options, through):
    Image.fromarray(NOISY).convert(mode).save("a.jpg", **options)
    before, after = Image.open("a.jpg"), Image.open(recoded("a.jpg"))
    assert (after.mode, after.info.get("progressive")) == (mode, before.info.get("progressive"))
    assert all(np.all(np.array(after.quantization[i]) <= table) for i, table in before.quantization.items())
    assert psnr(after, np.asarray(before)) > 38


def test_a_phone_jpeg_keeps_its_second_picture(through):
    Image.fromarray(NOISY).save(
        "a.jpg", "MPO", save_all=True, append_images=[Image.fromarray(NOISY[:20, :30])], exif=exif()
    )
    result = Image.open(through("a.jpg"))
    assert (result.format, result.n_frames, result.getexif()[271]) == ("MPO", 2, "secret maker")
    assert b"secret" not in through("a.jpg", strip_metadata=True).read_bytes()


def test_heic_keeps_depth_and_exif(through):
    pillow_heif.from_bytes("RGB;16", (96, 64), DEEP.tobytes()).save("a.heic", quality=100, exif=exif())
    result = pillow_heif.open_heif(through("a.heic"), convert_hdr_to_8bit=False)
    assert result.info["bit_depth"] > 8
    assert b"secret maker" in result.info["exif"]


def test_a_gif_with_more_colours_than_one_palette_is_kept_exactly(through):
    first = np.dstack([np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(2, 0)] * 3) * np.uint8([1, 0, 0])
    second = first.copy()
    second[0, :, 1] = 200
    patch = Image.fromarray(
        np.dstack([second, np.where(second[..., 1], 255, 0).astype(np.uint8)]) * (second[..., 1:2] > 0)
    )
    Image.fromarray(first).save("a.gif", save_all=True, append_images=[patch], disposal=1)
    before = read_picture(Path("a.gif")).pages[0].pixels
    assert len(np.unique(before[1].reshape(-1, 3), axis=0)) > 256
    assert np.array_equal(read_picture(recoded("a.gif")).pages[0].pixels, before)


@pytest.mark.parametrize("pixels", [NOISY, DEEP[..., 0]])
def test_a_transparent_colour_stays_just_where_it_was(pixels, through):
    pixels = pixels.copy()
    pixels[:9] = 100
    Image.fromarray(pixels).save("a.png", transparency=(100,) * 3 if pixels.ndim == 3 else 100)
    before, after = (imagecodecs.png_decode(path.read_bytes()) for path in (Path("a.png"), through("a.png")))
    assert np.array_equal(after[..., -1], before[..., -1])
    assert Image.open("a_denoised.png").mode == Image.open("a.png").mode


def test_png_gamma_is_kept(through):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (45455).to_bytes(4))
    Image.fromarray(NOISY).save("a.png", pnginfo=chunks)
    assert Image.open(through("a.png")).info["gamma"] == 0.45455


def test_another_format_says_what_it_cannot_hold(through):
    tifffile.imwrite("deep.tif", np.dstack([DEEP, DEEP[..., 0]]), photometric="rgb")
    through("deep.tif", "b.jpg")
    assert "rescaled to 8 bits" in through.notes
    assert "transparency" in through.notes
    tifffile.imwrite("float.tif", NOISY[..., 0] * np.float32(3))
    with pytest.raises(TtcError, match="cannot hold values from"):
        through("float.tif", "b.png")


def test_wide_gamut_and_cmyk_get_the_same_palette():
    model, wide = random_model(TRANSLATOR, "translate"), imagecodecs.cms_profile("adobergb")
    expected = model.apply(CLEAN)

    def converted(image, source, target):
        return ImageCms.profileToProfile(image, io.BytesIO(source), io.BytesIO(target))

    assert psnr(converted(model.apply(converted(Image.fromarray(CLEAN), ICC, wide)), wide, ICC), expected) > 42
    assert psnr(model.apply(Image.fromarray(CLEAN).convert("CMYK")).convert("RGB"), expected) > 42


def test_unreadable_files_name_the_cause(tmp_path):
    Image.fromarray(NOISY).save("whole.jpg")
    tifffile.imwrite("whole.tif", NOISY)
    files = {"cut.jpg": ((tmp_path / "whole.jpg").read_bytes()[:2000], "truncated"), "none.png": (b"", "empty")}
    for name, (content, words) in (files | {"text.png": (b"hello", "not an image"), "a.NEF": (b"II*", "Raw")}).items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(TtcError, match=f"{name}.*{words}"):
            read_picture(tmp_path / name)
    for name in ("whole.jpg", "whole.tif"):
        with pytest.raises(TtcError, match="over the limit"):
            read_picture(tmp_path / name, max_megapixels=0.001)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp"])
def test_pillows_own_size_limit_refuses_no_scan(suffix, monkeypatch, ttc):
    Image.fromarray(np.random.default_rng(0).integers(90, 160, (48, 64, 3), np.uint8)).save(f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert ttc("denoise", f"a.{suffix}").code == 0
    assert Image.MAX_IMAGE_PIXELS == 1000
