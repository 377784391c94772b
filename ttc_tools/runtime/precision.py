"""Choosing how many bits to compute with, without disturbing the caller's own settings of torch."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

# Each allows what the one before does. TF32 is CUDA's own; `mixed` puts the critics' hidden layers in 16 bits.
Mode = Literal["full", "tf32", "mixed"]
_WORTH_MIXING = 10**6  # pixels
_mode: ContextVar[Mode] = ContextVar("mode", default="full")
_backends: Any = torch.backends


def has_tf32(device: torch.device) -> bool:
    """Return whether a device can convolve in TF32, which has float32's range but only ten bits of fraction."""
    return device.type == "cuda"


def has_bfloat16_units(device: torch.device) -> bool:
    """Return whether a device is a CPU that computes in bfloat16 faster than in float32."""
    return device.type == "cpu" and _backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def choose_mode(device: torch.device, pixels: int) -> Mode:
    """Return the quickest mode that is known to be safe for planes of so many pixels.

    On CUDA that is never `mixed`, which has not been checked there.
    """
    return "mixed" if has_bfloat16_units(device) and pixels >= _WORTH_MIXING else "tf32"


class _Flag:
    """This is one of torch's settings for the whole process, which calls on several threads may want at once.

    The caller's own value comes back when the last of them ends. Until then, `strict` wins over any other value.
    """

    def __init__(self, owner: Any, name: str, strict: object) -> None:
        self._owner, self._name, self._strict = owner, name, strict
        self._own: object = None
        self._wanted: list[object] = []
        self._lock = threading.Lock()

    def _apply(self) -> None:
        value = self._strict if self._strict in self._wanted else (self._wanted or [self._own])[-1]
        setattr(self._owner, self._name, value)

    @contextmanager
    def set_to(self, value: object) -> Iterator[None]:
        """Ask for this value inside the block."""
        with self._lock:
            if not self._wanted:
                self._own = getattr(self._owner, self._name)
            self._wanted.append(value)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._wanted.remove(value)
                self._apply()


_CONVOLUTIONS = _Flag(_backends.cudnn.conv, "fp32_precision", strict="ieee")
_PRODUCTS = _Flag(_backends.cuda.matmul, "fp32_precision", strict="ieee")
_DETERMINISTIC = _Flag(_backends.cudnn, "deterministic", strict=True)
_BENCHMARK = _Flag(_backends.cudnn, "benchmark", strict=False)


@contextmanager
def precision(device: torch.device, mode: Mode = "full", repeatable: bool = True) -> Iterator[None]:
    """Compute in this mode inside the block, and put the caller's settings back afterwards.

    If not `repeatable`, CUDA searches for the fastest kernels, whose results may vary. Only torch's settings for single
    operations are touched, since its older ones raise once a caller has used these.
    """
    with ExitStack() as stack:
        if has_tf32(device):
            stack.enter_context(_CONVOLUTIONS.set_to("ieee" if mode == "full" else "tf32"))
            stack.enter_context(_PRODUCTS.set_to("ieee"))
            stack.enter_context(_DETERMINISTIC.set_to(repeatable))
            stack.enter_context(_BENCHMARK.set_to(not repeatable))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.callback(_mode.reset, _mode.set(mode))
        yield


def hidden_type(x: Tensor) -> torch.dtype:
    """Return the type for a network's hidden layers, given its input `x`. It has 16 bits in `mixed` mode."""
    if _mode.get() != "mixed":
        return x.dtype
    return torch.bfloat16 if x.is_cpu else torch.float16


def uses_tf32(device: torch.device) -> bool:
    """Return whether convolutions on this device are now rounded to TF32."""
    return has_tf32(device) and _mode.get() != "full"


def convolve(image: Tensor, kernel: Tensor, exact: bool) -> Tensor:
    """Convolve NCHW images with a kernel, without padding.

    If `exact`, all of float32's bits are used even in TF32 mode, since faint noise lies below the ten that TF32 keeps.
    """
    if not (exact and uses_tf32(image.device)):
        return F.conv2d(image, kernel)
    with _CONVOLUTIONS.set_to("ieee"):
        return F.conv2d(image, kernel)
