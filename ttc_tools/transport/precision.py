"""How exactly to compute."""

from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def _set(settings: list[tuple[Any, str, object]]) -> Iterator[None]:
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in settings]
    try:
        for setting in settings:
            setattr(*setting)
        yield
    finally:
        for setting in before:
            setattr(*setting)


@contextmanager
def precision(device: torch.device, mode: Mode = "full", repeatable: bool = True) -> Iterator[None]:
    """The caller's own settings are set aside and put back. If not `repeatable`, CUDA seeks the fastest kernels.

    Only the settings for single operations are used: torch's older ones raise once a caller has touched these.
    """
    settings: list[tuple[Any, str, object]] = []
    if has_tf32(device):
        settings += [(_backends.cudnn.conv, "fp32_precision", "ieee" if mode == "full" else "tf32")]
        settings += [(_backends.cuda.matmul, "fp32_precision", "ieee")]
        settings += [(_backends.cudnn, "deterministic", repeatable), (_backends.cudnn, "benchmark", not repeatable)]
    token = _mode.set(mode)
    try:
        with _set(settings), torch.autocast(device.type, enabled=False):
            yield
    finally:
        _mode.reset(token)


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
    with _set([(_backends.cudnn.conv, "fp32_precision", "ieee")]):
        return F.conv2d(image, kernel)
