"""`ttc apply`, and the command of each task that takes images."""

import inspect
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ttc_tools.cli import options
from ttc_tools.cli.loading import open_model, open_style
from ttc_tools.cli.output import format_time, print_result, progress, say
from ttc_tools.errors import OVERRIDE, TtcError
from ttc_tools.images import MAX_MEGAPIXELS
from ttc_tools.tasks import Task, image_tasks

if TYPE_CHECKING:
    from ttc_tools.batch.plan import Plan
    from ttc_tools.batch.runner import Batch, Outcome

_FOR_RESTORING = {
    "residual": "Also write what was removed; exact in a TIFF.",
    "noise_map": "Also write the noise's deviation at each pixel; exact in a TIFF.",
}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _own_options(tasks: list[Task]) -> list[inspect.Parameter]:
    """Return the command's parameters for the options that belong to these tasks."""
    found: dict[str, tuple[Any, Any]] = {}
    for field in (field for task in tasks for field in fields(task.options)):
        if command_line := field.metadata["command_line"]:
            flags = _flag(field.name) + f"/{_flag(f'no_{field.name}')}" * (field.type == bool | None)
            found[field.name] = Annotated[field.type, Option(flags, **command_line)], field.default
    if any(task.restores for task in tasks):
        found |= {name: (Annotated[Path | None, Option(help=text)], None) for name, text in _FOR_RESTORING.items()}
    if any(task.imitates for task in tasks):
        found["style"] = Annotated[Path | None, Option(help="A painting, or a folder, to learn from first.")], None
    keyword = inspect.Parameter.KEYWORD_ONLY
    return [inspect.Parameter(name, keyword, annotation=kind, default=value) for name, (kind, value) in found.items()]


def _check_inputs(inputs: list[Path], output: str | None, task: Task, depth: str | None) -> None:
    """Raise TtcError if the inputs or the output are wrong, before any time is spent on learning a style."""
    from ttc_tools.batch.plan import make_plan

    make_plan(inputs, output, task.suffix, depth, keeps_raw=False)
    if not any(path.exists() for path in inputs):
        raise TtcError(f"cannot read {inputs[0]}: no such file")


def make_command(task: Task | None) -> Callable[..., None]:
    """Return the command for a task. With no task, it takes any bundle and every task's options."""

    def apply(
        *,
        inputs: Annotated[list[Path], Argument(help="Images, videos or folders.")],
        output: Annotated[
            str | None, Option("--output", "-o", metavar="PATH", help="A file, or a folder to mirror into.")
        ] = None,
        bundle: options.Bundle = None,
        sheet: options.Sheet = None,
        animate: options.Animate = None,
        depth: Annotated[
            str | None, Option(metavar="8|16|float", help="The output's depth, if not the input's.")
        ] = None,
        axes: Annotated[
            str | None, Option(help="Name the file's dimensions: YXC for dyes stored as RGB, TYX for unnamed pages.")
        ] = None,
        start: Annotated[float | None, Option(metavar="SECONDS", help="Begin a video so far in.")] = None,
        duration: Annotated[float | None, Option(metavar="SECONDS", help="Take only so much of a video.")] = None,
        strip_metadata: Annotated[bool, Option("--strip-metadata", help="Drop location, EXIF, XMP and text.")] = False,
        overwrite: options.Overwrite = False,
        max_megapixels: Annotated[
            float, Option(help="Refuse images, or planes of a stack, larger than this.")
        ] = MAX_MEGAPIXELS,
        device: options.Device = "auto",
        **own: Any,
    ) -> None:
        from ttc_tools.images.axes import check_axes
        from ttc_tools.images.depth import parse_depth
        from ttc_tools.images.excerpts import parse_excerpt

        parse_depth(depth)
        check_axes(axes)
        excerpt = parse_excerpt(start, duration)
        style, started = own.pop("style", None), time.monotonic()
        if style and bundle:
            raise TtcError("give either --style or --bundle, not both")
        figures = {name: own.pop(name, None) for name in _FOR_RESTORING} | {"sheet": sheet}
        if style:  # whatever is wrong should be said before the training, not after
            imitator = next(each for each in image_tasks() if each.imitates)
            imitator.read_options(own)
            _check_inputs(inputs, output, imitator, depth)
            model, announcement = open_style(style, device, started)
        else:
            model, announcement = open_model(bundle, task, device, own["steps"])

        from ttc_tools.batch.runner import Batch, Extras
        from ttc_tools.images.folders import describe_passed_over

        extras = Extras(**figures, animation=animate)
        batch = Batch(
            model, model.read_options(own), overwrite, strip_metadata, max_megapixels, extras, depth, axes, excerpt
        )
        plan = batch.plan(inputs, output)
        pairs = list(plan.pairs.values())
        if plan.passed_over:
            say(f"Note: {describe_passed_over(plan.passed_over)}.")
        if extras != Extras():
            if len(pairs) != 1:
                name = next((name for name, path in figures.items() if path), "animate")
                raise TtcError(f"{_flag(name)} takes one input image")
            options.check_figures(list(figures.values()), animate, list(pairs[0]), overwrite)
        if "TORCHELASTIC_RUN_ID" in os.environ:
            pairs = pairs[int(os.environ["RANK"]) :: int(os.environ["WORLD_SIZE"])]
        _run(batch, plan, pairs, announcement)

    shared = list(inspect.signature(apply).parameters.values())[:-1]
    parameters = [*shared[:3], *_own_options([task] if task else image_tasks()), *shared[3:]]
    apply.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    apply.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    apply.__doc__ = task.summary if task else "Apply any bundle to images."
    return apply


