"""`ttc export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ttc_tools.atomic import check_writable
from ttc_tools.cli import options
from ttc_tools.cli.loading import open_model
from ttc_tools.cli.output import print_result
from ttc_tools.errors import TtcError


def export(
    bundle: Annotated[str, Argument(help=options.BUNDLE_HELP)],
    output: Annotated[Path, Argument(metavar="MODEL.onnx")],
    steps: options.Steps = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a bundle as one ONNX graph, for images of any height and width."""
    if output.suffix.lower() != ".onnx":
        raise TtcError(f"cannot write {output}: use .onnx")
    check_writable(output, overwrite)
    open_model(bundle, None, "cpu", steps)[0].export(output, steps)
    print_result(output)
