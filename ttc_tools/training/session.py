"""`train`: a run from its arguments to its bundle, fresh or resumed."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from ttc_tools.atomic import check_writable
from ttc_tools.bundles.file import read_bundle
from ttc_tools.bundles.manifest import Manifest
from ttc_tools.errors import TtcError
from ttc_tools.model import Model
from ttc_tools.training.checkpoint import Position, check_unchanged, checkpoint_path, read_checkpoint
from ttc_tools.training.checks import check_denoiser, stalled_after
from ttc_tools.training.corpus import fingerprint
from ttc_tools.training.events import Observer
from ttc_tools.training.job import Job
from ttc_tools.training.pools import reseed
from ttc_tools.training.preparing import prepare
from ttc_tools.training.ranks import agree, joined, rank, world_size
from ttc_tools.training.run import Diverged, Run
from ttc_tools.training.schedule import plan_stages
from ttc_tools.training.settings import read_request
from ttc_tools.transport.devices import is_out_of_memory, pick_device, precision

Location = str | os.PathLike[str]


def train(
    source: Location | None = None,
    target: Location | None = None,
    *,
    output: Location | None = None,
    device: str | torch.device = "auto",
    resume: bool = False,
    overwrite: bool = False,
    observer: Observer | None = None,
    started: float | None = None,
    **settings: Any,
) -> Model:
    """Train a stack that moves the images in `source` towards those in `target`.

    `settings` are the fields of `settings.Request`, named as the command's options are. With `output` the bundle is
    saved there, and checkpoints beside it. `started`, by time.monotonic(), backdates the start of `minutes`.
    Raises TtcError before any training if something is wrong, and afterwards if the run diverged or does harm.
    """
    started = started or time.monotonic()
    request, chosen = read_request(settings), pick_device(device, observer.note if observer is not None else None)
    if target is None:
        raise TtcError("give --target, the folder of images to learn from")
    path = None if output is None else Path(output)
    _check_output(path, resume, overwrite)
    with _training_mode(chosen), joined(chosen):
        observer = observer if observer is not None and rank() == 0 else Observer()
        folders = {"source": None if source is None else Path(source), "target": Path(target)}
        job = prepare(request, folders["source"], Path(target), chosen, observer.note)
        record = msgspec.json.decode(msgspec.json.encode(job.settings)) | {"ranks": world_size()}
        record |= {f"{name}_images": fingerprint(folder)[:16] for name, folder in folders.items() if folder}
        position, saved = _resumed(path, job, record) if path and resume else (Position(record), {})
        if agree(position.elapsed + position.stage, chosen) - (position.elapsed + position.stage):
            raise TtcError("cannot resume: every machine needs the same checkpoint; put the output on a shared disk")
        run = Run(job, position, saved, observer)
        observer.note(_announcement(job, position))
        try:
            run.complete(started, path and checkpoint_path(path))
        except Diverged as error:
            _drop_checkpoint(path)
            kept = "no critic was good yet"
            if len(run.stack):
                kept = f"the {len(run.stack)} good critics are in {path}" if path else "output= would keep the rest"
                _save(_finished(run, refined=False), path)
            raise TtcError(f"training diverged at {error}; {kept}. Try a lower --learning-rate") from None
        try:
            _review(run, observer)
        except TtcError as error:
            _drop_checkpoint(path)
            raise TtcError(f"no bundle was written: {error}") from None
        model = _finished(run, refined=job.settings.refine_iterations != 0)
        _save(model, path)
        _drop_checkpoint(path)
    return model


@contextmanager
def _training_mode(device: torch.device) -> Iterator[None]:
    """What training needs of torch's global state, put back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context(precision(device, exact=False))
        torch.set_flush_denormal(True)  # tiny gradients would otherwise slow a CPU several times over
        stack.callback(torch.set_flush_denormal, False)
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise TtcError(f"{device} is out of memory; try a smaller --batch-size or --crop-size") from error


