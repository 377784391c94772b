"""Which files are images, and finding them."""

import os
import re
from pathlib import Path

from ttc_tools.errors import TtcError, describe_error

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
        "FITS": ".fits .fit .fts .fz .fits.gz .fit.gz .fts.gz",
        "DNG": ".dng",
        "MRC": ".mrc .mrcs .rec .st .ali .map",
    }.items()
    for suffix in suffixes.split()
}
_RAW = "3fr arw cr2 cr3 crw dcr dng erf fff iiq kdc mef mos mrw nef nrw orf ori pef raf raw rw2 rwl sr2 srf srw x3f"
ONLY_READ = {f".{name}": "RAW" for name in _RAW.split()} | {".lsm": "LSM"}  # Their results are linear DNGs or TIFFs.
VIDEOS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".avi": "avi",
    ".mts": "mpegts",
    ".m2ts": "mpegts",
    ".ts": "mpegts",
}

_OTHER_KINDS = re.compile(
    r"\.(czi|stk|nd2|lif|lof|oib|oif|oir|vsi|zvi|ims|dv|r3d|dm[34]|emd|ser|xisf|dcm|nii|nrrd|h5|hdf5?"
    r"|svs|ndpi|scn|mrxs|qptiff|tf[28]|gtiff?|ecw|sid|img|jp2|j2[ck]|jp[fx]|jxl|jxr|wdp|exr|hdr|p[bgpfna]m|tga|pcx|dds|qoi|dpx"
    r"|ps[db]|xcf|kra|ico|dib|eps|svg|pdf|avifs|heics|gpr|(?:mrc|map|nii)\.gz)"
)


def suffix_of(path: Path) -> str:
    """Return the suffix that tells a file's format, in small letters. A gzipped file's has two parts."""
    return "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :]).lower()


def split_name(path: Path) -> tuple[str, str]:
    """Return a file name's stem and ending. Readers know OME-TIFF and packed FITS by both of their suffixes."""
    found = re.fullmatch(r"(?is)(.+)(\.ome\.(?:tiff?|btf)|\.(?:fits?|fts)\.[fg]z)", path.name)
    return (found[1], found[2]) if found else (path.stem, path.suffix)


def describe_passed_over(files: list[Path]) -> str:
    """Return one line that counts, by extension, the files that a walk did not take."""
    kinds: dict[str, list[Path]] = {}
    for file in sorted(files):
        kinds.setdefault(suffix_of(file), []).append(file)
    counts = (f"{len(each)} {kind} ({each[0]}{', …' * (len(each) > 1)})" for kind, each in sorted(kinds.items()))
    videos = "; videos are taken only by name, or from a folder with no images" * bool(kinds.keys() & VIDEOS.keys())
    why = "" if kinds.keys() <= VIDEOS.keys() else "does not read these kinds, and "
    return f"ttc {why}passed over {', '.join(counts)}{videos}"


def is_image_name(path: Path) -> bool:
    """Return whether a name is that of an image which ttc reads, and is not hidden."""
    return not path.name.startswith(".") and (suffix_of(path) in FORMATS or suffix_of(path) in ONLY_READ)


def is_video_name(path: Path) -> bool:
    """Return whether a name is that of a clip which ttc reads."""
    return path.suffix.lower() in VIDEOS


def find_images(folder: Path, passed_over: list[Path] | None = None, or_videos: bool = False) -> list[Path]:
    """Return the images in a tree, sorted, without hidden files and folders. Linked folders are followed once.

    Images of kinds that ttc does not read are added to `passed_over`. So are videos, which take far longer, unless
    there is nothing else and `or_videos` allows them.
    """
    if not folder.is_dir():
        raise TtcError(f"{folder} is a file, not a folder" if folder.exists() else f"no such folder: {folder}")

    def refuse(error: OSError) -> None:
        raise TtcError(f"cannot read the folder {error.filename}: {describe_error(error)}")

    found, others, seen = [], [], {folder.resolve()}
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visible = sorted(name for name in folders if not name.startswith(".") and name not in ("__MACOSX", "@eaDir"))
        folders[:] = [name for name in visible if Path(root, name).resolve() not in seen]
        seen.update(Path(root, name).resolve() for name in folders)
        found += [Path(root, name) for name in names if is_image_name(Path(name))]
        rest = [Path(root, name) for name in names if name[0] != "."]
        others += [file for file in rest if is_video_name(file) or _OTHER_KINDS.fullmatch(suffix_of(file))]
    if or_videos and not found:
        found, others = [*filter(is_video_name, others)], [file for file in others if not is_video_name(file)]
    if not found:
        raise TtcError(f"no images in {folder}" + (f": {describe_passed_over(others)}" if others else ""))
    if passed_over is not None:
        passed_over += others
    return sorted(found)


def images_at(location: Path, passed_over: list[Path] | None = None) -> list[Path]:
    """Return the one file at a path, or else the images in that tree."""
    return [location] if location.is_file() else find_images(location, passed_over)


def _by_name(folder: Path) -> dict[Path, Path]:
    """Return a tree's images by their paths inside it, without extensions."""
    named: dict[Path, Path] = {}
    for file in find_images(folder):
        if (other := named.setdefault(file.relative_to(folder).with_suffix(""), file)) != file:
            raise TtcError(f"cannot match by name: {other} and {file} differ only in their extension")
    return named


def match_by_name(source: Path, target: Path) -> dict[Path, Path]:
    """Return, for each source file, the target at the same path in its folder, whatever the extension.

    Two single files always match. Raises TtcError if a source has no target.
    """
    if source.is_file() and target.is_file():
        return {source: target}
    sources, targets = _by_name(source), _by_name(target)
    if missing := [file for name, file in sources.items() if name not in targets]:
        raise TtcError(f"{missing[0]} has no image of the same name in {target}")
    return {file: targets[name] for name, file in sources.items()}
