"""Which task a run is, and whether what it was given fits that task."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ttc_tools.errors import TtcError
from ttc_tools.tasks import Task, task_named


def named_task(given: dict[str, Any], has_source: bool) -> Task | None:
    """None if the folders must be looked at. Raises TtcError if the settings and folders contradict each other."""
    name, degrade = given.get("task", "auto"), given.get("degrade")
    if name != "auto":
        task_named(name)
    if degrade and name not in ("auto", "denoise"):
        raise TtcError(f"--degrade trains a denoiser, so it cannot go with --task {name}")
    if given.get("start_from", "noise") != "noise" and name != "generate":
        raise TtcError("--start-from is only for --task generate")
    if has_source and (degrade or name == "generate"):
        raise TtcError(f"--source cannot go with {'--degrade' if degrade else '--task generate'}, which makes its own")
    if not has_source and not degrade and name != "generate":
        raise TtcError("give --source, or --degrade to make one from the target, or --task generate")
    return task_named("denoise") if degrade else None if name == "auto" else task_named(name)


def seen_task(source: Path, target: Path, crop_size: int, note: Callable[[str], None]) -> Task:
    from ttc_tools.tasks.recipe import DECODED_A_MINUTE
    from ttc_tools.tasks.survey import survey
    from ttc_tools.training.corpus import Cutting, load_corpus

    glance = Cutting(128, min(crop_size, 48), 200 * 128**2, DECODED_A_MINUTE / 2)
    # Unreadable files are named once, when the folders are read for training.
    name, seen = survey(*(load_corpus(folder, glance, 0, lambda _: None).patches for folder in (source, target)))
    note(f"Task: {name}. {seen} (--task overrides this.)")
    return task_named(name)
