"""`ttc eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from ttc_tools.atomic import check_writable
from ttc_tools.cli import options
from ttc_tools.cli.loading import open_model
from ttc_tools.cli.output import print_table, say
from ttc_tools.errors import TtcError, require_extra


def evaluate(
    target: Annotated[Path, Option(help="The clean images, or the style to compare with.")],
    source: Annotated[Path | None, Option(help="Images to apply the bundle to.")] = None,
    bundle: options.Bundle = None,
    degrade: options.Degrade = None,
    steps: Annotated[str | None, Option(help="Step counts to score, such as 4,12,30.")] = None,
    unpaired: Annotated[bool, Option("--unpaired", help="KID and FID even if file names match.")] = False,
    baseline: Annotated[bool, Option("--baseline", help="Also score adversarial regularisation.")] = False,
    plot: Annotated[Path | None, Option(help="Also plot the scores, as PNG, SVG or PDF.")] = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> None:
    """Score a bundle by step: PSNR and SSIM for pairs, KID and FID for unpaired folders."""
    from ttc_tools.evaluation.report import LABELS, check_plot

    if steps is not None and not all(part.strip().isdecimal() for part in steps.split(",")):
        raise TtcError(f"steps must be whole numbers with commas between, such as 4,12,30, not {steps}")
    if plot:
        check_plot(plot)
        check_writable(plot, overwrite)
    asked = [int(part) for part in steps.split(",")] if steps else []
    model, announcement = open_model(bundle, None, device, max(asked, default=None))
    if (source is not None) + bool(degrade) != bool(model.kind.suffix):
        raise TtcError("give either --source or --degrade; or neither, for a bundle that generates")
    stops = [model.count_steps(count) for count in asked]

    require_extra("skimage", "eval", "scoring")
    from ttc_tools.evaluation.paired import evaluate_pairs, names_match
    from ttc_tools.evaluation.unpaired import evaluate_folders

    # A style has no right answer for a picture, and its two folders may both be numbered from 1.
    if not degrade and (source is None or unpaired or not model.kind.restores or not names_match(source, target)):
        if baseline or (model.kind.restores and not unpaired):
            raise TtcError("PSNR needs images of the same names in both folders; --unpaired gives KID and FID")
        report = evaluate_folders(model, source, target, stops, seed)
    else:
        report = evaluate_pairs(model, source, target, tuple(degrade or ()), stops, baseline, seed)
    say(
        f"{announcement} Scored {report.images} images"
        + "".join(f"; {key}: {value}" for key, value in report.about.items())
    )
    if plot:
        report.plot(plot)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
        return
    names = [name for name in report.rows[0] if name != "step"]
    rows = {str(row["step"]): row for row in report.rows} | ({"baseline": report.baseline} if report.baseline else {})
    lines = [[step, *(f"{row[name]:.3f}" for name in names)] for step, row in rows.items()]
    print_table([["Step", *(LABELS[name] for name in names)], *lines])
