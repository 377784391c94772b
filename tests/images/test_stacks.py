"""Microscopes' TIFFs: sets of files, pyramids and planes that must lie in one piece."""

import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from files import CLEAN, NOISY
from samples import noisy, psnr

import ttc_tools

TRUTH = CLEAN[..., 0]
PLANES = np.stack([noisy(TRUTH, seed=seed) for seed in range(4)])
NAMES = ("run & co_0.ome.tif", "run & co_1.ome.tif")


def identity(number):
    return f"urn:uuid:00000000-0000-4000-8000-00000000000{number}"


def ome(body, number):
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{schema}" UUID="{identity(number)}">{body}</OME>'


def write_set(master=None):
    """Two time points of two planes, a file for each. With `master`, only that file has the whole description."""
    links = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="{name.replace("&", "&amp;")}">{identity(t)}</UUID></TiffData>'
        for t, name in enumerate(NAMES)
    )
    image = (
        '<Image ID="Image:0" Name="secret µ">'
        '<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="96" SizeY="64" '
        f'SizeC="1" SizeZ="2" SizeT="2"><Channel ID="Channel:0:0" SamplesPerPixel="1"/>{links}</Pixels></Image>'
    )
    Path("in").mkdir()
    if master and master not in NAMES:
        Path("in", master).write_text(ome(image, 9), "utf-8")
    for t, name in enumerate(NAMES):
        pointer = f'<BinaryOnly MetadataFile="{(master or "").replace("&", "&amp;")}" UUID="{identity(0)}"/>'
        xml = ome(image if master in (None, name) else pointer, t)
        tifffile.imwrite(
            Path("in", name), PLANES[2 * t : 2 * t + 2], description=xml.encode(), metadata=None, ome=False
        )


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("output", [None, "out/"])
@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("master", [None, "run.companion.ome"])
def test_the_outputs_of_an_ome_set_name_each_other(master, together, output, strip, denoiser):
    write_set(master)
    batches = ["in"] if together else [Path("in", name) for name in NAMES]
    outputs = [
        each.output for batch in batches for each in ttc_tools.process(denoiser, batch, output, strip_metadata=strip)
    ]
    assert [path.name for path in outputs] == [
        name if output else name.replace(".ome", "_denoised.ome") for name in NAMES
    ]
    links = []
    for path in outputs:
        stack, xml = tifffile.imread(path), tifffile.tiffcomment(path)
        assert stack.shape == (2, 2, 64, 96)
        assert min(psnr(plane, TRUTH) for plane in stack.reshape(4, 64, 96)) > 26
        assert ("secret µ" in xml, "00000000-0000" in xml) == (not strip, False)
        links.append(re.findall(r"urn:uuid:[\w-]+", xml))
    (own, *first), (other, *second) = links
    assert first == second == [own, other]


def test_a_file_without_a_description_names_its_masters_output(denoiser):
    write_set(NAMES[0])
    master, follower = (tifffile.tiffcomment(each.output) for each in ttc_tools.process(denoiser, "in"))
    assert (
        f'MetadataFile="run &amp; co_0_denoised.ome.tif" UUID="{re.search(r"urn:uuid:[^<]{36}", master)[0]}"'
        in follower
    )


def test_a_renamed_ome_file_and_its_residual_name_themselves(ttc):
    write_set()
    xml = re.sub(r'<TiffData FirstT="1".*</TiffData>', "", tifffile.tiffcomment(Path("in", NAMES[0]))).replace(
        'SizeT="2"', 'SizeT="1"'
    )
    tifffile.imwrite("in/new.ome.tif", PLANES[:2], description=xml.encode(), metadata=None, ome=False)
    assert ttc("denoise", "in/new.ome.tif", "-o", "in/out.ome.tif", "--residual", "in/less.ome.tif").code == 0
    assert np.array_equal(tifffile.imread("in/out.ome.tif") + tifffile.imread("in/less.ome.tif"), PLANES[:2])


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_an_imagej_stack_stays_in_one_piece(truncate, sparse, through):
    planes = np.random.default_rng(0).poisson(0.1, PLANES.shape).astype(np.uint8) if sparse else PLANES
    labels = {"axes": "ZYX", "Labels": list("αβγδ")}
    tifffile.imwrite(
        "a.tif", planes, imagej=True, truncate=truncate, metadata=labels, extratags=[(274, "H", 1, 1, True)]
    )
    with tifffile.TiffFile(output := through("a.tif")) as file:
        first, result = file.pages.first, file.asarray()
        assert (file.imagej_metadata["Labels"], result.dtype) == (list("αβγδ"), np.float32 if sparse else np.uint8)
        assert np.array_equal(
            np.fromfile(output, first.dtype, planes.size, offset=first.dataoffsets[0]), result.ravel()
        )
        assert all(np.array_equal(page.asarray(), plane) for page, plane in zip(file.pages, result, strict=False))
    assert (result.std((1, 2)) < 0.95 * planes.std((1, 2))).all()


def test_a_pyramid_keeps_its_levels_and_no_noisy_pixels(through):
    with tifffile.TiffWriter("a.ome.tif") as writer:
        writer.write(NOISY, subifds=1, tile=(32, 32), compression="jpeg", compressionargs={"level": 98})
        writer.write(noisy(CLEAN[::2, ::2]), subfiletype=1, tile=(32, 32), compression="zlib")
    with tifffile.TiffFile("a.ome.tif") as before, tifffile.TiffFile(output := through("a.ome.tif")) as after:
        whole, half = (level.asarray() for level in after.series[0].levels)
        old = Path("a.ome.tif").read_bytes()[before.pages.first.dataoffsets[0] :][700:732]
    assert min(psnr(whole, CLEAN), psnr(half, CLEAN[::2, ::2])) > 24
    assert old not in output.read_bytes()


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4, 64, 96), {"volumetric": True, "tile": (2, 32, 32), "photometric": "minisblack"}),
        ((4, 64, 96), {"planarconfig": "separate", "photometric": "minisblack", "compression": "lzw"}),
        ((4, 6144, 1), {"photometric": "minisblack", "metadata": None}),
        ((4, 2048, 3), {"photometric": "minisblack"}),
    ],
)
def test_odd_layouts_come_back_alike(shape, options, through):
    tifffile.imwrite("a.tif", PLANES.reshape(shape), **options)
    for strip in (False, True):
        result = tifffile.imread(through("a.tif", strip_metadata=strip))
        assert result.size == PLANES.size
        assert 0.2 < np.abs(result.ravel() - PLANES.ravel().astype(int)).mean() < 25
