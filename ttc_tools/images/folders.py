"""Which files are images, and finding them."""

import os
import re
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

_OTHER_KINDS = re.compile(
    r"\.(czi|lsm|stk|nd2|lif|lof|oib|oif|oir|vsi|zvi|ims|dv|r3d|dm[34]|emd|ser|mrcs?|fits?|fts|xisf|dcm|nii|nrrd|h5|hdf5?"
    r"|svs|ndpi|scn|mrxs|qptiff|tf[28]|gtiff?|ecw|sid|img|jp2|j2[ck]|jp[fx]|jxl|jxr|wdp|exr|hdr|p[bgpfna]m|tga|pcx|dds|qoi|dpx"
    r"|ps[db]|xcf|kra|ico|dib|eps|svg|pdf|avifs|heics|erf|kdc|dcr|mef|mos|mrw|rwl|srf|gpr|fff|mp4|m4v|mov|avi|mkv|webm|mts)"
)


def split_name(path: Path) -> tuple[str, str]:
    """The stem and the ending. Readers know OME-TIFF by both of its suffixes."""
    found = re.fullmatch(r"(?is)(.+)(\.ome\.(?:tiff?|btf))", path.name)
    return (found[1], found[2]) if found else (path.stem, path.suffix)


def describe_passed_over(files: list[Path]) -> str:
    """One line that counts them by extension."""
    kinds: dict[str, list[Path]] = {}
    for file in sorted(files):
        kinds.setdefault(file.suffix.lower(), []).append(file)
    counts = (f"{len(each)} {kind} ({each[0]}{', …' * (len(each) > 1)})" for kind, each in sorted(kinds.items()))
    return f"ttc does not read these kinds, and passed over {', '.join(counts)}"


def is_image_name(path: Path) -> bool:
    """Camera RAW counts, so that it is reported and not silently left out."""
    return not path.name.startswith(".") and (path.suffix.lower() in FORMATS or path.suffix.lower() in RAW_SUFFIXES)


def find_images(folder: Path, passed_over: list[Path] | None = None) -> list[Path]:
    """The images in a tree, sorted, without hidden files and folders. Linked folders are followed once.

    Images of kinds that ttc does not read are added to `passed_over`.
    """
    if not folder.is_dir():
        raise TtcError(f"{folder} is a file, not a folder" if folder.exists() else f"no such folder: {folder}")

    def refuse(error: OSError) -> None:
        raise TtcError(f"cannot read the folder {error.filename}: {reason(error)}")

    found, others, seen = [], [], {folder.resolve()}
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visible = sorted(name for name in folders if not name.startswith(".") and name not in ("__MACOSX", "@eaDir"))
        folders[:] = [name for name in visible if Path(root, name).resolve() not in seen]
        seen.update(Path(root, name).resolve() for name in folders)
        found += [Path(root, name) for name in names if is_image_name(Path(name))]
        others += [
            Path(root, name) for name in names if name[0] != "." and _OTHER_KINDS.fullmatch(Path(name).suffix.lower())
        ]
    if not found:
        raise TtcError(f"no images in {folder}" + (f": {describe_passed_over(others)}" if others else ""))
    if passed_over is not None:
        passed_over += others
    return sorted(found)


def images_at(location: Path, passed_over: list[Path] | None = None) -> list[Path]:
    """One file, or those in a tree."""
    return [location] if location.is_file() else find_images(location, passed_over)


def _by_name(folder: Path) -> dict[Path, Path]:
    named: dict[Path, Path] = {}
    for file in find_images(folder):
        if (other := named.setdefault(file.relative_to(folder).with_suffix(""), file)) != file:
            raise TtcError(f"cannot match by name: {other} and {file} differ only in their extension")
    return named


def matched_by_name(source: Path, target: Path) -> dict[Path, Path]:
    """For each source file, the target at the same path in its folder, whatever the extension. Two files match."""
    if source.is_file() and target.is_file():
        return {source: target}
    sources, targets = _by_name(source), _by_name(target)
    if missing := [file for name, file in sources.items() if name not in targets]:
        raise TtcError(f"{missing[0]} has no image of the same name in {target}")
    return {file: targets[name] for name, file in sources.items()}
