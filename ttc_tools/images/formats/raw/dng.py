"""Writing a linear DNG: demosaicked values in the sensor's own colours, with what editors need to develop them."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from ttc_tools import __version__
from ttc_tools.images import xmp
from ttc_tools.images.developing import develop_page, to_sensor_values
from ttc_tools.images.formats.tiff.directories import all_pages, copy_tag, open_tiff
from ttc_tools.images.formats.tiff.encoding import copy_with_exif, packet_tags
from ttc_tools.images.picture import ORIENTATION, Destination, Page, Picture

Tag = tuple[Any, ...]  # This is a tag as tifffile's `extratags` takes it.
_CODE = tifffile.TIFF.TAGS
# A DNG's own tags of these numbers hold for the new values too. The first are its colour calibration, white balance,
# exposure and profile, and the second its corrections after demosaicking, user's crop and local tone map.
_CALIBRATION = {50708, 50709, *range(50721, 50733), 50734, 50736, 50739, 50778, 50779, *range(50831, 50835), 50879}
_CALIBRATION |= {50931, 50932, *range(50936, 50943), 50964, 50965, 50981, 50982, *range(51107, 51111)}
_CALIBRATION |= {*range(52529, 52539), 52543, 52544, 52551}
_RENDERING = {50738, 51022, 51125, 52525}
_CAMERA = ExifTags.Base.Make, ExifTags.Base.Model
_FIRST_OPCODES, _SECOND_OPCODES = 51008, 51009
_LEFT_OUT = {50740: "maker's note", 50828: "embedded original", 50933: "further camera profiles"}
_LEFT_OUT |= {_FIRST_OPCODES: "corrections to the mosaic", 51177: "depth map", 52526: "masks"}
_LINEAR_RAW, _D65, _TILE, _PREVIEW_SIDE = 34892, 21, 256, 1024


class OwnTags(NamedTuple):
    """Holds what a DNG says about developing it. The tags' values are bytes in the file's own order."""

    byte_order: Any
    version: bytes
    calibration: list[Tag]
    rendering: list[Tag]
    opcodes: bytes  # These apply to the mosaic.
    left_out: list[str]


def read_tags(path: Path) -> OwnTags | None:
    """Return a DNG's own tags, or None for any other RAW file."""
    with suppress(Exception), open_tiff(path) as tiff:  # Most RAW files are not TIFFs, or only nearly so.
        pages = all_pages(tiff)
        main = next(page for page in pages if not page.subfiletype)
        return OwnTags(
            tiff.byteorder,
            bytes(pages[0].tags.valueof("DNGVersion")),
            [copy_tag(tag) for tag in pages[0].tags if tag.code in _CALIBRATION],
            [copy_tag(tag) for tag in main.tags if tag.code in _RENDERING],
            bytes(main.tags.valueof(_SECOND_OPCODES, b"")),
            [name for code, name in _LEFT_OUT.items() if any(code in page.tags for page in pages)],
        )
    return None


def _rationals(name: str, kind: str, values: np.ndarray) -> Tag:
    return _CODE[name], kind, values.size, [part for x in values.ravel() for part in (round(x * 10**6), 10**6)], False


def _camera(exif: bytes | None) -> dict[int, Any]:
    """Return the camera's make and model by their tags' numbers, as far as the EXIF has them."""
    tags = Image.Exif()
    tags.load(exif or b"")
    return {code: tags[code] for code in _CAMERA if code in tags}


def _calibration(page: Page, exif: bytes | None) -> list[Tag]:
    """Return the tags that name the camera, and say what its values mean."""
    assert page.sensor is not None
    own, camera, balance = page.details["dng"], _camera(exif), page.sensor.balance
    make, model = (str(camera.get(code, "")).strip("\0 ") for code in _CAMERA)
    name = model if model.lower().startswith(make.lower().partition(" ")[0]) else f"{make} {model}"
    made: list[Tag] = [(_CODE["UniqueCameraModel"], "s", 0, (name or "Unknown").encode(), False)]
    if page.sensor.from_xyz is not None and not (
        own and any(tag[0] == _CODE["ColorMatrix1"] for tag in own.calibration)
    ):
        made.append(_rationals("ColorMatrix1", "2i", page.sensor.from_xyz))
        made.append((_CODE["CalibrationIlluminant1"], "H", 1, _D65, False))
        made.append(_rationals("AsShotNeutral", "2I", balance[1] / balance))
    return list({tag[0]: tag for tag in (*made, *(own.calibration if own else ()))}.values())


