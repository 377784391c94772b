"""The error type for everything that a user can put right, and helpers that word its messages."""

from importlib import import_module
from typing import Any

OVERRIDE = "--sigma or a --strength above 1 overrides this"  # It ends each note about a guess.


class TtcError(Exception):
    """This is a problem with the user's files, settings or machine. Its message is one line that names the cause."""


def describe_error(error: BaseException) -> str:
    """Return a library's error as a phrase on one line, to be put into a message."""
    if isinstance(error, MemoryError):
        return "out of memory"
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()) or type(error).__name__


def require_extra(module: str, extra: str, purpose: str) -> Any:
    """Return an optional module. Raises TtcError, naming the `extra` to install, if it cannot be imported."""
    try:
        return import_module(module)
    except ImportError as error:
        raise TtcError(f'{purpose} needs more than the basic install: pip install "ttc-tools[{extra}]"') from error
