"""Settings for the whole process, which only the command may change."""

import ctypes
import logging
import os
import sys
import warnings


def keep_freed_memory() -> None:
    """glibc would return each tile's buffers to the kernel, and faulting them back in costs up to a third more."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "gnu_get_libc_version"):
        trim_threshold, mmap_threshold = -1, -3
        library.mallopt(mmap_threshold, 32 << 20)
        library.mallopt(trim_threshold, 256 << 20)


def quieten_libraries() -> None:
    """What they would add is either said in our own words or of no use to the user."""
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    for library in ("tifffile", "imagecodecs", "tifftools"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
