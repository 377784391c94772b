"""What the panel does in the background. None of it touches the viewer."""

import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from platformdirs import user_data_path

from ttc_tools.model import Model
from ttc_tools.runtime.progress import listening
from ttc_tools.trainer import train
from ttc_tools.training.events import Observer, Progress

_MOST_ADAPTED = 2**27  # samples of a layer


class Cancelled(Exception):
    """Ends a job that the user has cancelled."""


@dataclass
class Job(Observer):
    """Holds the state of one piece of work. The panel reads `done` and `said`, and may set `cancelled`."""

    layers: int = 1  # So many of one size are to be processed.
    done: float = 0.0
    said: list[str] = field(default_factory=list)
    cancelled: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        """Raise Cancelled if the user has asked for that."""
        if self.cancelled.is_set():
            raise Cancelled

    def note(self, message: str) -> None:
        """Keep a training run's message for the panel to show."""
        self.said.append(message)

    def progress(self, progress: Progress) -> None:
        """Follow a training run, and end it if it is cancelled."""
        self.check()
        self.done = progress.done

    def make_listener(self, samples: int) -> Callable[[int], None]:
        """Return a listener that follows the processing of so many samples, and ends it if it is cancelled."""

        def listener(finished: int) -> None:
            self.check()
            self.done = min(self.done + finished / samples / self.layers, 1)

        return listener


def process_layer(
    job: Job, model: Model, data: Any, axes: str, options: dict[str, Any], extras: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    """Return a layer's "result", and those of its "residual" and "noise" that `extras` names."""
    image = np.asarray(data)
    with listening(job.make_listener(max(image.size, 1))):
        made = {"result": model.apply(image, axes=axes, **options)}
        if "residual" in extras:
            made["residual"] = np.subtract(image, made["result"], dtype=np.result_type(image, np.float32))
        if "noise" in extras:
            made["noise"] = np.asarray(model.noise_map(image, axes))
    return made


def adapt_to_layer(job: Job, data: Any, axes: str, device: str, **settings: Any) -> Path:
    """Train a denoiser on a layer alone, save it in the user's data folder, and return its path."""
    if axes[0] not in "YX":
        data = data[: max(_MOST_ADAPTED * data.shape[0] // int(np.prod(data.shape)), 1)]
    order = "".join(axis for axis in "TZCYXS" if axis in axes)
    image = np.asarray(data).transpose([axes.index(axis) for axis in order])
    output = user_data_path("ttc") / "adapted" / f"{time.strftime('%Y-%m-%d-%H%M%S')}.safetensors"
    with tempfile.TemporaryDirectory() as folder:
        source, colour = Path(folder, "layer.tif"), "rgb" if "S" in axes else "minisblack"
        tifffile.imwrite(source, image, photometric=colour, metadata={"axes": order})
        train(source, device=device, observer=job, **settings).save(output)
    return output
