"""Choosing where to compute."""

import ctypes
import functools
import os
import platform

import torch

from ttc_tools.errors import TtcError


@functools.cache
def keep_freed_memory() -> None:
    """glibc would return each tile's buffers to the kernel, and faulting them back in costs up to a third more."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. A device that is named and absent is an error."""
    keep_freed_memory()
    kind, _, number = str(name).partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if kind == "auto":
        kind = next(kind for kind, count in counts.items() if count)
    if kind not in counts or not (number.isdecimal() or number == ""):
        raise TtcError(f"unknown device {name}; choose auto, cpu, cuda, cuda:N or mps")
    index = int(number or os.environ.get("LOCAL_RANK", "0")) if kind == "cuda" else 0  # torchrun: a GPU for each rank
    if index >= counts[kind]:
        raise TtcError(f"device {name} is not available on this machine; try --device cpu")
    return torch.device(f"cuda:{index}" if kind == "cuda" else kind)
