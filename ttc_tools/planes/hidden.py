"""Samples that are no part of the picture: no-data, masked values, NaN, and colour under zero alpha."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.pixels import as_signed, as_tensor, to_float
from ttc_tools.planes.raster import Raster

_REACH = 24  # pixels: critics hardly see further


def find_hidden(raster: Raster) -> Tensor | None:
    """Return a mask of the hidden samples, in the shape of a raster's colours, or None if there are none."""
    page, colours = raster.page, raster.pixels[..., : raster.page.colours]
    # A sum is far quicker than a mask, and is finite only if all of its terms are.
    masks = [~colours.isfinite()] if colours.is_floating_point() and not colours.sum().isfinite() else []
    if page.no_data is not None:
        masks.append(as_tensor(page.no_data[..., : page.colours]).to(colours.device))
    if raster.masked is not None:
        masks.append(raster.masked[..., : page.colours].to(colours.device))
    if page.has_alpha and page.details.get("alpha_hides", True):
        masks.append(as_signed(raster.pixels)[..., page.colours : page.colours + 1] == 0)
    masks = [mask for mask in masks if mask.any()]
    return reduce(torch.logical_or, masks).expand(colours.shape) if masks else None


def _find_mirror_images(hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Return the hidden pixels that are near shown ones, and their mirror images across the nearest edge.

    `hidden` is an HW mask, and both results are (2, count) rows and columns.
    """
    waiting = F.pad(hidden, [1] * 4)
    beside = waiting[:-2, 1:-1] | waiting[2:, 1:-1] | waiting[1:-1, :-2] | waiting[1:-1, 2:]
    front = origin = (beside & ~hidden).nonzero().T
    steps, places, origins = front.new_tensor([(0, 1), (0, -1), (1, 0), (-1, 0)])[..., None], [], []
    for _ in range(_REACH):
        reached = []
        for step in steps:
            ahead = front + step
            free = waiting[*(ahead + 1)]
            waiting[*(ahead[:, free] + 1)] = False
            reached.append((ahead[:, free], origin[:, free]))
        front, origin = (torch.cat(parts, 1) for parts in zip(*reached, strict=True))
        places.append(front)
        origins.append(origin)
    place, origin = torch.cat(places, 1), torch.cat(origins, 1)
    mirror = (2 * origin - place + (place - origin).sign()).clamp(min=0)
    mirror = mirror.minimum(place.new_tensor(hidden.shape)[:, None] - 1)
    return place, torch.where(hidden[*mirror], origin, mirror)


def fill_hidden(plane: Tensor, hidden: Tensor) -> Tensor:
    """Return a copy of an HWC plane whose hidden samples are made from shown ones alone.

    Near shown samples they are mirror images, so that no edge appears, and elsewhere they are the median.
    """
    result, mask, every = plane.clone(), None, int((plane[..., 0].numel() / 1e5) ** 0.5) + 1
    for channel in range(plane.shape[2]):
        if mask is None or not torch.equal(mask, hidden[..., channel]):
            mask = hidden[..., channel]
            place, mirror = _find_mirror_images(mask)
        few = to_float(plane[::every, ::every, channel])[~mask[::every, ::every]]
        values = as_signed(result[..., channel])
        typical = as_signed(few.median().to(plane.dtype)) if len(few) else values[*mirror[:, :1]].sum().to(values.dtype)
        values.masked_fill_(mask, typical)
        values[*place] = values[*mirror]
    return result
