"""The one reader and the one writer of image files."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, describe_error
from ttc_tools.images import MAX_MEGAPIXELS
from ttc_tools.images.converting import convert_picture
from ttc_tools.images.folders import FORMATS, ONLY_READ, suffix_of
from ttc_tools.images.picture import Destination, Picture, check_size, join_frames

ONLY_FROM_RAW = "only a camera's RAW file that is denoised, with no --depth, can be written as a DNG"
_OPENINGS = {
    "JPEG": rb"\xff\xd8",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "HEIF": rb"....ftyp",
    "GIF": rb"GIF8",
    "BMP": rb"BM",
    "FITS": rb"SIMPLE  =",
}
_FAMILIES = {"AVIF": "heif", "DNG": "raw"}


def _family(name: str) -> ModuleType:
    return import_module(f"ttc_tools.images.formats.{_FAMILIES.get(name, name.lower())}")


def _detect_format(path: Path) -> str:
    """Return a file's format by its contents.

    RAW and LSM look like TIFF, and MRC and gzipped FITS show no mark, so those go by name.
    """
    with path.open("rb") as file:
        start, suffix = file.read(12), suffix_of(path)
    found = next((name for name, opening in _OPENINGS.items() if re.match(opening, start, re.S)), None)
    if start and suffix in ONLY_READ and found in (None, "TIFF", "HEIF"):
        return ONLY_READ[suffix]
    if not found and not (start and FORMATS.get(suffix) in ("FITS", "MRC")):
        raise TtcError("it is not an image in a format that ttc reads" if start else "it is empty")
    return found or FORMATS[suffix]


def read_picture(
    path: Path, max_megapixels: float = MAX_MEGAPIXELS, lazy: bool = False, hot_pixels: bool = True
) -> Picture:
    """Decode a file. Raises TtcError, naming it, if that cannot be done.

    With `lazy`, the limit is for one plane of a stack, and a large stack's pages are lazy. `hot_pixels` says
    whether those of a RAW file are replaced, which must be done before it is demosaicked.
    """
    try:
        name = _detect_format(path)
        picture = _family(name).read(path, max_megapixels, *[hot_pixels] * (name == "RAW"))
        if picture.is_lazy and not lazy:
            check_size(sum(page.pixels[..., 0].size for page in picture.pages), max_megapixels)
            picture.pages = [join_frames([*page.frames()]) for page in picture.pages]
        return picture
    except Exception as error:  # decoders raise all sorts on a broken file
        raise TtcError(f"cannot read {path}: {describe_error(error)}") from error


def format_of(path: Path) -> str:
    """Return the format that a path's suffix implies for writing. Raises TtcError if there is none."""
    if suffix_of(path) not in FORMATS:
        raise TtcError(f"cannot write {path}: use one of {', '.join(FORMATS)}")
    return FORMATS[suffix_of(path)]


def write_picture(
    path: Path,
    picture: Picture,
    name: str = "",
    output_of: Callable[[str], str] | None = None,
    batch: str = "",
    overwrite: bool = True,
) -> list[str]:
    """Write atomically, in the format `name` or the one that the path implies. Returns notes for the user.

    `output_of` and `batch` are those of `Destination`, and matter only where files name each other.
    """
    name = name or format_of(path)
    destination = Destination(path, name, output_of or (lambda other: f"{path.stem}_{other}"), batch or path.name)
    notes = [note for page in picture.pages for note in page.notes]
    # Python's own files raise on a short write, which those of some encoders do not.
    with replacing(path, overwrite) as draft, draft.open("w+b") as file:
        try:
            if name == "DNG" and not picture.pages[0].sensor:
                raise TtcError(ONLY_FROM_RAW)
            fits = name == "DNG" or (name == picture.format and not picture.relaid)
            fitted = picture if fits else convert_picture(picture, name, destination.notes)
            if isinstance(fitted.original, bytes) and not fitted.stripped and all(p.untouched for p in fitted.pages):
                file.write(fitted.original)
                return list(dict.fromkeys(notes))
            _family(name).write(file, fitted, destination)
        except Exception as error:  # encoders raise all sorts at their limits
            raise TtcError(f"cannot write {path}: {describe_error(error)}") from error
    return list(dict.fromkeys(notes + picture.notes + destination.notes))
