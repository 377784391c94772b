"""Running a task's recipe, new or resumed, and making a bundle of the result."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from torch import Tensor

from ttc_tools.bundles.file import Tensors, read_bundle, seal
from ttc_tools.bundles.manifest import PALETTES, Manifest
from ttc_tools.bundles.names import built_in
from ttc_tools.bundles.steps import with_steps
from ttc_tools.errors import TtcError
from ttc_tools.model import Model
from ttc_tools.runtime.devices import is_out_of_memory, pick_device
from ttc_tools.runtime.precision import precision
from ttc_tools.tasks import Task
from ttc_tools.tasks.choosing import default_base, task_from_images
from ttc_tools.tasks.recipe import Recipe
from ttc_tools.training.checkpoint import Position, check_unchanged, read_checkpoint
from ttc_tools.training.corpus import fingerprint
from ttc_tools.training.events import Observer
from ttc_tools.training.pools import reseed
from ttc_tools.training.presets import resolve_settings
from ttc_tools.training.ranks import broadcast, process_group, rank, world_size
from ttc_tools.training.run import Run
from ttc_tools.training.stages import Diverged
from ttc_tools.transport.stack import Stack

_HISTORY = ("step_sizes", "w1", "held_out_w1", "phases")  # A run's position and its manifest both hold these.


class Output(NamedTuple):
    """Says where a run writes its bundle and its checkpoint, and whether it goes on from what is there."""

    bundle: Path
    checkpoint: Path
    resume: bool


class Inputs(NamedTuple):
    """Says what a run learns from, and what it starts from."""

    source: Path | None
    target: Path | None
    base: tuple[Manifest, Tensors] | None  # the bundle that the user named to start from
    from_scratch: bool


def _make_recipe(
    task: Task | None, given: dict[str, Any], inputs: Inputs, device: torch.device, observer: Observer
) -> tuple[Recipe, dict[str, Any]]:
    """Return the task's recipe with its images loaded, and the bundle's record of the run, which has no path."""
    source, target, base, from_scratch = inputs
    if task is None:
        assert source is not None and target is not None
        task = task_from_images(source, target, given.get("crop_size", 48), observer.note)
    if not base and not from_scratch and (name := default_base(task, given)):
        base = read_bundle(built_in()[name])
    settings, start = resolve_settings(task.name, ({"steps": base[0].steps} if base else {}) | given, bool(base)), None
    if base:
        start = task.applier.from_bundle(*with_steps(*base, settings.steps))
        start.stack.to(device)
    recipe = task.recipe(settings, source, target, start, device, observer.note)
    record = recipe.settings.to_record() | {"ranks": world_size()}
    record |= {"starting_bundle": base[0].sha256[:16]} if base else {}
    sides = {"source": source, "target": target}
    return recipe, record | {f"{name}_images": fingerprint(at)[:16] for name, at in sides.items() if at}


def train_bundle(
    task: Task | None,
    given: dict[str, Any],
    inputs: Inputs,
    output: Output | None,
    device_name: str | torch.device,
    observer: Observer,
    started: float,
) -> Model:
    """Train with checked settings, save the bundle if there is an `output`, and return its model.

    With no `task`, it is guessed from the images. `started` is when the budget began, by `time.monotonic`.
    """
    device = pick_device(device_name, observer.note)
    with _training_mode(device), process_group(device):
        observer = observer if rank() == 0 else Observer()
        recipe, record = _make_recipe(task, given, inputs, device, observer)
        position, saved, extends = Position(record), dict[str, Tensor](), False
        if output and output.resume and output.checkpoint.exists():
            position, saved = read_checkpoint(output.checkpoint)
            check_unchanged(position.settings, record, may_change=("ranks",))
        elif output and output.resume and output.bundle.exists():
            manifest, tensors = read_bundle(output.bundle)
            if manifest.palette != ("palette" in recipe.helpers()):
                raise TtcError(
                    f"cannot resume {output.bundle}: it was trained in another way; start from it with --from"
                )
            if not (extends := _extends(manifest, record, output.bundle)):
                return Model(manifest, tensors, device)
            recipe.architecture = manifest.architecture
            history: dict[str, Any] = {name: [*getattr(manifest, name)] for name in _HISTORY}
            position = Position(record, minibatches=manifest.settings.get("minibatches", 0), **history)
            saved = {f"stack.{name}": torch.tensor(tensor) for name, tensor in tensors.items()}
        reseed(device, recipe.settings.seed, "helpers")
        stack = Stack(recipe.architecture, position.step_sizes, recipe.helpers()).to(device)
        return _complete(recipe, Run(stack, recipe.settings, position, saved, observer), output, started, extends)


def _extends(manifest: Manifest, record: dict[str, Any], path: Path) -> bool:
    """Return whether a finished run is to get more steps. Raises TtcError if anything else has changed."""
    extends = record["steps"] > manifest.steps
    if extends and ("refine" in manifest.phases or manifest.architecture.estimator):
        raise TtcError(f"cannot add steps to {path}: its critics were refined together, or go with a noise estimator")
    check_unchanged(manifest.settings, record, ("ranks", "steps", "minutes") if extends else ("ranks",))
    return extends


def _complete(recipe: Recipe, run: Run, output: Output | None, started: float, extends: bool) -> Model:
    """Run the stages that are left, review the result and save it. With `extends`, a finished stack gets more steps."""
    position, stages = run.position, recipe.stages(run)
    if extends:
        position.stage = [n for n, stage in enumerate(stages) if stage.phase == "transport"][len(run.stack)]
    if broadcast(position.elapsed + position.stage, run.device) - (position.elapsed + position.stage):
        raise TtcError("cannot resume: every machine needs the same checkpoint; put the output on a shared disk")
    run.observer.note(_announcement(run, adapts=recipe.base is not None))
    try:
        run.complete(stages, started, output.checkpoint if output else None)
    except Diverged as error:
        kept = "no critic was good yet"
        if len(run.stack):
            kept = (
                f"the {len(run.stack)} good critics are in {output.bundle}" if output else "output= would keep the rest"
            )
        _close(output, _to_model(recipe, run) if len(run.stack) else None)
        raise TtcError(f"training diverged at {error}; {kept}. Try a lower --learning-rate") from None
    recipe.finish(run)
    trained = _to_model(recipe, run)
    try:
        recipe.review(run)
    except TtcError as error:
        _set_aside(output, trained, run.observer)
        _close(output, None)
        raise TtcError(f"no bundle was written: {error}") from None
    if recipe.reverted:
        _set_aside(output, trained, run.observer)
    model = _to_model(recipe, run)
    _close(output, model)
    return model


@contextmanager
def _training_mode(device: torch.device) -> Iterator[None]:
    """Set torch's global state as training needs it inside the block, and put it back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context(precision(device, "tf32", repeatable=False))
        stack.callback(torch.set_flush_denormal, not torch.tensor(1e-30, dtype=torch.float32).mul(1e-10).item())
        torch.set_flush_denormal(True)  # tiny gradients would otherwise slow a CPU several times over
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise TtcError(f"{device} is out of memory; try a smaller --batch-size or --crop-size") from error


