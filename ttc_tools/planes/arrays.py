"""Turning the arrays and tensors that Python callers pass into rasters, and results back into the same form."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.images.memory import page_of
from ttc_tools.images.picture import axes_of
from ttc_tools.ops.pixels import as_tensor, concatenate
from ttc_tools.planes.raster import Raster

_ORDER = "NTZCYXS"  # N is separate images, C is independent channels, and S is colour


def _check_axes(axes: str, shape: Sequence[int]) -> str:
    """Return `axes` if they name each dimension of this shape once, and else raise TtcError."""
    if not (
        isinstance(axes, str) and {*"YX"} <= set(axes) <= {*"TZCYXS"} and len(set(axes)) == len(axes) == len(shape)
    ):
        raise TtcError(
            f"axes must name each of the {len(shape)} dimensions once, with Y, X and any of T, Z, C and S, not {axes!r}"
        )
    if not all(shape):
        raise TtcError(f"arrays must not be empty, and this one is {tuple(shape)}")
    return axes


def _axes_of(image: Any, axes: str | None) -> str:
    """Return the letters for an image's dimensions: those that were given, or the usual ones for its kind."""
    if not isinstance(image, np.ndarray | Tensor):
        kinds = f"{'' if axes else 'a PIL image, '}a NumPy array or a tensor"
        raise TtcError(f"expected {kinds}, not {type(image).__name__}")
    if axes is not None:
        return _check_axes(axes, image.shape)
    if isinstance(image, np.ndarray):
        page_of(image)  # which says what is wrong with the shape
        return "YXS"[: image.ndim]
    if image.ndim not in (3, 4) or image.shape[-3] > 4 or not image.numel():
        raise TtcError(f"tensors must be CHW or NCHW with 1 to 4 channels, not {tuple(image.shape)}")
    return "NSYX"[-image.ndim :]


class ArrayInput:
    """Holds a caller's image as `rasters`: one for each image of an NCHW tensor, and otherwise one in all.

    A tensor's pixels stay on its device.
    """

    def __init__(self, image: Image.Image | np.ndarray | Tensor, axes: str | None) -> None:
        if isinstance(image, Image.Image) and axes is None:
            page = page_of(image)
            self._image: Any = page.pixels
            self._axes, self._sizes, self.rasters = (
                "YX",
                {"Y": image.height, "X": image.width},
                [Raster.from_page(page)],
            )
            return
        self._image, self._axes = image, _axes_of(image, axes)
        self._sizes = dict(zip(self._axes, self._image.shape, strict=True))
        shape = [self._sizes.get(axis, 1) for axis in _ORDER]
        if isinstance(image, Tensor):
            pixels = image.detach().float() if image.dtype == torch.bfloat16 else image.detach()
            dtype = np.dtype(str(pixels.dtype).removeprefix("torch."))
        else:
            dtype = self._image.dtype
        blank = np.broadcast_to(np.zeros((), dtype), (math.prod(shape[1:4]), *shape[4:]))
        page = page_of(blank[0]).with_pixels(blank)
        page.axes = {axis: places for axis, places in axes_of("TZC", shape[1:4]).items() if axis in self._axes}

        def by_image(values: Tensor) -> Tensor:
            ordered = values.permute([self._axes.index(axis) for axis in _ORDER if axis in self._axes])
            return ordered.reshape(-1, *blank.shape)

        pixels = pixels if isinstance(image, Tensor) else as_tensor(np.ma.getdata(self._image))
        masked = by_image(as_tensor(np.ma.getmaskarray(self._image)))[0] if np.ma.is_masked(image) else None
        self.rasters = [Raster(page, each, masked=masked) for each in by_image(pixels)]

    def _assemble(self, rasters: Sequence[Raster], axes: str) -> Any:
        letters = [axis for axis in _ORDER if axis in axes]
        ordered = concatenate([raster.pixels for raster in rasters]).reshape([self._sizes[axis] for axis in letters])
        pixels = ordered.permute([letters.index(axis) for axis in axes])
        return pixels.to(self._image.device) if isinstance(self._image, Tensor) else pixels.cpu().numpy()

    def restore(self, rasters: Sequence[Raster]) -> Any:
        """Return results for `rasters` in the kind, shape and type that the caller passed."""
        result, dtype = self._assemble(rasters, self._axes), self._image.dtype
        if isinstance(result, Tensor):
            return result.to(dtype)
        if isinstance(self._image, np.ma.MaskedArray):
            return np.ma.masked_array(
                result, np.ma.getmask(self._image).copy(), dtype, fill_value=self._image.fill_value
            )
        return result.astype(dtype, copy=False)

    def restore_maps(self, rasters: Sequence[Raster]) -> np.ndarray | Tensor:
        """Return grey rasters, such as noise maps, in the caller's shape without its axis of colours."""
        return self._assemble(rasters, self._axes.replace("S", ""))
