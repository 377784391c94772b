"""Deciding which task a run is, and checking that what it was given fits that task."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ttc_tools.errors import TtcError
from ttc_tools.tasks import Task, task_named


def _paper_only_option(given: dict[str, Any], is_style: bool) -> str | None:
    """Return the option that asks for the paper's steps alone, if one was given. Such a run starts from nothing."""
    asked = {
        "--plain": given.get("plain"),
        "--preset paper": given.get("preset") == "paper",
        "--refine-iterations 0": given.get("refine_iterations") == 0 and not is_style,  # A style needs no refinement.
    }
    return next((option for option, is_asked in asked.items() if is_asked), None)


def task_from_settings(given: dict[str, Any], has_source: bool, has_target: bool, base_task: str | None) -> Task | None:
    """Return the task that the settings imply, or None if the images must be looked at.

    Raises TtcError if the settings and the folders that were given contradict each other.
    """
    name, degrade, paired = given.get("task", "auto"), given.get("degrade"), given.get("paired")
    if name != "auto":
        task_named(name)
    option = _paper_only_option(given, is_style=(base_task or name) == "translate" or not (has_source or degrade))
    if base_task:
        if option:
            raise TtcError(f"{option} always starts from nothing, so it cannot go with --from")
        if name not in ("auto", base_task):
            raise TtcError(f"--from names a bundle that is made to {base_task}, so it cannot go with --task {name}")
        if (name := base_task) == "generate":
            raise TtcError("--from is only for denoisers and styles")
    if not has_target and (not has_source or paired or name not in ("auto", "denoise") or option):
        raise TtcError("give --target, the images to learn from")
    if (degrade or paired) and name not in ("auto", "denoise"):
        raise TtcError(
            f"{'--degrade' if degrade else '--paired'} trains a denoiser, so it cannot go with --task {name}"
        )
    if paired and (not has_source or option):
        raise TtcError(f"--paired cannot go with {option}" if has_source else "--paired needs --source")
    if given.get("start_from", "noise") != "noise" and name != "generate":
        raise TtcError("--start-from is only for --task generate")
    if has_source and (degrade or name == "generate"):
        raise TtcError(f"--source cannot go with {'--degrade' if degrade else '--task generate'}, which makes its own")
    if not has_source and not degrade and name != "generate":
        if name == "denoise" or option:
            raise TtcError("give --source, or --degrade to make one from the target")
        return task_named("translate")
    if degrade or paired or not has_target:
        return task_named("denoise")
    return None if name == "auto" else task_named(name)


def default_base(task: Task, given: dict[str, Any]) -> str | None:
    """Return the name of the built-in bundle that a run starts from unless it is told otherwise, if there is one."""
    return task.default_bundle if task.name == "denoise" and not _paper_only_option(given, False) else None


def task_from_images(source: Path, target: Path, crop_size: int, note: Callable[[str], None]) -> Task:
    """Guess the task from a sample of both folders, and tell `note` what was seen."""
    from ttc_tools.tasks.recipe import DECODED_A_MINUTE
    from ttc_tools.tasks.survey import compare_folders
    from ttc_tools.training.corpus import PatchSampling, load_corpus

    glance = PatchSampling(128, min(crop_size, 48), 200 * 128**2, DECODED_A_MINUTE / 2)
    # Unreadable files are named once, when the folders are read for training.
    name, seen = compare_folders(
        *(load_corpus(folder, glance, 0, lambda _: None).patches for folder in (source, target))
    )
    note(f"Task: {name}. {seen} (--task overrides this.)")
    return task_named(name)
