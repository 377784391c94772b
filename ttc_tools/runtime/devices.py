"""Choosing the device to compute on, and coping with the limits of its memory."""

import ctypes
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from ttc_tools.errors import TtcError, describe_error

_NO_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|bad_alloc|could not (create|execute) a primitive$"
)


def _find_cuda_problem(index: int) -> str | None:
    """Return why a GPU cannot be used, or None if it can.

    The driver may count a GPU that this build of torch cannot compute on, and only trying tells.
    """
    if not torch.cuda.is_available():
        return "torch cannot use its driver"
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(1, 1, 2, 2, device=f"cuda:{index}")
            torch.nn.functional.conv2d(ones + ones, ones).item()
    except (RuntimeError, AssertionError) as error:
        return describe_error(error).split(" Search for")[0].split(" CUDA kernel errors")[0]
    return None


def pick_device(name: str | torch.device = "auto", note: Callable[[str], None] | None = None) -> torch.device:
    """Return the device of this name. `auto` means CUDA, or else MPS, or else the CPU.

    If `auto` finds a GPU that cannot be used, it tells `note` and returns the CPU. Raises TtcError if a device that was
    asked for by name does not work.
    """
    kind, _, number = str(name).partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    automatic = kind == "auto"
    if automatic:
        kind = next(kind for kind, count in counts.items() if count)
    if kind not in counts or not (number.isdecimal() or number == ""):
        raise TtcError(f"unknown device {name}; choose auto, cpu, cuda, cuda:N or mps")
    index = int(number or os.environ.get("LOCAL_RANK", "0")) if kind == "cuda" else 0  # torchrun: a GPU for each rank
    if index >= counts[kind]:
        raise TtcError(f"device {name} is not available on this machine; try --device cpu")
    if kind == "cuda" and (problem := _find_cuda_problem(index)):
        if not automatic:
            raise TtcError(f"device {name} is not available ({problem}); try --device cpu")
        if note:
            note(f"Note: there is a GPU, but it cannot be used ({problem}), so this runs on the CPU.")
        return torch.device("cpu")
    return torch.device(f"cuda:{index}" if kind == "cuda" else kind)


def return_freed_memory() -> None:
    """Give the system the memory that glibc keeps for reuse, when the work that follows has other sizes to allocate."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error means that memory ran out. Only CUDA has an error type for that."""
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def explaining_memory(device: torch.device) -> Iterator[None]:
    """Turn running out of memory inside the block into a TtcError that says what to try."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        advice = "" if device.type == "cpu" else "; try --device cpu"
        raise TtcError(f"{device} is out of memory{advice}") from None


def run_within_memory(work: Callable[[int], None], tile: int | None, device: torch.device) -> None:
    """Call `work` with the side of a tile, and again with half of that side for as long as memory runs out.

    With no `tile`, the first side is the default for the device.
    """
    tile = tile or (640 if device.type == "cpu" else 2048)
    while True:
        try:
            return work(tile)
        except (RuntimeError, MemoryError) as error:
            if tile <= 64 or not is_out_of_memory(error):
                raise
        tile //= 2