def _preview(page: Page) -> np.ndarray:
    """Return a small, developed, RGB picture of a page as it is stored."""
    factor = min(-(-max(page.pixels.shape[1:3]) // _PREVIEW_SIDE), *page.pixels.shape[1:3])
    height, width = (side // factor for side in page.pixels.shape[1:3])
    light = page.pixels[:, : height * factor, : width * factor].reshape(1, height, factor, -1).mean(2)
    small = page.with_pixels(light.reshape(1, height, width, factor, -1).mean(3))
    shown = develop_page(small.with_pixels(small.stored), np.uint8).pixels[0]
    return np.broadcast_to(shown, (*shown.shape[:2], 3))


def _encode_tiles(page: Page, side: int) -> Iterator[bytes]:
    """Yield a page's tiles in lossless JPEG, which is the one compression that every editor reads in a DNG."""
    light, space = page.stored[0], "RGB" if page.colours == 3 else "GRAY"

    def encode(corner: tuple[int, int]) -> bytes:
        assert page.sensor is not None
        values = to_sensor_values(light[corner[0] :, corner[1] :][:side, :side], page.sensor)
        values = np.pad(values, [(0, side - len(values)), (0, side - values.shape[1]), (0, 0)], "edge")
        return bytes(imagecodecs.jpeg8_encode(values, colorspace=space, outcolorspace=space, lossless=True))

    with ThreadPoolExecutor() as pool:
        yield from pool.map(encode, product(*(range(0, length, side) for length in light.shape[:2])))


def _camera_only(exif: bytes | None) -> bytes | None:
    """Return EXIF with nothing but the camera's make and model, by which editors choose its colour profile."""
    kept = Image.Exif()
    kept.update(_camera(exif))
    return kept.tobytes() if len(kept) else None


def write(file: BinaryIO, picture: Picture, destination: Destination) -> None:
    """Write a RAW file's picture as a linear DNG, with a preview first and the values in a directory below it."""
    page, plain = picture.pages[0], io.BytesIO()
    page, own, exif = replace(page, orientation=page.details["orientation"]), page.details["dng"], page.details["exif"]
    packet = picture.xmp and xmp.remove_announcements(picture.xmp, ["signature"], destination.notes)
    first = [*_calibration(page, exif), *packet_tags(replace(picture, xmp=packet))]
    first.append((ORIENTATION, "H", 1, page.orientation, False))
    first.append((_CODE["DNGVersion"], "B", 4, max(own.version if own else b"", bytes([1, 4, 0, 0])), False))
    first.append((_CODE["DNGBackwardVersion"], "B", 4, bytes([1, 3, 0, 0]), False))
    # darktable takes no other black level than 0 from a linear DNG.
    levels = {"BlackLevel": 0, "WhiteLevel": 65535}
    main = [(_CODE[name], "H", page.colours, [level] * page.colours, False) for name, level in levels.items()]
    if crop := page.details["crop"]:
        main += [
            (_CODE["DefaultCropOrigin"], "I", 2, crop[:2], False),
            (_CODE["DefaultCropSize"], "I", 2, crop[2:], False),
        ]
    tile = min(_TILE, page.stored.shape[2] // 16 * 16)  # LibRaw misreads one that is wider than the picture.
    with tifffile.TiffWriter(plain, byteorder=own.byte_order if own else "<", ome=False, shaped=False) as writer:
        preview = _preview(page)
        writer.write(
            preview,
            photometric="rgb",
            compression="jpeg",
            rowsperstrip=-(-len(preview) // 16) * 16,
            subfiletype=1,
            subifds=1,
            software=picture.history or f"ttc {__version__}",
            extratags=first,
        )
        writer.write(
            _encode_tiles(page, tile),
            shape=page.stored.shape[1 : 3 + (page.colours > 1)],
            dtype=np.uint16,
            photometric=_LINEAR_RAW,
            planarconfig="contig" if page.colours > 1 else None,
            compression="jpeg",
            bitspersample=16,
            extrasamples=False,
            tile=(tile, tile),
            software=False,
            extratags=[*main, *(own.rendering if own else ()), (254, "I", 1, 0, False)],
        )
    copy_with_exif(plain, _camera_only(exif) if picture.stripped else exif, file)
    if picture.extras:
        destination.notes.append(f"a linear DNG cannot hold its {', '.join(dict.fromkeys(picture.extras))}")
