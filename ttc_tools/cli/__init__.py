"""The `ttc` command: options, progress and exit codes. Commands import what they need when they run."""

import logging
import os
import sys
import warnings
from typing import Annotated

import typer

from ttc_tools import __version__
from ttc_tools.cli import applying, bundles, evaluating, generating, training
from ttc_tools.cli.output import say
from ttc_tools.errors import TtcError, reason

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("denoise")(applying.command("denoise", "Remove noise from images, with no settings needed."))
app.command("translate")(applying.command("monet", "Repaint images in another style: Monet's, or a bundle's."))
app.command("apply")(applying.command(None, "Apply any bundle to images."))
app.command("train")(training.train)
app.command("generate")(generating.generate)
app.command("eval")(evaluating.evaluate)
app.command("list")(bundles.list_bundles)
app.command("info")(bundles.info)
app.command("pull")(bundles.pull)
app.command("push")(bundles.push)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ttc {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Denoise, restyle and generate images with Trust the Critics."""


def main() -> None:
    # What the libraries would add is either said in our own words or of no use to the user.
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    for library in ("tifffile", "imagecodecs", "tifftools"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="ttc")
    except (TtcError, OSError, MemoryError) as error:
        place = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        say(f"Error: {error if isinstance(error, TtcError) else place + reason(error)}")
        sys.exit(1)
