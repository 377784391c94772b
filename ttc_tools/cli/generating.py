"""`ttc generate`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from ttc_tools.atomic import check_writable
from ttc_tools.cli import options
from ttc_tools.cli.loading import open_model
from ttc_tools.cli.output import print_result, say
from ttc_tools.tasks import TASKS

TASK = TASKS["generate"]
_MOST_SHOWN = 64


def generate(
    count: Annotated[int, Option("--count", "-n", help="How many images.")] = 16,
    output: Annotated[Path, Option("--output", "-o", help="A folder, which gets one PNG for each.")] = Path(
        "generated"
    ),
    bundle: options.Bundle = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    log_density: Annotated[bool, Option("--log-density", help="Print each image's log-density, in nats.")] = False,
    sheet: options.Sheet = None,
    animate: options.Animate = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> None:
    """Generate images from noise, and write each as a PNG."""
    model, announcement = open_model(bundle, TASK, device, steps)

    import numpy as np

    from ttc_tools.images import figures
    from ttc_tools.images.memory import page_of

    model.sample(min(count, 1), seed, steps=0)  # refuses a bad bundle, count or seed before the files are looked at
    paths = [output / f"{index:05}.png" for index in range(count)]
    for path in paths:
        check_writable(path, overwrite)
    options.check_figures([sheet], animate, paths, overwrite)
    densities = model.log_density(count, seed, steps).tolist() if log_density else None
    for index, (path, image) in enumerate(
        zip(paths, model.sample(count, seed, steps).movedim(1, -1).numpy(), strict=True)
    ):
        figures.write_image(path, page_of(image).as_type(np.uint8).pixels[0])
        print_result(f"{path}  {densities[index]:.3f}" if densities else path)
    if sheet or animate:
        side = math.isqrt(min(count, _MOST_SHOWN))
        path_taken = model.sample_trajectory(side**2, range(model.count_steps(steps) + 1), seed)
        frames = [figures.make_grid(batch.movedim(1, -1).unflatten(0, (side, side)).numpy()) for batch in path_taken]
        figures.write_steps(frames, sheet, animate)
    say(f"{announcement} {count} written.")
