"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ttc_tools.atomic import check_writable
from ttc_tools.errors import TtcError

BUNDLE_HELP = "A bundle file, a built-in name, or a Hub id (user/repo[@revision])."

Bundle = Annotated[str | None, Option("--bundle", "-b", metavar="BUNDLE", help=BUNDLE_HELP)]
Steps = Annotated[int | None, Option(help="Apply only the first so many critics.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Sheet = Annotated[Path | None, Option(help="Also write the result at several step counts, side by side.")]
Animate = Annotated[Path | None, Option(help="Also write the steps as a GIF or WebP animation.")]
Degrade = Annotated[
    list[str] | None,
    Option(
        help="Make the source from the target: noise:25, noise:5-50, noise:camera, blur:2, jpeg:30. May be repeated."
    ),
]


def check_figures(figures: list[Path | None], animation: Path | None, taken: list[Path], overwrite: bool) -> None:
    """Refuse, before any work, extra outputs that cannot be written or would land on another file of the run."""
    from ttc_tools.images.figures import check_animation
    from ttc_tools.images.files import format_of

    if animation:
        check_animation(animation)
    names = {path.resolve() for path in taken}
    for path in filter(None, [*figures, animation]):
        format_of(path)
        if path.resolve() in names:
            raise TtcError(f"{path} is given for two different things")
        names.add(path.resolve())
        check_writable(path, overwrite)
