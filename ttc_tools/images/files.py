"""The one reader and the one writer of image files."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, reason
from ttc_tools.images.converting import converted
from ttc_tools.images.folders import FORMATS, RAW_SUFFIXES
from ttc_tools.images.picture import MAX_MEGAPIXELS, Destination, Picture

_OPENINGS = {
    "JPEG": rb"\xff\xd8",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "HEIF": rb"....ftyp",
    "GIF": rb"GIF8",
    "BMP": rb"BM",
}


def _family(name: str) -> ModuleType:
    return import_module(f"ttc_tools.images.formats.{'heif' if name == 'AVIF' else name.lower()}")


def read_picture(path: Path, max_megapixels: float = MAX_MEGAPIXELS) -> Picture:
    """Decode a file by its contents. Raises TtcError, naming the file, if that cannot be done."""
    try:
        if path.suffix.lower() in RAW_SUFFIXES:
            raise TtcError("this is camera RAW; develop it to a 16-bit TIFF first (darktable and RawTherapee can)")
        with path.open("rb") as file:
            start = file.read(12)
        for name, opening in _OPENINGS.items():
            if re.match(opening, start, re.S):
                return _family(name).read(path, max_megapixels)
        raise TtcError("it is not an image in a format that ttc reads" if start else "it is empty")
    except Exception as error:  # decoders raise all sorts on a broken file
        raise TtcError(f"cannot read {path}: {reason(error)}") from error


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise TtcError(f"cannot write {path}: use one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def write_picture(
    path: Path, picture: Picture, name: str = "", output_of: Callable[[str], str] | None = None, batch: str = ""
) -> list[str]:
    """Write atomically, in the format `name` or the one that the path implies. Returns notes for the user.

    `output_of` and `batch` are those of `Destination`, and matter only where files name each other.
    """
    name = name or format_of(path)
    destination = Destination(path, name, output_of or (lambda other: f"{path.stem}_{other}"), batch or path.name)
    notes = [note for page in picture.pages for note in page.notes]
    # Python's own files raise on a short write, which those of some encoders do not.
    with replacing(path) as draft, draft.open("w+b") as file:
        try:
            fitted = picture if name == picture.format else converted(picture, name, destination.notes)
            if _is_copy(fitted):
                assert isinstance(fitted.original, bytes)
                file.write(fitted.original)
                return list(dict.fromkeys(notes))
            _family(name).write(file, fitted, destination)
        except Exception as error:  # encoders raise all sorts at their limits
            raise TtcError(f"cannot write {path}: {reason(error)}") from error
    return list(dict.fromkeys(notes + picture.notes + destination.notes))


def _is_copy(picture: Picture) -> bool:
    return isinstance(picture.original, bytes) and not picture.stripped and all(p.untouched for p in picture.pages)
