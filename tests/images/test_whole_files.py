"""Nothing short passes for whole, coming in or going out."""

import signal
from pathlib import Path

import numpy as np
import pytest
import tifffile
from files import CLIP, DEEP, NOISY, SAMPLES, indexed, saved

from ttc_tools import TtcError
from ttc_tools.images.files import read_picture, write_picture

APPENDED = {
    "stereo.mpo": lambda: indexed(saved("JPEG"), (0x020002, saved("JPEG"))),
    "motion.jpg": lambda: saved("JPEG") + CLIP,
}


@pytest.mark.parametrize("name", SAMPLES | APPENDED)
def test_a_cut_input_is_refused(name):
    whole, path = (SAMPLES | APPENDED)[name](), Path(name)
    path.write_bytes(whole)
    assert read_picture(path).pages
    # tifffile leaves a little unused room after a stack's last directory.
    for length in [*np.linspace(3, len(whole) - 40, 37, dtype=int), *([] if "tif" in name else [len(whole) - 1])]:
        path.write_bytes(whole[:length])
        with pytest.raises(TtcError, match=f"cannot read {name}"):
            read_picture(path)


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_short_write_is_an_error_and_spares_the_old_file(name, strip, tmp_path):
    resource = pytest.importorskip("resource")
    path, before = Path(name), resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_bytes(whole := SAMPLES[name]())
    picture = read_picture(path).without_metadata() if strip else read_picture(path)
    write_picture(trial := Path("trial", name), picture)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    for share in (0, 0.3, 0.7, 1):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (int((trial.stat().st_size - 1) * share), before[1]))
            with pytest.raises(TtcError, match="too large"):
                write_picture(path, picture)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert path.read_bytes() == whole
    assert sorted(file.name for file in tmp_path.iterdir()) == sorted([name, "trial"])


@pytest.mark.parametrize(
    "description",
    [
        "ImageJ=1.54\nimages=90000000\nslices=90000000\n",
        "ImageJ=1.54\nimages=1\nchannels=9000\nslices=9000\nframes=9000\n",
        '{"shape": [90000000, 2, 2]}',
        '{"shape": [90, 2, 2], "truncated": true}',
        '<OME><Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="2" SizeY="2" SizeC="1" SizeZ="9000" '
        'SizeT="9000"><TiffData/></Pixels></Image></OME>',
        '<OME><Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="2" SizeY="2" SizeC="1" SizeZ="1" SizeT="3">'
        '<TiffData IFD="0" PlaneCount="3"/></Pixels></Image></OME>',
    ],
)
def test_a_header_that_claims_missing_planes_is_refused(description):
    tifffile.imwrite("a.tif", NOISY[:2, :2, 0], description=description, metadata=None)
    with pytest.raises(TtcError, match="truncated"):
        read_picture(Path("a.tif"))


def test_a_tiff_that_changes_meanwhile_is_not_mixed_with_its_old_self():
    tifffile.imwrite("a.tif", NOISY)
    picture = read_picture(Path("a.tif"))
    tifffile.imwrite("a.tif", DEEP)
    with pytest.raises(TtcError, match="changed while"):
        write_picture(Path("b.tif"), picture)
