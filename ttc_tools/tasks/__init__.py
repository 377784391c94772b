"""The tasks. Each is a package with three entry points: `options`, `applying`, and the `recipe` for training."""

from dataclasses import dataclass, fields
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ttc_tools.errors import TtcError

if TYPE_CHECKING:
    from ttc_tools.tasks.applying import Applier
    from ttc_tools.tasks.options import Options
    from ttc_tools.tasks.recipe import Recipe


@dataclass(frozen=True)
class Task:
    """Describes a task as far as that needs no torch, and imports its parts on demand."""

    name: str  # of its command and its package too
    default_bundle: str
    summary: str
    suffix: str = ""  # for an output beside its input. A task without one takes no images.
    restores: bool = False  # each input has one right answer, from which it differs by a residual
    imitates: bool = False  # one picture is enough to train it on

    def _member(self, module: str, name: str) -> Any:
        return getattr(import_module(f"{__name__}.{self.name}.{module}"), name)

    @property
    def options(self) -> type["Options"]:
        """This is the class of the options for applying its bundles."""
        return self._member("options", "Options")

    @property
    def applier(self) -> type["Applier"]:
        """This is the class that applies its bundles."""
        return self._member("applying", "Applier")

    @property
    def recipe(self) -> type["Recipe"]:
        """This is the class that trains its bundles."""
        return self._member("recipe", "Recipe")

    def check_takes_images(self) -> None:
        """Raise TtcError if the task makes images from nothing, and so cannot be given one."""
        if not self.suffix:
            raise TtcError(f"this bundle generates images and takes none; use ttc {self.name}, or sample()")

    def read_options(self, given: dict[str, Any]) -> "Options":
        """Return the task's options from keyword arguments.

        Raises TtcError for an option that is unknown, out of range, or set though it is another task's.
        """
        self.check_takes_images()
        own = [field.name for field in fields(self.options)]
        others = {field.name: (task, field) for task in image_tasks() for field in fields(task.options)}
        for name in given.keys() - own:
            if name not in others:
                raise TtcError(f"unknown option {name}; the options are {', '.join(own)}")
            if given[name] != others[name][1].default:
                raise TtcError(
                    f"{name} is only for bundles that {others[name][0].name}, and this one is to {self.name}"
                )
        return self.options(**{name: value for name, value in given.items() if name in own})


TASKS = {
    task.name: task
    for task in (
        Task("denoise", "denoise", "Remove noise from images, with no settings needed.", "_denoised", restores=True),
        Task(
            "translate",
            "monet",
            "Repaint images in another style: Monet's, or a bundle's.",
            "_translated",
            imitates=True,
        ),
        Task("generate", "mnist", "Generate images from noise: digits, or a bundle's own kind."),
    )
}


def image_tasks() -> list[Task]:
    """Return the tasks that take images."""
    return [task for task in TASKS.values() if task.suffix]


def task_named(name: str) -> Task:
    """Return the task of this name. Raises TtcError if there is none."""
    if name not in TASKS:
        raise TtcError(f"task cannot be {name!r}: this version of ttc knows {', '.join(TASKS)}")
    return TASKS[name]
