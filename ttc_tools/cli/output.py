"""Messages and progress go to stderr, results to stdout. Users' text is never read as markup."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LOG_SECONDS = 10


def printable(text: object) -> str:
    """Return text with its control characters escaped. A file name or a manifest must not steer the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(message: str) -> None:
    """Print a message for the user on stderr."""
    print(printable(message), file=sys.stderr, flush=True)


def format_time(seconds: float) -> str:
    """Return a length of time as minutes and seconds, such as 12:05."""
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def print_result(line: object) -> None:
    """Print a result, such as a written path, on stdout."""
    print(printable(line), flush=True)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print rows on stdout, in aligned columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@contextmanager
def progress(quiet_at_first: bool = False) -> Iterator[Callable[[str, float], None]]:
    """Yield a function that shows a status and the share done: as a bar on a terminal, and else as a line at times."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        with Progress(
            *columns,
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=sys.stdout.isatty(),
        ) as bar:
            task = bar.add_task("", total=1)
            yield lambda status, done: bar.update(task, description=printable(status), completed=done)
        return
    due = time.monotonic() + _LOG_SECONDS * quiet_at_first

    def log(status: str, done: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_SECONDS
            say(status)

    yield log
