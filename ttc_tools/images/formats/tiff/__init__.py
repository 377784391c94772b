"""TIFF: photographs, scans, maps and microscope stacks."""

from typing import BinaryIO

from ttc_tools.images.formats.tiff.encoding import write_new
from ttc_tools.images.formats.tiff.patching import can_patch, write_patched
from ttc_tools.images.formats.tiff.reading import read
from ttc_tools.images.formats.tiff.streaming import write_streamed
from ttc_tools.images.picture import Destination, Picture

__all__ = ["read", "write"]


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a picture as TIFF: into a copy of the original where that can be done, and else as a new file."""
    writer = write_streamed if picture.is_lazy else write_patched if can_patch(picture) else write_new
    writer(file, picture, destination)
