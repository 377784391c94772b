"""Which files are images, and finding them."""

import os
from pathlib import Path

from ttc_tools.errors import TtcError, reason

FORMATS = {
    suffix: name
    for name, suffixes in {
        "PNG": ".png .apng",
        "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
        "TIFF": ".tif .tiff .btf",
        "WEBP": ".webp",
        "AVIF": ".avif",
        "BMP": ".bmp",
        "GIF": ".gif",
        "HEIF": ".heic .heif .hif",
    }.items()
    for suffix in suffixes.split()
}
RAW_SUFFIXES = frozenset(".3fr .arw .cr2 .cr3 .crw .dng .iiq .nef .nrw .orf .pef .raf .raw .rw2 .sr2 .srw .x3f".split())  # noqa: SIM905


def is_image_name(path: Path) -> bool:
    """Camera RAW counts, so that it is reported and not silently left out."""
    return not path.name.startswith(".") and (path.suffix.lower() in FORMATS or path.suffix.lower() in RAW_SUFFIXES)


def find_images(folder: Path) -> list[Path]:
    """The images in a tree, sorted, without hidden files and folders. Linked folders are followed once."""
    if not folder.is_dir():
        raise TtcError(f"{folder} is a file, not a folder" if folder.exists() else f"no such folder: {folder}")

    def refuse(error: OSError) -> None:
        raise TtcError(f"cannot read the folder {error.filename}: {reason(error)}")

    found, seen = [], {folder.resolve()}
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visible = sorted(name for name in folders if not name.startswith(".") and name not in ("__MACOSX", "@eaDir"))
        folders[:] = [name for name in visible if Path(root, name).resolve() not in seen]
        seen.update(Path(root, name).resolve() for name in folders)
        found += [Path(root, name) for name in names if is_image_name(Path(name))]
    if not found:
        raise TtcError(f"no images in {folder}")
    return sorted(found)
