"""Letting a caller follow long work on one image, and stop it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Callable[[int], None]) -> Iterator[None]:
    """Call `listener` often during the block, with the number of samples just finished.

    Whatever it raises ends the work, which is how a caller cancels.
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(samples: int = 0) -> None:
    """Tell this thread's listener, if it has one, that so many more samples are finished."""
    if listener := _listener.get():
        listener(samples)
