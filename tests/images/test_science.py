"""FITS, MRC and LSM, and stacks that go plane by plane."""

import gzip
import struct
import subprocess
import sys
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from samples import noisy, photo

import ttc_tools
from ttc_tools.batch import streaming

GREY = photo("camera")[100:148, 200:264]
STACK = np.stack([noisy(np.roll(GREY, t, 1), 20, t) for t in range(12)]) * np.uint16(200)
PLANE_ONLY = {"max_megapixels": 0.005}


@pytest.fixture
def run(denoiser, monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW_BYTES", 1)
    return lambda name, output=None, **options: (
        ttc_tools.process(denoiser, name, output, overwrite=True, **options)[0].output
    )


def close(result, expected):
    np.testing.assert_allclose(result.astype(float), expected, atol=1.01)


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4", "f8"])
def test_fits_keeps_its_headers_tables_and_error_planes(dtype, run, denoiser):
    image, header = STACK[0].astype(dtype), fits.Header({"OBJECT": "M 31", "CRVAL1": 10.68, "SITELAT": 48.1})
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1, 2])])
    units = [
        fits.PrimaryHDU(image, header),
        fits.ImageHDU(STACK[1], name="ERR"),
        table,
        fits.ImageHDU(image, name="SCI"),
    ]
    fits.HDUList(units).writeto("a.fits", checksum=True)
    with fits.open(run("a.fits")) as result:
        assert [hdu.verify_checksum() for hdu in result] == [1] * 4
        assert (result[0].header["OBJECT"], result[0].data.dtype.str[1:]) == ("M 31", dtype)
        close(result[0].data, denoiser.apply(image))
        close(result["SCI"].data, result[0].data)
        assert np.array_equal(result["ERR"].data, STACK[1])
        assert result[2].data["flux"].tolist() == [1, 2]
    header = fits.getheader(run("a.fits", strip_metadata=True))
    assert ("SITELAT" in header, header["CRVAL1"]) == (False, 10.68)


