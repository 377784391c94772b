"""Changing the number of steps in a bundle, so that training can start from it."""

import msgspec
import numpy as np

from ttc_tools.bundles.file import Tensors
from ttc_tools.bundles.manifest import Manifest
from ttc_tools.errors import TtcError


def with_steps(manifest: Manifest, tensors: Tensors, steps: int) -> tuple[Manifest, Tensors]:
    """Return a bundle with so many steps: its first ones, or all and then copies of the last that move nothing yet."""
    if manifest.architecture.kind == "paper":
        raise TtcError("a bundle with the paper's critics cannot be adapted")
    origins = [min(step, manifest.steps - 1) for step in range(steps)]
    kept = {name: tensor for name, tensor in tensors.items() if not name.startswith("critics.")}
    for step, origin in enumerate(origins):
        for name in manifest.architecture.critic_shapes():
            tensor, idle = tensors[f"critics.{origin}.{name}"], step != origin and name.startswith("readout")
            kept[f"critics.{step}.{name}"] = np.zeros_like(tensor) if idle else tensor
    by_step = {name: getattr(manifest, name) for name in ("step_sizes", "w1", "held_out_w1")}
    by_step = {name: tuple(values[origin] for origin in origins) for name, values in by_step.items() if values}
    recommended = manifest.recommended_steps and min(manifest.recommended_steps, steps)
    return msgspec.structs.replace(manifest, recommended_steps=recommended, **by_step), kept
