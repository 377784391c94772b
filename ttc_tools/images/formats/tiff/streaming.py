"""Writing a stack that is too large to hold, a plane at a time, as BigTIFF."""

from typing import Any, BinaryIO

import tifffile

from ttc_tools.images.formats.tiff.directories import copy_tag
from ttc_tools.images.formats.tiff.encoding import display_options, promoted_type, to_storage
from ttc_tools.images.formats.tiff.reading import UNDERSTOOD
from ttc_tools.images.picture import Destination, Page, Picture

_POINTING = (33628, 33629, 33630, 33631, 34412, 51123, 37724, 52545)  # these hold offsets, or are false of new pixels


def _carried(page: Page, destination: Destination, history: str) -> dict[str, Any]:
    """Return tifffile's options for the whole description of a page's first plane, and its other tags."""
    header, ome = page.details["header"], page.details.get("ome")
    text = ome.for_output(destination, False, promoted_type(page), history) if ome else header.description
    own = {code for code, *_ in page.details["tags"]}
    with header.parent.filehandle as file:
        file.open()
        tags = [copy_tag(tag) for tag in header.tags if tag.code not in {*UNDERSTOOD, *_POINTING, *own, 270}]
    return {"description": text.encode() or None, "extratags": tags}


def write_streamed(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a lazy picture as BigTIFF, loading one plane at a time."""
    first = picture.pages[0].details.get("header")
    with tifffile.TiffWriter(file, bigtiff=True, byteorder=first and first.parent.byteorder, ome=False) as writer:
        for page in picture.pages:
            options = display_options(page, picture, destination)
            if "header" in page.details and not picture.stripped:
                carried = _carried(page, destination, picture.history)
                options |= carried | {"extratags": [*options["extratags"], *carried["extratags"]]}
            sample, storage = to_storage(next(page.frames()), keep_depth=False)
            shape = sample.shape[1:] if storage["planarconfig"] else sample.shape[1:3]
            planes = (to_storage(frame, keep_depth=False)[0].reshape(shape) for frame in page.frames())
            options |= storage | {"tile": None, "shape": (len(page.pixels), *shape), "dtype": sample.dtype}
            writer.write(planes, metadata=None, software=False, **options)
    kept = "" if picture.stripped or not first else ", with the tags of its first plane only, and no EXIF or pyramid"
    destination.notes.append(f"it was processed plane by plane, and written as BigTIFF{kept}")
