"""Restore, translate and generate images with Trust the Critics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ttc_tools.errors import TtcError
from ttc_tools.trainer import train

if TYPE_CHECKING:
    from ttc_tools.batch import process
    from ttc_tools.model import Model, load
    from ttc_tools.trainer.styles import style

__version__ = "0.2.0"
__all__ = ["Model", "TtcError", "load", "process", "style", "train"]

# Imported on first use, so that commands which need no torch start at once.
_HOMES = {"Model": "model", "load": "model", "process": "batch", "style": "trainer.styles"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
