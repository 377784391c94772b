"""`style`: a bundle for any painting, trained on first use and kept in the user's cache."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from ttc_tools import __version__
from ttc_tools.atomic import Location
from ttc_tools.digests import digest, file_digest
from ttc_tools.errors import TtcError
from ttc_tools.images.folders import images_at
from ttc_tools.trainer import train
from ttc_tools.training.events import Observer

if TYPE_CHECKING:
    import torch

    from ttc_tools.model import Model

MINUTES = 1.6  # so that the first picture is there within two
_STEPS = 5
_LEAST_MINIBATCHES = 20 * _STEPS  # With fewer, the optimiser has not even warmed up.


def cached_path(pictures: Path) -> Path:
    """Return where the style of these pictures is cached.

    It goes by their contents, so that a painting may be renamed or moved, and another may take its name.
    """
    if not pictures.exists():
        raise TtcError(f"no such picture or folder: {pictures}")
    contents = sorted(file_digest(file) for file in images_at(pictures))
    return user_cache_path("ttc") / "styles" / f"{digest(__version__, contents)[:20]}.safetensors"


def style(
    pictures: Location,
    device: "str | torch.device" = "auto",
    *,
    observer: Observer | None = None,
    started: float | None = None,
) -> "Model":
    """Return a model that paints in the manner of one picture, or of a folder. The first call takes 100 seconds.

    `observer` and `started` are those of `train`. Raises TtcError if the machine is too busy to learn in that time.
    """
    started, path = started or time.monotonic(), cached_path(Path(pictures))
    observer = Observer() if observer is None else observer
    from ttc_tools.model import load

    with suppress(TtcError):  # One that is missing or damaged is made again.
        return load(path, device)
    observer.note(f"Learning the style of {pictures}. That is done only once.")
    model = train(target=pictures, minutes=MINUTES, steps=_STEPS, device=device, observer=observer, started=started)
    if model.manifest.settings["minibatches"] < _LEAST_MINIBATCHES:
        raise TtcError(
            f"this machine was too busy or too slow to learn the style in {MINUTES} minutes; "
            "try again, or use ttc train --target with more --minutes"
        )
    with suppress(TtcError):  # a cache that cannot be written costs only time
        model.save(path)
        observer.note(f"Its bundle is kept as {path}")
    return model
