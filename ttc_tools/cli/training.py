"""`ttc train`."""

import os
import shlex
import subprocess
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import ttc_tools
from ttc_tools.cli import generating, options
from ttc_tools.cli.output import print_result, say
from ttc_tools.tasks import Task
from ttc_tools.trainer import checkpoint_path


def _default_output(source: Path | None, target: Path | None, degrade: list[str] | None, task: str) -> Path:
    """Return a name for the bundle that says what it was trained on."""

    def name(path: Path) -> str:
        return path.stem if path.is_file() else path.resolve().name

    if source and not target:
        return Path(f"{name(source)}-denoiser.safetensors")
    if target and not source and not degrade and task != generating.TASK.name:
        return Path(f"{name(target)}-style.safetensors")
    start = name(source) if source else "-".join(degrade or ["noise"]).replace(":", "").replace("/", "")
    return Path(f"{start}-to-{name(target or Path())}.safetensors")


def _command_for(task: Task, output: Path) -> str:
    words = ["ttc", task.name, *(["IMAGE"] if task.suffix else []), "--bundle", str(output)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def train(
    source: Annotated[Path | None, Option(help="Images of the kind that you have: a folder or one file.")] = None,
    target: Annotated[Path | None, Option(help="Images of the kind that you want. A denoiser needs none.")] = None,
    paired: Annotated[bool, Option("--paired", help="Files of the same name show the same scene.")] = False,
    from_bundle: Annotated[
        str | None, Option("--from", help="The bundle to adapt, or scratch. Denoisers start from the built-in one.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Default: <source>-to-<target>.safetensors.")] = None,
    task: Annotated[str, Option(help="auto, denoise, translate or generate.")] = "auto",
    degrade: options.Degrade = None,
    minutes: Annotated[
        float | None, Option(help="The time for the whole run, from 0.3. Default: 3 to adapt, else 10.")
    ] = None,
    steps: Annotated[int | None, Option(help="How many critics. Default: 4 to denoise, 6 to translate.")] = None,
    plain: Annotated[
        bool, Option("--plain", help="The paper's objective and steps, with ttc's critics and optimiser.")
    ] = False,
    preset: Annotated[str, Option(help="default, or paper for the paper's critics and settings.")] = "default",
    size: Annotated[
        str, Option(help="small, or large for a GPU: larger batches, more patches, a wider denoiser.")
    ] = "small",
    resume: Annotated[
        bool, Option("--resume", help="Go on with a stopped run, or add steps to a finished one.")
    ] = False,
    overwrite: options.Overwrite = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    iterations: Annotated[int | None, Option(help="Minibatches for each critic, instead of --minutes.")] = None,
    refine_iterations: Annotated[int | None, Option(help="Minibatches of refinement; 0 for none.")] = None,
    batch_size: Annotated[int | None, Option(help="Crops in a minibatch, for each process.")] = None,
    crop_size: Annotated[int | None, Option(help="The side of a crop, a multiple of 16.")] = None,
    step_fraction: Annotated[float | None, Option(help="θ: a step's length as a share of W₁.")] = None,
    penalty_weight: Annotated[float | None, Option(help="λ: the gradient penalty's weight.")] = None,
    learning_rate: Annotated[float | None, Option(help="The optimiser's peak rate.")] = None,
    start_from: Annotated[str, Option(help="Generating: noise, or an untrained generator.")] = "noise",
) -> None:
    """Train a bundle on your own images."""
    arguments: dict[str, Any] = dict(locals())
    started = time.monotonic()
    path = arguments["output"] = output or _default_output(source, target, degrade, task)

    from ttc_tools.cli.watching import watching

    sheet = path.with_name(f"{path.stem}.preview.png")
    try:
        with watching(sheet if overwrite or resume or not sheet.exists() else None) as observer:
            model = ttc_tools.train(**arguments, observer=observer, started=started)
    except KeyboardInterrupt:
        say("Stopped. The same command with --resume goes on." if checkpoint_path(path).exists() else "Stopped.")
        raise Exit(130) from None
    if os.environ.get("RANK", "0") == "0":
        say(f"Saved {path}. To use it:")
        print_result(_command_for(model.kind, path))