def test_scaled_fits_with_blanks_and_colour_fits_keep_their_meaning(run, denoiser):
    unit = fits.PrimaryHDU((STACK[0] // 2).astype("i2"))
    unit.data[3, 4] = -1
    unit.header.update(BSCALE=0.5, BZERO=100, BLANK=-1)
    unit.writeto("a.fit")
    np.testing.assert_allclose(fits.getdata(run("a.fit")), denoiser.apply(fits.getdata("a.fit")), rtol=1e-4)
    colour = noisy(photo()[:64, 200:264])
    fits.writeto("b.fits", np.moveaxis(colour, 2, 0))
    close(np.moveaxis(fits.getdata(run("b.fits")), 0, 2), denoiser.apply(colour))


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize(
    ("dtype", "method", "level"),
    [("f4", "GZIP_2", 0), ("f4", "RICE_1", 4), ("u2", "RICE_1", 16), ("i2", "HCOMPRESS_1", 16), ("i2", "PLIO_1", 16)],
)
def test_compressed_fits_loses_no_bits(dtype, method, level, strip, run, denoiser):
    options = {"compression_type": method, "quantize_level": level}
    units = [
        fits.CompImageHDU((STACK[n] // 2).astype(dtype), name=name, **options) for n, name in enumerate(["SCI", "ERR"])
    ]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto("a.fits.fz")
    assert run("a.fits.fz", strip_metadata=strip) == Path("a_denoised.fits.fz")
    with fits.open("a.fits.fz") as before, fits.open("a_denoised.fits.fz") as after:
        assert isinstance(after["SCI"], fits.CompImageHDU)
        assert np.array_equal(after["SCI"].data, denoiser.apply(before["SCI"].data))
        assert np.array_equal(after["ERR"].data, before["ERR"].data)


def test_a_fits_units_whole_words_say_whether_it_is_a_picture(run):
    pictures, others = (
        ["SIGNAL", "CONT", "STATIC", "CHIP1.SCI"],
        ["FLUX_ERR", "VAR_POISSON", "DQ2", "D2IMARR", "chip1.wht"],
    )
    fits.HDUList([fits.PrimaryHDU(), *(fits.ImageHDU(STACK[0], name=name) for name in pictures + others)]).writeto(
        "a.fits"
    )
    with fits.open(run("a.fits")) as result:
        assert [hdu.name for hdu in result[1:] if not np.array_equal(hdu.data, STACK[0])] == pictures
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(STACK[0], name="EXPOSURE")]).writeto("b.fits")
    assert fits.getdata(run("b.fits")).std() < STACK[0].std()


def test_gzipped_fits_stays_so_unless_told(run, denoiser, refused):
    Path("night").mkdir()
    fits.writeto("night/a.fits.gz", STACK[0])
    assert run("night") == Path("night/a_denoised.fits.gz")
    plain = gzip.decompress(Path("night/a_denoised.fits.gz").read_bytes())
    assert run("night/a.fits.gz", "b.fits").read_bytes() == plain
    close(fits.getdata("b.fits"), denoiser.apply(STACK[0]))
    Path("cut.fits.gz").write_bytes(Path("night/a.fits.gz").read_bytes()[:2000])
    refused("truncated", "denoise", "cut.fits.gz")


@pytest.mark.parametrize(
    "distortion",
    [
        {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-3, "B_1_1": 2e-3},
        {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "PV1_1": 1.0, "PV2_1": 1.0, "PV1_10": 0.5, "PV2_4": 0.1},
        {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "LONPOLE": 170.0},
    ],
)
def test_stripped_fits_has_the_same_place_on_the_sky(distortion, run):
    cards = {"CRVAL1": 10.68, "CRVAL2": 41.27, "CRPIX1": 30, "CRPIX2": 20, "CD1_1": -0.01, "CD2_2": 0.01}
    fits.writeto("a.fits", STACK[0], fits.Header(cards | distortion | {"OBSGEO-B": 48.1, "CAMERA1": "mine"}))
    before, after = fits.getheader("a.fits"), fits.getheader(run("a.fits", strip_metadata=True))
    assert set(before) - set(after) == {"OBSGEO-B", "CAMERA1"}
    assert np.array_equal(WCS(after).all_pix2world([[60, 3]], 0), WCS(before).all_pix2world([[60, 3]], 0))


@pytest.mark.parametrize(
    ("stamp", "flags", "version", "dtype"),
    [(1146047817, 0, 0, "u1"), (1146047817, 9, 20140, "i1"), (0, 0, 20140, "i1"), (0, 0, 0, "u1"), (0, 0, 0, "i1")],
)
def test_mrc_bytes_are_signed_as_their_writer_meant(stamp, flags, version, dtype, run, denoiser):
    image = (noisy(64 + GREY // 2, 15).astype(int) - 128 * (dtype == "i1")).astype(dtype)
    with mrcfile.new("a.rec", image.view("i1")) as mrc:
        mrc.header.extra2, mrc.header.nversion = bytes(40) + struct.pack("=ii", stamp, flags) + bytes(36), version
        mrc.header.dmin, mrc.header.dmax = image.min(), image.max()
    with mrcfile.open(run("a.rec")) as result:
        close(result.data.view(dtype), denoiser.apply(image))
        assert result.header.dmax == result.data.view(dtype).max()


@pytest.mark.parametrize(("name", "axes"), [("a.mrcs", "CYX"), ("a.st", "CYX"), ("a.ali", "CYX"), ("a.map", "ZYX")])
def test_particles_and_tilts_are_separate_whatever_the_header_says(name, axes, run, denoiser):
    mrcfile.write(name, STACK[:3].astype(">f4"))
    close(mrcfile.read(run(name)), denoiser.apply(STACK[:3].astype("f4"), axes=axes))


@pytest.mark.parametrize("limit", [{}, PLANE_ONLY])
def test_an_mrc_volume_keeps_its_header_and_gets_true_statistics(limit, run, denoiser):
    volume = STACK[:4].astype(np.float32)
    with mrcfile.new("a.mrc", volume) as mrc:
        mrc.voxel_size, mrc.header.origin.x, mrc.header.exttyp = 2.5, 7, b"SERI"
        mrc.set_extended_header(np.frombuffer(b"tilt" * 8, "V1").copy())
    output = run("a.mrc", **limit)
    assert mrcfile.validate(output)
    with mrcfile.open(output) as mrc:
        assert (mrc.voxel_size.z, mrc.header.origin.x, mrc.extended_header.tobytes()) == (2.5, 7, b"tilt" * 8)
        close(mrc.data, denoiser.apply(volume, axes="ZYX"))
    with tifffile.TiffFile(run("a.mrc", "b.tif", **limit)) as tiff:
        assert (tiff.series[0].axes, tiff.imagej_metadata["spacing"]) == ("ZYX", pytest.approx(2.5e-4))


def test_conversions_and_a_streamed_cube(run, denoiser):
    tifffile.imwrite("a.tif", STACK[:2], photometric="minisblack")
    expected = denoiser.apply(STACK[:2], axes="CYX")
    close(mrcfile.read(run("a.tif", "b.mrc")), expected)
    close(fits.getdata(run("a.tif", "b.fits")), expected)
    fits.writeto("c.fits", STACK[:2], fits.Header({"OBJECT": "M 31"}))
    close(fits.getdata(output := run("c.fits", **PLANE_ONLY)), expected)
    assert fits.getheader(output)["OBJECT"] == "M 31"


@pytest.mark.parametrize("name", ["a.fits", "a.mrc"])
@pytest.mark.filterwarnings("ignore")
def test_a_truncated_file_is_refused(name, refused):
    (fits.writeto if "fits" in name else mrcfile.write)(name, STACK[:2])
    Path(name).write_bytes(Path(name).read_bytes()[:9000])
    refused("truncated", "denoise", name)


def lsm(path, stack):
    """ZCYX. Each plane is followed by its thumbnail."""
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO).view(np.recarray)
    info.MagicNumber, info.StructureSize, info.DimensionTime, info.DataType = 67127628, info.nbytes, 1, 2
    info.DimensionZ, info.DimensionChannels, info.DimensionY, info.DimensionX = stack.shape
    info.DimensionP = info.DimensionM = 1
    info.ThumbnailX = info.ThumbnailY = 8
    info.VoxelSizeX, info.VoxelSizeY, info.VoxelSizeZ = 2e-7, 2e-7, 1e-6
    with tifffile.TiffWriter(path) as writer:
        for index, plane in enumerate(stack):
            tags, options = (
                [(34412, "B", info.nbytes, info.tobytes())] * (not index),
                {"planarconfig": "separate", "metadata": None},
            )
            writer.write(plane, photometric="minisblack", extratags=tags, **options)
            writer.write(np.zeros((3, 8, 8), "u1"), photometric="rgb", subfiletype=1, **options)


@pytest.mark.parametrize("limit", [{}, PLANE_ONLY])
def test_lsm_becomes_a_hyperstack_with_its_voxel_size(limit, run, denoiser):
    lsm("a.lsm", stack := STACK[:9].reshape(3, 3, 48, 64))
    assert run("a.lsm", **limit) == Path("a_denoised.tif")
    with tifffile.TiffFile("a_denoised.tif") as tiff:
        assert (tiff.series[0].axes, tiff.imagej_metadata["spacing"]) == ("ZCYX", pytest.approx(1))
        assert tiff.pages[0].resolution == pytest.approx((5, 5))
        close(tiff.asarray(), denoiser.apply(stack, axes="ZCYX"))


@pytest.mark.parametrize("layout", [{"ome": True, "compression": "zlib"}, {"imagej": True, "truncate": True}])
def test_a_streamed_stack_is_what_it_would_be_in_memory(layout, run, denoiser):
    stack = np.stack([STACK[:8], STACK[4:, ::-1]], 1)
    tifffile.imwrite(
        "a.tif", stack, metadata={"axes": "TCYX"}, resolution=(4, 4), extratags=[(65000, "s", 0, "own", True)], **layout
    )
    with tifffile.TiffFile(run("a.tif", neighbours=1, **PLANE_ONLY)) as tiff:
        first = tiff.pages[0]
        assert (tiff.is_bigtiff, tiff.series[0].axes, first.resolution, first.tags.valueof(65000)) == (
            True,
            "TCYX",
            (4, 4),
            "own",
        )
        close(tiff.asarray(), denoiser.apply(stack, axes="TCYX", neighbours=1))
    assert sorted(path.name for path in Path().iterdir()) == ["a.tif", "a_denoised.tif"]


def test_a_streamed_stack_of_few_counts_keeps_them_and_the_limit_is_for_a_plane(run, refused):
    stack = np.stack([STACK[0], np.random.default_rng(0).poisson(0.1, GREY.shape).astype(np.uint16)])
    tifffile.imwrite("a.tif", stack, ome=True, metadata={"axes": "CYX"})
    result = tifffile.imread(run("a.tif", **PLANE_ONLY))
    assert (result.dtype, result[1].sum()) == (np.float32, pytest.approx(stack[1].sum(), rel=0.01))
    refused("over the limit", "denoise", "a.tif", "--max-megapixels", 0.003, "--overwrite")


def test_the_command_reads_fits_in_a_process_of_its_own():
    """astropy will not start if its logger was made before it."""
    fits.writeto("a.fits", STACK[0])
    subprocess.run([sys.executable, "-m", "ttc_tools", "denoise", "a.fits"], check=True, capture_output=True)
    assert fits.getdata("a_denoised.fits").std() < STACK[0].std()
