"""Camera RAW. It is read as linear light, and written as a linear DNG, which is edited as the original is."""

from ttc_tools.images.formats.raw.decoding import read
from ttc_tools.images.formats.raw.dng import write

__all__ = ["read", "write"]
