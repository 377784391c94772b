"""Opening the bundle that a command was given."""

from typing import TYPE_CHECKING

from ttc_tools.bundles.names import built_in, locate
from ttc_tools.cli.output import say
from ttc_tools.errors import TtcError

if TYPE_CHECKING:
    from ttc_tools.model import Model


def open_model(bundle: str | None, default: str | None, device: str, steps: int | None = None) -> tuple["Model", str]:
    """The model, and a line that names it. No file can stand in for a command's default."""
    from ttc_tools.bundles.file import read_bundle

    if bundle is not None:
        path = locate(bundle)
    elif default is not None:
        bundle, path = default, built_in()[default]
    else:
        raise TtcError("give --bundle; ttc list shows the ones at hand")
    contents = read_bundle(path, bundle)

    from ttc_tools.model import Model
    from ttc_tools.transport.devices import pick_device

    model = Model(*contents, pick_device(device, say))
    if steps is not None and steps > model.count_steps(steps):
        say(f"{bundle} has only {model.steps} steps, so all of them are applied.")
    name = f"the built-in {bundle} bundle" if path in built_in().values() else bundle
    return model, f"Using {name}, {model.count_steps(steps)} steps, on {model.device}."
