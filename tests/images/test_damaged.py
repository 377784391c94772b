"""A damaged or absurd file is refused in one line, soon and in little memory, or else gives a readable output."""

import re
import struct
import sys
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import samples
import tifffile
from files import NOISY, saved


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_mutated_files_of_every_format():
    run = samples.python(Path(samples.__file__).with_name("mutating.py"), 25)
    assert re.fullmatch(r"\d{3} refused, \d{3} written\n", run.stdout), run.stdout + run.stderr


def test_endless_extents_are_refused(refused):
    data = bytearray(saved("AVIF"))
    at = data.find(b"iloc") + 4
    data[at : at + 14] = bytes(6) + struct.pack(">4H", 1, 1, 0, 65535)
    Path("a.avif").write_bytes(data)
    refused("far more data than it holds", "denoise", "a.avif")


def test_sizes_are_checked_before_they_are_allocated(refused):
    data = bytearray(saved("WEBP", xmp=b"<x/>"))
    data[24:30] = (16382).to_bytes(3, "little") * 2
    Path("a.webp").write_bytes(data)
    refused("over the limit", "denoise", "a.webp")
    mrcfile.write("a.mrc", np.zeros((8, 8), "f4"))
    data = bytearray(Path("a.mrc").read_bytes())
    data[92:96] = struct.pack("=i", 2**31 - 2000)
    Path("a.mrc").write_bytes(data)
    refused("truncated", "denoise", "a.mrc")


@pytest.mark.parametrize("offset", [1, 20, 150])
def test_pixels_are_never_written_over_a_tiffs_tags(offset, through):
    tifffile.imwrite("a.tif", NOISY[..., 0], metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages[0].tags[273].overwrite(offset)
    assert tifffile.imread(through("a.tif", sigma=25)).shape == NOISY.shape[:2]
