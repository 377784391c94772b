"""The `ttc` command: options, progress and exit codes. Commands import what they need when they run."""

import sys
from typing import Annotated

import typer

from ttc_tools import __version__
from ttc_tools.cli import applying, bundles, evaluating, exporting, generating, training, tuning
from ttc_tools.cli.output import say
from ttc_tools.errors import TtcError, describe_error
from ttc_tools.tasks import image_tasks

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for task in image_tasks():
    app.command(task.name)(applying.make_command(task))
app.command("apply")(applying.make_command(None))
app.command("train")(training.train)
app.command(generating.TASK.name, help=generating.TASK.summary)(generating.generate)
app.command("eval")(evaluating.evaluate)
app.command("export")(exporting.export)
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
    """Run the command. An error that the user can put right is one line on stderr, and exit code 1."""
    tuning.quieten_libraries()
    tuning.keep_freed_memory()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with tuning.tidying_on_signals():
            app(prog_name="ttc")
    except (TtcError, OSError, MemoryError) as error:
        place = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        say(f"Error: {error if isinstance(error, TtcError) else place + describe_error(error)}")
        sys.exit(1)
