"""A TIFF's camera tags, as the block that other formats hold."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

EXIF_TAGS = (271, 272, 306, 315, 33432)  # camera, date, artist and rights
EXIF_FOLDERS = (34665, 34853)
_POINTER, _MAKER_NOTE = 40965, 37500


def exif_at(path: Path, tags: Image.Exif, offset: int | None, left_out: tuple[int, ...] = (_POINTER,)) -> bytes | None:
    """`tags` is empty. With an `offset`, it must know the file's byte order."""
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
    """Of a RAW file. Its maker's note points into the file, and is no use outside it."""
    return exif_at(path, Image.Exif(), None, (_POINTER, _MAKER_NOTE))
