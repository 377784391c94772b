"""A TIFF's camera tags, as the block that other formats hold."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

EXIF_TAGS = (271, 272, 306, 315, 33432)  # camera, date, artist and rights
CAPTION_TAGS = (270, 18246, 18249, *range(40091, 40096))  # description, rating, and the title and keywords of Windows
EXIF_FOLDERS = (34665, 34853)
_POINTER = 40965


def exif_at(path: Path, tags: Image.Exif, offset: int) -> bytes | None:
    """Return the camera's tags in a TIFF as an EXIF block, or None if it has none.

    `tags` is an empty one to read with, which knows the file's byte order, and `offset` is that of a directory.
    """
    block = Image.Exif()
    with path.open("rb") as file, suppress(Exception):  # tools that copy tags leave pointers to nothing
        tags.load_from_fp(file, offset)
        block.update({code: tags[code] for code in EXIF_TAGS if code in tags})
        for code in EXIF_FOLDERS:
            if code in tags:
                block[code] = {key: value for key, value in tags.get_ifd(code).items() if key != _POINTER}
        return block.tobytes() if len(block) else None
    return None
