"""Opening the bundle that a command was given."""

from pathlib import Path
from typing import TYPE_CHECKING

from ttc_tools.bundles.names import built_in, locate, public_name
from ttc_tools.cli.output import say
from ttc_tools.errors import TtcError
from ttc_tools.tasks import Task, task_named

if TYPE_CHECKING:
    from ttc_tools.model import Model


def open_model(bundle: str | None, task: Task | None, device: str, steps: int | None = None) -> tuple["Model", str]:
    """Return the model that a command was given, and a line that names it.

    With a `task`, only its bundles will do, and no file stands in for its default one.
    """
    from ttc_tools.bundles.file import read_bundle

    if bundle is not None:
        path = locate(bundle)
    elif task is not None:
        bundle, path = task.default_bundle, built_in()[task.default_bundle]
    else:
        raise TtcError("give --bundle; ttc list shows the ones at hand")
    manifest, tensors = read_bundle(path, bundle)
    if task and (made_for := task_named(manifest.task)) is not task:
        raise TtcError(f"{bundle} is made to {made_for.name} and cannot {task.name}; use ttc {made_for.name}")

    from ttc_tools.model import Model
    from ttc_tools.runtime.devices import pick_device

    model = Model(manifest, tensors, pick_device(device, say))
    model.public_name = public_name(bundle, path)
    if steps is not None and steps > model.count_steps(steps):
        say(f"{bundle} has only {model.steps} steps, so all of them are applied.")
    name = f"the built-in {bundle} bundle" if path in built_in().values() else bundle
    return model, f"Using {name}, {model.count_steps(steps)} steps, on {model.device}."


def open_style(pictures: Path, device: str, started: float) -> tuple["Model", str]:
    """Return the model for the style of some pictures, learning it first if need be, and a line that names it."""
    from ttc_tools.cli.watching import watching
    from ttc_tools.trainer.styles import style

    with watching(None) as observer:
        model = style(pictures, device, observer=observer, started=started)
    return model, f"Using the style of {pictures} on {model.device}."