def _check_output(path: Path | None, resume: bool, overwrite: bool) -> None:
    if resume and (path is None or overwrite):
        raise TtcError("--resume needs an output to go on with, and cannot go with --overwrite")
    if path is not None:
        if not resume and not overwrite and checkpoint_path(path).exists():
            raise TtcError(
                f"{checkpoint_path(path)} holds an unfinished run; use --resume, or --overwrite to start again"
            )
        check_writable(path, resume or overwrite)


def _resumed(path: Path, job: Job, record: dict[str, Any]) -> tuple[Position, dict[str, Tensor]]:
    """From the checkpoint, or else from the finished bundle. A run killed before it saved either starts afresh."""
    if checkpoint_path(path).exists():
        position, saved = read_checkpoint(checkpoint_path(path))
        check_unchanged(position.settings, record)
        return position, saved
    if not path.exists():
        return Position(record), {}
    manifest, tensors = read_bundle(path)
    extends = job.settings.steps > manifest.steps
    if extends and "refine" in manifest.phases:
        raise TtcError(f"cannot add steps to {path}: its critics were refined together")
    check_unchanged(manifest.settings, record, ("steps", "minutes") if extends else ())
    stages = plan_stages(job)
    done = manifest.steps + job.architecture.blind if extends else len(stages)
    lists = {name: list(getattr(manifest, name)) for name in ("step_sizes", "w1", "held_out_w1")}
    last = f"critics.{manifest.steps - 1}."
    saved = {f"stack.{name}": torch.tensor(tensor) for name, tensor in tensors.items()}
    saved |= {f"critic.{name.removeprefix(last)}": saved[f"stack.{name}"] for name in tensors if name.startswith(last)}
    return Position(record, done, **lists), saved  # type: ignore[arg-type]


def _announcement(job: Job, position: Position) -> str:
    settings, where = job.settings, str(job.device) + (f" × {world_size()}" if world_size() > 1 else "")
    verb = "Resuming" if position.stage or position.iteration else "Training"
    if settings.minutes is None:
        return f"{verb} {settings.steps} steps of {settings.iterations} iterations on {where}."
    minutes = max(settings.minutes - position.elapsed / 60, 0)
    return (
        f"{verb} {settings.steps} steps on {where}. This will take about {minutes:.3g} minutes (--minutes sets that)."
    )


def _review(run: Run, observer: Observer) -> None:
    job = run.job
    if job.settings.makes_pairs:
        reseed(job.device, job.settings.seed, "check")
        observer.note(check_denoiser(job, run.denoised, run.affordable(96) // 2))
    elif job.settings.task != "denoise" and (step := stalled_after(run.position.w1, run.position.held_out_w1)):
        observer.note(f"More steps stopped helping after step {step}: W₁ is near zero, on held-out images too.")


def _finished(run: Run, refined: bool) -> Model:
    job, position = run.job, run.position
    ran = {"harvest": job.harvests, "judge": job.architecture.blind, "transport": True, "refine": refined}
    manifest = msgspec.convert(
        {
            "task": job.settings.task,
            "architecture": job.architecture,
            "step_sizes": position.step_sizes,
            "w1": position.w1,
            "held_out_w1": position.held_out_w1,
            "phases": [phase for phase, did in ran.items() if did],
            "intensity": (job.source or job.target).intensity,
            "priming": job.settings.priming,
            "generator": run.stack.generator is not None,
            "settings": position.settings,
        },
        Manifest,
    )
    return Model(
        manifest, {name: value.half().cpu().numpy() for name, value in run.stack.state_dict().items()}, job.device
    )


def _save(model: Model, path: Path | None) -> None:
    if path is not None and rank() == 0:
        model.save(path)


def _drop_checkpoint(path: Path | None) -> None:
    if path is not None and rank() == 0:
        checkpoint_path(path).unlink(missing_ok=True)
