"""A TIFF's camera tags, as the block that other formats hold."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

EXIF_TAGS = (271, 272, 306, 315, 33432)  # camera, date, artist and rights
EXIF_FOLDERS = (34665, 34853)
_POINTER, _MAKER_NOTE = 40965, 37500


def exif_at(path: Path, tags: Image.Exif, offset: int | None, left_out: tuple[int, ...] = (_POINTER,)) -> bytes | None:
    """Return the camera's tags in a TIFF as an EXIF block, or None if it has none.

    `tags` is an empty one to read with. Given the `offset` of a directory, it must know the file's byte order.
    """
    block = Image.Exif()
    with path.open("rb") as file, suppress(Exception):  # tools that copy tags leave pointers to nothing
        tags.load_from_fp(file, offset)
        block.update({code: tags[code] for code in EXIF_TAGS if code in tags})
        for code in EXIF_FOLDERS:
            if code in tags:
                block[code] = {key: value for key, value in tags.get_ifd(code).items() if key not in left_out}
        return block.tobytes() if len(block) else None
    return None


def camera_exif(path: Path) -> bytes | None:
    """Return the EXIF of a RAW file, without its maker's note, which points into the file and is no use outside it."""
    return exif_at(path, Image.Exif(), None, (_POINTER, _MAKER_NOTE))
