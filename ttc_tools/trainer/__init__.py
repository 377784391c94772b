"""`train`, which users call. It refuses bad arguments before torch is imported."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttc_tools.atomic import Location, check_writable
from ttc_tools.errors import TtcError
from ttc_tools.runtime.stopwatch import STOPWATCH

if TYPE_CHECKING:
    import torch

    from ttc_tools.model import Model
    from ttc_tools.training.events import Observer


def checkpoint_path(output: Path) -> Path:
    """Return where the checkpoint of a run that writes `output` is kept."""
    return output.with_name(f"{output.name}.checkpoint")


def _check_output(path: Path | None, resume: bool, overwrite: bool) -> None:
    """Raise TtcError if the run would replace a bundle or a checkpoint unasked, or cannot write there."""
    if resume and (path is None or overwrite):
        raise TtcError("--resume needs an output to go on with, and cannot go with --overwrite")
    if path is not None:
        if not resume and not overwrite and checkpoint_path(path).exists():
            raise TtcError(
                f"{checkpoint_path(path)} holds an unfinished run; use --resume, or --overwrite to start again"
            )
        check_writable(path, resume or overwrite)


def train(
    source: Location | None = None,
    target: Location | None = None,
    *,
    from_bundle: Location | None = None,
    output: Location | None = None,
    device: "str | torch.device" = "auto",
    resume: bool = False,
    overwrite: bool = False,
    observer: "Observer | None" = None,
    started: float | None = None,
    **settings: Any,
) -> "Model":
    """Train a stack that moves the images in `source` towards those in `target`.

    Without `target`, a denoiser learns from the noisy images alone. `from_bundle` is the bundle to start from, or
    "scratch"; denoisers start from the built-in one. `settings` are the fields of `Settings`, named as the command's
    options are. With `output` the bundle is saved there, and checkpoints beside it. `started`, by time.monotonic(),
    backdates the start of `minutes`.
    Raises TtcError before any training if something is wrong, and afterwards if the run diverged or does harm.
    """
    from ttc_tools.bundles.file import read_bundle
    from ttc_tools.bundles.names import locate
    from ttc_tools.tasks.choosing import task_from_settings
    from ttc_tools.training.events import Observer
    from ttc_tools.training.settings import check_settings

    STOPWATCH.watch()
    started, given = started or time.monotonic(), check_settings(settings)
    base = None if from_bundle in (None, "scratch") else read_bundle(locate(from_bundle or ""), str(from_bundle))
    task = task_from_settings(given, source is not None, target is not None, base[0].task if base else None)
    source, target, path = (None if location is None else Path(location) for location in (source, target, output))
    _check_output(path, resume, overwrite)

    from ttc_tools.trainer.driver import Inputs, Output, train_bundle

    files = Output(path, checkpoint_path(path), resume) if path else None
    inputs = Inputs(source, target, base, from_scratch=from_bundle == "scratch")
    return train_bundle(task, given, inputs, files, device, Observer() if observer is None else observer, started)
