"""How exactly to compute."""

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
    return device.type == "cuda"


def has_bfloat16_units(device: torch.device) -> bool:
    return device.type == "cpu" and _backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def automatic(device: torch.device, pixels: int) -> Mode:
    """For planes of this size. Mixing is not chosen on CUDA, where it has never been checked."""
    return "mixed" if has_bfloat16_units(device) and pixels >= _WORTH_MIXING else "tf32"


class _Flag:
    """One of torch's settings for the whole process, which calls on several threads may want at once.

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
    """The caller's own settings are set aside and put back. If not `repeatable`, CUDA seeks the fastest kernels.

    Only the settings for single operations are used: torch's older ones raise once a caller has touched these.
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


def current_mode() -> Mode:
    return _mode.get()


def hidden_type(x: Tensor) -> torch.dtype:
    """For the layers that do not see the image `x`."""
    if _mode.get() != "mixed":
        return x.dtype
    return torch.bfloat16 if x.is_cpu else torch.float16


def uses_tf32(device: torch.device) -> bool:
    return has_tf32(device) and _mode.get() != "full"


def filtered(image: Tensor, kernel: Tensor, exact: bool) -> Tensor:
    """A convolution; if `exact`, with all of float32's bits. TF32 keeps ten, and faint noise lies below them."""
    if not (exact and uses_tf32(image.device)):
        return F.conv2d(image, kernel)
    with _CONVOLUTIONS.set_to("ieee"):
        return F.conv2d(image, kernel)
