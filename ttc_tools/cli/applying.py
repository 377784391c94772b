"""`ttc denoise`, `ttc translate` and `ttc apply`."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ttc_tools.cli import options
from ttc_tools.cli.loading import open_model
from ttc_tools.cli.output import progress, result, say
from ttc_tools.errors import TtcError

if TYPE_CHECKING:
    from ttc_tools.batch import Batch, Outcome
    from ttc_tools.plan import Plan


def command(default_bundle: str | None, summary: str) -> Callable[..., None]:
    def apply(
        inputs: Annotated[list[Path], Argument(help="Image files or folders.")],
        output: Annotated[
            str | None, Option("--output", "-o", metavar="PATH", help="A file, or a folder to mirror into.")
        ] = None,
        bundle: options.Bundle = None,
        steps: options.Steps = None,
        strength: Annotated[float, Option(help="Scales the effect, from 0 (none) to 4.")] = 1.0,
        sigma: Annotated[float | None, Option(help="Denoising: the noise's deviation out of 255, not judged.")] = None,
        stroke: Annotated[float, Option(help="Translating: the size of the strokes, from 0.25 to 8.")] = 1.0,
        seed: options.Seed = 0,
        value_range: Annotated[
            tuple[float, float] | None, Option(metavar="BLACK WHITE", help="If not the type's own, or 0 to 1.")
        ] = None,
        residual: Annotated[Path | None, Option(help="Also write what was removed; exact in a TIFF.")] = None,
        sheet: options.Sheet = None,
        animate: options.Animate = None,
        strip_metadata: Annotated[bool, Option("--strip-metadata", help="Drop location, EXIF, XMP and text.")] = False,
        overwrite: options.Overwrite = False,
        max_megapixels: Annotated[float, Option(help="Refuse files larger than this.")] = 500,
        tile: Annotated[int | None, Option(help="The side of a tile; changes memory, not the result.")] = None,
        device: options.Device = "auto",
    ) -> None:
        model, announcement = open_model(bundle, default_bundle, device, steps)

        from ttc_tools.batch import SUFFIXES, Batch, Extras
        from ttc_tools.images.folders import describe_passed_over
        from ttc_tools.model import Options
        from ttc_tools.plan import make_plan

        chosen = Options(
            steps=steps, strength=strength, sigma=sigma, stroke=stroke, seed=seed, value_range=value_range, tile=tile
        )
        batch = Batch(model, chosen, overwrite, strip_metadata, max_megapixels, Extras(residual, sheet, animate))
        plan = make_plan(inputs, output, SUFFIXES[model.task])
        pairs = list(plan.pairs.values())
        if plan.passed_over:
            say(f"Note: {describe_passed_over(plan.passed_over)}.")
        if residual or sheet or animate:
            if len(pairs) != 1:
                raise TtcError("--residual, --sheet and --animate take one input image")
            options.check_figures([residual, sheet], animate, list(pairs[0]), overwrite)
        if "TORCHELASTIC_RUN_ID" in os.environ:
            pairs = pairs[int(os.environ["RANK"]) :: int(os.environ["WORLD_SIZE"])]
        _run(batch, plan, pairs, announcement)

    apply.__doc__ = summary
    return apply


def _report(outcome: "Outcome") -> None:
    for message in outcome.messages:
        say(f"Error: {message}" if outcome.status == "failed" else f"Note: {outcome.output}: {message}")
    if outcome.status == "written":
        result(outcome.output)


def _run(batch: "Batch", plan: "Plan", pairs: list[tuple[Path, Path]], announcement: str) -> None:
    counts: Counter[str] = Counter()
    # Closing drops the files that are queued for other threads, so that Ctrl-C stops at once.
    with progress(quiet_at_first=True) as show, closing(batch.run(plan, pairs)) as outcomes:
        show(f"{announcement} 0/{len(pairs)}", 0)
        for outcome in outcomes:
            counts[outcome.status] += 1
            _report(outcome)
            show(f"{announcement} {counts.total()}/{len(pairs)}", counts.total() / len(pairs))
    if len(pairs) > 1 or not counts["failed"]:  # one bad file gets its one line
        words = {"written": "written", "skipped": "skipped as already done", "failed": "failed"}
        say(f"{announcement} {', '.join(f'{counts[key]} {word}' for key, word in words.items() if counts[key])}.")
    if counts["failed"]:
        raise Exit(1)
