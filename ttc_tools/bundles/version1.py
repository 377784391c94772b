"""Reading bundles of format version 1 under today's names. They give the results that they always gave."""

from typing import Any

import numpy as np

from ttc_tools.bundles.manifest import Manifest, Shapes


def upgrade_fields(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a version 1 manifest under today's names."""
    architecture, settings = dict(stored["architecture"]), dict(stored.get("settings", {}))
    if architecture.pop("classic", False):
        architecture |= {"kind": "paper", "repeats_edges": True}
    architecture["estimator"] = "blocks" if architecture.pop("blind", False) else None
    if "large" in settings:
        settings["size"] = "large" if settings.pop("large") else "small"
    phases = ["estimator" if phase == "judge" else phase for phase in stored.get("phases", ["transport"])]
    return stored | {"architecture": architecture, "settings": settings, "phases": phases}


def _origins(manifest: Manifest) -> dict[str, tuple[str, tuple[int, ...]] | None]:
    """Return, for each of today's tensors, the name and shape that it was stored with, or None if it is zero."""
    form, shapes = manifest.architecture, manifest.shapes()
    origins: dict[str, tuple[str, tuple[int, ...]] | None] = {
        name: (name.replace("estimator.", "judge."), shape) for name, shape in shapes.items()
    }
    modules = [name.removesuffix(".weight") for name in form.critic_shapes() if name.endswith(".weight")]
    for step in range(manifest.steps if modules else 0):
        critic = f"critics.{step}"
        for index, (module, layer, (inputs, *size)) in enumerate(
            zip(modules, form.layers, form.inputs(), strict=False)
        ):
            sides = size if layer.dense else (layer.kernel, layer.kernel)
            origins[f"{critic}.{module}.weight"] = f"{critic}.weight{index}", (layer.width, inputs, *sides)
            origins[f"{critic}.{module}.bias"] = f"{critic}.bias{index}", (layer.width,)
        origins[f"{critic}.{modules[-1]}.weight"] = f"{critic}.readout{len(form.layers) - 1}", (form.layers[-1].width,)
        origins[f"{critic}.{modules[-1]}.bias"] = None
    return origins


def stored_shapes(manifest: Manifest) -> Shapes:
    """Return the name and shape of every tensor that a version 1 file with this manifest holds."""
    return dict(filter(None, _origins(manifest).values()))


def upgrade_tensors(manifest: Manifest, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a version 1 file's tensors under today's names and shapes.

    The paper's critics ended in one weight for each channel, which is a dense layer with that weight repeated.
    """
    shapes, tensors = manifest.shapes(), {}
    for name, origin in _origins(manifest).items():
        values = stored[origin[0]] if origin else np.zeros(1, np.float16)
        tensors[name] = values.repeat(np.prod(shapes[name]) // values.size).reshape(shapes[name])
    return tensors
