"""`style`: a bundle for any painting, trained on first use and kept in the user's cache."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from ttc_tools import __version__, record
from ttc_tools.atomic import Location
from ttc_tools.errors import TtcError
from ttc_tools.images.folders import images_at
from ttc_tools.train import train

if TYPE_CHECKING:
    import torch

    from ttc_tools.model import Model
    from ttc_tools.training.events import Observer

MINUTES = 1.6  # so that the first picture is there within two
_STEPS = 5


def cached_path(pictures: Path) -> Path:
    """By their contents, so that a painting may be renamed or moved, and another may take its name."""
    if not pictures.exists():
        raise TtcError(f"no such picture or folder: {pictures}")
    contents = sorted(record.file_digest(file) for file in images_at(pictures))
    return user_cache_path("ttc") / "styles" / f"{record.digest(__version__, contents)[:20]}.safetensors"


def style(
    pictures: Location,
    device: "str | torch.device" = "auto",
    *,
    observer: "Observer | None" = None,
    started: float | None = None,
) -> "Model":
    """A model that paints in the manner of one picture, or of a folder. The first call for them takes 100 seconds.

    `observer` and `started` are those of `train`.
    """
    started, path = started or time.monotonic(), cached_path(Path(pictures))
    if path.exists():
        from ttc_tools.model import load

        return load(path, device)
    model = train(target=pictures, minutes=MINUTES, steps=_STEPS, device=device, observer=observer, started=started)
    with suppress(TtcError):  # a cache that cannot be written costs only time
        model.save(path)
    return model
