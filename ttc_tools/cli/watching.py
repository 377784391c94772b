"""Showing a training run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ttc_tools.cli.output import format_time, progress, say
from ttc_tools.images.figures import make_grid, write_image
from ttc_tools.training.events import Observer, Progress


@contextmanager
def watching(sheet: Path | None) -> Iterator[Observer]:
    """Yield an observer that shows a run on the terminal. Its pictures go to `sheet`, if there is one."""

    class Console(Observer):
        def note(self, message: str) -> None:
            say(message)

        def progress(self, progress: Progress) -> None:
            w1 = "" if progress.w1 is None else f"  W₁ {progress.w1:.4f}"
            left = format_time(progress.seconds_left)
            show(f"{progress.device}  {progress.stage}{w1}  {left} left", progress.done)

        def preview(self, rows: np.ndarray) -> None:
            if sheet:
                if not sheet.exists():
                    say(f"Watch it learn in {sheet}: source, result so far, target.")
                write_image(sheet, make_grid(rows))

        def comparison(self, rows: np.ndarray, names: list[str]) -> None:
            if sheet:
                write_image(sheet, make_grid(rows))
                say(f"{sheet} shows crops, from the top: {', '.join(names)}.")

    with progress() as show:
        yield Console()