def _report(outcome: "Outcome") -> None:
    """Print what became of one file."""
    from ttc_tools.batch.runner import NO_NOISE

    for message in outcome.messages if outcome.status != "skipped" else ():  # The last line counts those.
        message += f"; {OVERRIDE}" * (message == NO_NOISE)
        say(f"Error: {message}" if outcome.status == "failed" else f"Note: {outcome.output}: {message}")
    if outcome.status == "written":
        print_result(outcome.output)
    if found := [each for each in outcome.noise if each]:
        span = " to ".join(
            dict.fromkeys(f"{each:.3g}" if each < 1000 else f"{each:.0f}" for each in (min(found), max(found)))
        )
        clean = len(outcome.noise) - len(found)
        say(
            f"{outcome.output}: noise σ {span}"
            + f"; no noise found in {clean} of {len(outcome.noise)} planes" * bool(clean)
        )


def _run(batch: "Batch", plan: "Plan", pairs: list[tuple[Path, Path]], announcement: str) -> None:
    """Run a batch with a progress bar, print the count of its outcomes, and exit with 1 if any failed."""
    counts, began = Counter[str](), time.monotonic()
    # Closing drops the files that are queued for other threads, so that Ctrl-C stops at once.
    with progress(quiet_at_first=True) as show, closing(batch.run(plan, pairs)) as outcomes:

        def advance(share: float = 0, frames: int = 0) -> None:
            within, seconds = "", time.monotonic() - began
            if frames:  # A stream that was recorded live may not say how long it is.
                within = f" and {share:.0%}" * bool(share) + f", {frames / seconds:.3g} frames a second"
                within += f", {format_time(seconds * (1 - share) / share)} left" if share else ""
            show(f"{announcement} {counts.total()}/{len(pairs)}{within}", (counts.total() + share) / max(len(pairs), 1))

        batch.on_progress = advance
        advance()
        for outcome in outcomes:
            counts[f"skipped as {outcome.messages[0]}" if outcome.status == "skipped" else outcome.status] += 1
            _report(outcome)
            began = time.monotonic()
            advance()
    if len(pairs) > 1 or not counts["failed"]:  # one bad file gets its one line
        tally = (f"{count} {status}" for status, count in sorted(counts.items(), reverse=True))
        say(f"{announcement} {', '.join(tally)}.")
    if counts["failed"]:
        raise Exit(1)