def _announcement(run: Run, adapts: bool) -> str:
    """Return the line that tells the user what the run will do, and how long that will take."""
    settings, position = run.settings, run.position
    where = str(run.device) + (f" × {world_size()}" if world_size() > 1 else "")
    verb = "Resuming" if position.stage or position.iteration else "Adapting" if adapts else "Training"
    if settings.minutes is None and adapts and settings.refine_iterations:
        return f"{verb} {settings.steps} steps for {settings.refine_iterations} iterations on {where}."
    if settings.minutes is None:
        return f"{verb} {settings.steps} steps of {settings.iterations} iterations on {where}."
    minutes = max(settings.minutes - position.elapsed / 60, 0)
    about = f"{minutes:.3g} minute{'s' * (minutes != 1)}"
    return f"{verb} {settings.steps} steps on {where}. This will take about {about} (--minutes sets that)."


def _to_model(recipe: Recipe, run: Run) -> Model:
    """Return a run's stack as a model, with a manifest and weights in float16."""
    position = run.position
    fields = {
        "task": run.settings.task,
        "architecture": recipe.architecture,
        "intensity": recipe.intensity,
        "priming": recipe.priming,
        **{name: run.stack.helper(name) is not None for name in ("generator", *PALETTES)},
        "held_light": recipe.held_light,
        "recommended_steps": recipe.recommended_steps,
        "settings": position.settings | {"minibatches": position.minibatches},
        **{name: getattr(position, name) for name in _HISTORY},
    }
    tensors = {name: value.half().cpu().numpy() for name, value in run.stack.state_dict().items()}
    return Model(seal(msgspec.convert(fields, Manifest), tensors), tensors, run.device)


def _set_aside(output: Output | None, model: Model, observer: Observer) -> None:
    """Save weights that the review turned down, since it can be wrong and they may have taken hours."""
    if output and rank() == 0:
        path = output.bundle.with_name(f"{output.bundle.stem}.rejected-{model.manifest.sha256[:8]}.safetensors")
        model.save(path)
        observer.note(f"The weights that were turned down are in {path}.")


def _close(output: Output | None, model: Model | None) -> None:
    """Save the model, if there is one, and remove the checkpoint."""
    if output and rank() == 0:
        if model:
            model.save(output.bundle)
        output.checkpoint.unlink(missing_ok=True)
