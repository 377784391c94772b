"""From napari's layers to arrays with named axes, and to new layers in the same place."""

from itertools import accumulate
from typing import Any

import numpy as np

from ttc_tools.errors import TtcError

_MOST_PREVIEWED = 768  # pixels a side: more would not keep up with a slider
_GUESSES = {0: "", 1: "Z", 2: "TZ", 3: "TZC"}
_LETTERS = {"t": "T", "time": "T", "z": "Z", "depth": "Z", "c": "C", "channel": "C", "y": "Y", "x": "X"}
_PLACE = ("scale", "translate", "rotate", "shear", "affine", "axis_labels", "units")
_LOOK = ("colormap", "contrast_limits", "gamma", "blending", "opacity")

View = tuple[int | slice, ...]  # part of one plane of a layer


def full_data(layer: Any) -> Any:
    """Return a layer's data at full resolution, as an array or a lazy one."""
    return layer.data[0] if layer.multiscale else layer.data


def channels_with(layer: Any, others: list[Any]) -> list[Any]:
    """Return the layers, among `others`, that are channels of the same image as this one, itself included.

    They have one shape and place, and either come from one file or are added together on screen.
    """
    alike = [
        other
        for other in others
        if full_data(other).shape == full_data(layer).shape and np.allclose(other.extent.world, layer.extent.world)
    ]
    if layer.source.path:
        return [other for other in alike if other.source.path == layer.source.path]
    # napari draws the first channel that it splits off, and adds the rest to that.
    runs = accumulate(other.blending != "additive" for other in alike)
    numbered = list(zip(runs, alike, strict=True))
    own = next(run for run, other in numbered if other is layer)
    return [other for run, other in numbered if run == own]


def guess_axes(viewer: Any, layer: Any) -> str:
    """Return letters for a layer's dimensions, from its labels or the viewer's, or else as microscopes order them."""
    for labels in (layer.axis_labels, viewer.dims.axis_labels[-layer.ndim :]):
        letters = "".join(_LETTERS.get(str(label).lower(), "") for label in labels)
        if len(set(letters)) == layer.ndim:
            return letters + "S" * layer.rgb
    return _GUESSES.get(layer.ndim - 2, "") + "YX" + "S" * layer.rgb


def visible_part(viewer: Any, layer: Any, axes: str) -> View:
    """Return the index of the middle of what is on screen, at full size, in the plane that the sliders choose."""
    sizes = full_data(layer).shape[: layer.ndim]
    if len(axes) != len(full_data(layer).shape):
        raise TtcError(f"axes must name each of the layer's {len(full_data(layer).shape)} dimensions")
    point = np.rint(layer.world_to_data(viewer.dims.point[-layer.ndim :])).astype(int)
    factors = layer.downsample_factors[layer.data_level] if layer.multiscale else np.ones(layer.ndim)
    corners, index = np.rint(layer.corner_pixels * factors).astype(int), list[int | slice]()
    for axis, size, at, low, high in zip(axes, sizes, point, *corners, strict=False):
        low, high = (low, min(high + 1, size)) if high > low else (0, size)
        low += max(high - low - _MOST_PREVIEWED, 0) // 2
        spans = slice(int(low), int(min(high, low + _MOST_PREVIEWED)))
        index.append(spans if axis in "YX" else int(np.clip(at, 0, size - 1)))
    return tuple(index)


def layer_options(layer: Any, looks: bool = True) -> dict[str, Any]:
    """Return the options for a new layer that lies on this one and, with `looks`, has its colours too."""
    options = {name: getattr(layer, name) for name in (*_PLACE, *(_LOOK if looks else ()))}
    return options | {"affine": layer.affine.affine_matrix.copy(), "rgb": layer.rgb and looks}


def overlay_options(layer: Any, view: View) -> dict[str, Any]:
    """Return the options for a new layer that lies on the part `view` of this one, with all its dimensions."""
    start = np.array([part.start if isinstance(part, slice) else part for part in view])
    moved = layer.data_to_world(start)
    inverse = np.linalg.inv(layer.affine.affine_matrix)
    return layer_options(layer) | {"translate": (inverse @ [*moved, 1])[:-1], "blending": "translucent_no_depth"}
