"""The images that Python callers hand over, as pages, and results in the form that each came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.images.memory import array_with_axes, page_of, page_with_axes, pil_like
from ttc_tools.images.picture import Page


class GivenImage:
    """A PIL image, an array or a tensor. An NCHW tensor is a page for each of its images."""

    def __init__(self, image: Image.Image | np.ndarray | Tensor, axes: str | None) -> None:
        self._image, self._batch = image, False
        if isinstance(image, Image.Image) and axes is None:
            self._axes, self._shape, self.pages = "YX", image.size[::-1], [page_of(image)]
            return
        if isinstance(image, Tensor):
            array = image.detach().cpu().to(torch.float32 if image.dtype == torch.bfloat16 else image.dtype).numpy()
            if axes is None and (image.ndim not in (3, 4) or image.shape[-3] > 4 or not image.numel()):
                raise TtcError(f"tensors must be CHW or NCHW with 1 to 4 channels, not {tuple(image.shape)}")
            self._axes, self._batch = axes or "SYX", axes is None and image.ndim == 4
        elif isinstance(image, np.ndarray):
            if axes is None:
                page_of(image)  # which says what is wrong with the shape
            array, self._axes = image, axes or "YXS"[: image.ndim]
        else:
            raise TtcError(
                f"expected {'' if axes else 'a PIL image, '}a NumPy array or a tensor, not {type(image).__name__}"
            )
        self._shape = array.shape[self._batch :]
        self.pages = [page_with_axes(each, self._axes) for each in (array if self._batch else [array])]

    def _assembled(self, pages: Sequence[Page], axes: str) -> Any:
        shape = tuple(size for axis, size in zip(self._axes, self._shape, strict=True) if axis in axes)
        arrays = [array_with_axes(page, shape, axes) for page in pages]
        array = np.stack(arrays) if self._batch else arrays[0]
        return torch.from_numpy(array).to(self._image.device) if isinstance(self._image, Tensor) else array

    def like(self, pages: Sequence[Page]) -> Any:
        """Results for `pages`, of the kind, shape and type that was given."""
        if isinstance(self._image, Image.Image):
            return pil_like(self._image, pages[0])
        result = self._assembled(pages, self._axes)
        return result.to(self._image.dtype) if isinstance(self._image, Tensor) else result

    def maps(self, pages: Sequence[Page]) -> np.ndarray | Tensor:
        """Grey pages, in the shape that was given without its colours."""
        return self._assembled(pages, self._axes.replace("S", ""))
