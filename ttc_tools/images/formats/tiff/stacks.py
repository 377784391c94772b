"""What a TIFF's description says of its pages: the stack that each is in, and where."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ttc_tools.errors import TtcError
from ttc_tools.images.formats.tiff import ome
from ttc_tools.images.picture import check_whole

_ABSURD = 10**6  # planes. A smaller false claim is what a cropping tool leaves behind, and the pages are still good.
_IMAGEJ_LINES = re.compile(
    r"^(?:ImageJ|images|channels|slices|frames|hyperstack|mode|.?unit|spacing|finterval)=.*\n", re.M
)


@dataclass
class Membership:
    """Says which stack a TIFF page is in, and where.

    A page has several frames if it is a volume, or the one header of a large stack.
    """

    stack: int = 0
    axes: dict[str, list[int]] = field(default_factory=dict)  # each frame's place along each named axis
    planes: int = 1  # stored one after another under this header
    colour_samples: bool = True  # false if the description calls its samples something else
    frame_shape: tuple[int, ...] = ()  # the dimensions that the frames of its stack fill


def _check_claim(claimed: int, present: int, least: int) -> None:
    if claimed > max(present, least):
        raise TtcError(f"it is truncated: its header claims {claimed:,} planes, and it holds {present:,}")


def _check_claims(tiff: Any, pages: int) -> None:
    """Raise TtcError if the description claims planes that are not there, before tifffile makes room for them."""
    first = tiff.pages.first
    if pages == 1 and first.is_final:
        pages = (tiff.filehandle.size - first.dataoffsets[0]) // first.nbytes
    if tiff.is_imagej:
        counts = [tiff.imagej_metadata.get(name, 1) for name in ("images", "channels", "slices", "frames")]
        _check_claim(counts[0], pages * first.samplesperpixel, 0)
        _check_claim(math.prod(counts[1:]), pages, _ABSURD)
    elif shape := re.search(r'"shape": (\[[\d, ]*\])', first.description):
        least = 0 if '"truncated": true' in first.description else _ABSURD
        _check_claim(math.prod(json.loads(shape[1])) // first.size, pages, least)


def memberships(tiff: Any, description: ome.Description | None) -> dict[int, Membership]:
    """Return each page's place in its stack, by the page's offset. Raises TtcError if planes are missing."""
    offsets = [page.offset for page in tiff.pages]
    if description:
        _check_claim(description.claimed_planes, len(offsets), _ABSURD)
        return {
            offsets[page]: Membership(image, {axis: [at] for axis, at in place.items()})
            for page, (image, place) in description.places(len(offsets)).items()
        }
    _check_claims(tiff, len(offsets))
    found = {}
    for number, series in enumerate(tiff.series):
        key = series.keyframe
        planes = series.size // key.size if series.is_truncated else 1
        check_whole(planes == 1 or key.dataoffsets[0] + series.nbytes <= tiff.filehandle.size)
        frames = planes * key.imagedepth
        axes = {}
        for index, axis in enumerate(series.axes):
            stride = math.prod(series.shape[index + 1 :]) * key.imagedepth // key.size
            if axis not in "YXSQI" and stride:
                axes[axis] = (
                    (np.arange(len(series) * frames) // stride % series.shape[index]).reshape(-1, frames).tolist()
                )
        # Writers mark any three planes as RGB unless told not to; named axes know better.
        colour_samples = "S" in series.axes or "Q" in series.axes
        frame_shape = tuple(size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YXS")
        for index, page in enumerate(series):
            if page is not None:
                found[page.offset] = Membership(
                    number, {a: at[index] for a, at in axes.items()}, planes, colour_samples, frame_shape
                )
    if tiff.is_imagej:  # A damaged description may hide the planes that follow a single header.
        planes = len(offsets) + sum(member.planes - 1 for member in found.values())
        _check_claim(tiff.imagej_metadata.get("images", 1), planes * tiff.pages.first.samplesperpixel, 0)
    return found


def layout(page: Any) -> str:
    """Return the part of ImageJ's or tifffile's description that gives the axes and the pixel size."""
    if page.is_imagej:
        return "".join(_IMAGEJ_LINES.findall(page.description + "\n"))
    shaped = re.findall(r'"shape": \[[\d, ]*\]|"axes": "\w*"', page.description) if page.is_shaped else []
    return "{" + ", ".join(shaped) + "}" if shaped else ""
