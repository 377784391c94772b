"""Settings for the whole process, which only the command may change."""

import ctypes
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ttc_tools.atomic import remove_drafts


def keep_freed_memory() -> None:
    """Have glibc keep freed memory.

    Faulting each tile's buffers back in from the kernel costs up to a third more time.
    """
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "gnu_get_libc_version"):
        trim_threshold, mmap_threshold = -1, -3
        library.mallopt(mmap_threshold, 32 << 20)
        library.mallopt(trim_threshold, 256 << 20)


def quieten_libraries() -> None:
    """Silence the libraries' warnings, which are either said in our own words or of no use to the user."""
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    for library in ("tifffile", "imagecodecs", "tifftools", "exiv2"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


class _Terminated(BaseException):
    """Unwinds the main thread after a signal, whose number it holds."""


def _terminate(number: int, _: object) -> None:
    raise _Terminated(number)


@contextmanager
def tidying_on_signals() -> Iterator[None]:
    """When told to end, or when the terminal closes, remove unfinished files, and then die of that signal."""
    known = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    numbers = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]  # nohup's choice stands.
    for number in numbers:
        signal.signal(number, _terminate)
    try:
        try:
            yield
        finally:
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)
    except _Terminated as stop:
        remove_drafts()  # Other threads may be writing too, and are not waited for.
        signal.raise_signal(stop.args[0])
