"""Saving where a run has got to, as safetensors beside its output."""

from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, describe_error

_KEY = "ttc_checkpoint_2"


class Position(msgspec.Struct):
    """Holds all of a run's state that is not a tensor."""

    settings: dict[str, Any]  # with the folders' fingerprints
    stage: int = 0
    iteration: int = 0  # within the stage
    minibatches: int = 0  # in all stages
    extensions: int = 0  # times that the stage was given its share again
    elapsed: float = 0.0  # seconds of the budget used
    stage_start: float | None = None  # when, in those seconds, the stage's iterations began
    stage_end: float = 0.0
    step_sizes: list[float] = []
    w1: list[float] = []
    held_out_w1: list[float] = []
    phases: list[str] = []


def write_checkpoint(path: Path, position: Position, tensors: dict[str, Tensor]) -> None:
    """Write a checkpoint atomically, in place of the last one."""
    host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(host, {_KEY: msgspec.json.encode(position).decode()}))


def read_checkpoint(path: Path) -> tuple[Position, dict[str, Tensor]]:
    """Return a checkpoint's position and tensors. Raises TtcError if it is damaged or from another version."""
    try:
        with safe_open(path, "pt") as file:
            if _KEY not in (file.metadata() or {}):
                raise msgspec.DecodeError("it is not a checkpoint of this version of ttc")
            position = msgspec.json.decode(file.metadata()[_KEY], type=Position)
            return position, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, msgspec.DecodeError, OSError) as error:
        raise TtcError(
            f"cannot resume from {path} ({describe_error(error)}); use --overwrite to start again"
        ) from error


def check_unchanged(before: dict[str, Any], now: dict[str, Any], may_change: tuple[str, ...] = ()) -> None:
    """Raise TtcError, naming each difference, unless a resumed run has the settings and images that it had before."""
    # A folder or a starting bundle may have been left out this time.
    gone = dict.fromkeys(name for name in before if name.endswith(("_images", "_bundle")))
    wording = {"images": "the {} have changed", "bundle": "the {} has changed"}  # Their hashes would say nothing.
    changes = [
        wording.get(name.split("_")[-1], "{} was {} and is now {}").format(
            name.replace("_", " "), before.get(name), value
        )
        for name, value in (gone | now).items()
        if name not in may_change and before.get(name) != value
    ]
    if changes:
        raise TtcError(f"cannot resume: {'; '.join(changes)}")
