"""Deciding each input's output, from the files and folders that were named."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ttc_tools.atomic import Location
from ttc_tools.batch import record
from ttc_tools.digests import digest
from ttc_tools.errors import TtcError
from ttc_tools.images.depth import format_holds
from ttc_tools.images.files import ONLY_FROM_RAW, format_of
from ttc_tools.images.folders import (
    FORMATS,
    ONLY_READ,
    VIDEOS,
    find_images,
    is_image_name,
    is_video_name,
    split_name,
    suffix_of,
)


def _identity(path: Path) -> str:
    """Return a key that is equal for any two names that a common file system takes for one file."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (links stay apart)


@dataclass
class Plan:
    """Holds the inputs of a batch, each with its output."""

    suffix: str  # that an output beside its input gets, such as _denoised
    depth: str | None = None
    keeps_raw: bool = False  # A RAW file's result is a DNG, and not a developed picture.
    pairs: dict[str, tuple[Path, Path]] = field(default_factory=dict)  # input and output, by the input's absolute name
    passed_over: list[Path] = field(default_factory=list)  # images in the folders, of kinds that ttc does not read
    named_outputs: set[Path] = field(default_factory=set)  # inputs given by name that are other inputs' outputs
    _stems: dict[Path, dict[str, list[Path]]] = field(default_factory=dict)

    def _output_suffix(self, suffix: str) -> str | None:
        """Return the suffix for the result of a file that cannot keep its own kind, or None if it can."""
        if ONLY_READ.get(suffix) == "RAW" and self.keeps_raw and not self.depth:
            return ".dng"
        return None if suffix not in ONLY_READ and format_holds(FORMATS.get(suffix, "TIFF"), self.depth) else ".tif"

    def writable_name(self, file: Path) -> Path:
        """Return a file's name, or a DNG's or a TIFF's if its own format cannot be written or cannot hold the depth."""
        suffix = suffix_of(file)
        if (new := self._output_suffix(suffix)) in (None, suffix):
            return file
        # A shot is often there as RAW, DNG, JPEG and TIFF.
        alike = {suffix_of(other) for other in self._namesakes(file.parent).get(file.stem.casefold(), ())} - {suffix}
        shared = any(FORMATS[self._output_suffix(other) or other] == FORMATS[new] for other in alike)
        return file.with_name(f"{file.stem}{f'_{suffix[1:]}' * shared}{new}")

    def _namesakes(self, folder: Path) -> dict[str, list[Path]]:
        """Return a folder's images by their stems, in small letters. Each folder is listed once."""
        if folder not in self._stems:
            self._stems[folder] = {}
            for file in filter(is_image_name, folder.iterdir() if folder.is_dir() else ()):
                self._stems[folder].setdefault(file.stem.casefold(), []).append(file)
        return self._stems[folder]

    def output_beside(self, file: Path) -> Path:
        """Return the output for a file when no other place is given, such as `a_denoised.jpg` for `a.jpg`."""
        stem, ending = split_name(self.writable_name(file))
        return file.with_name(f"{stem}{self.suffix}{ending}")

    def output_of(self, file: Path, name: str) -> str:
        """Return the output of the file `name` beside the input `file`, relative to that input's own output.

        If that file is not in this batch, it is where a like command would put it.
        """
        other, folder = file.parent / name, self.pairs[_absolute(file)][1].parent
        if _absolute(other) in self.pairs:
            return Path(os.path.relpath(self.pairs[_absolute(other)][1], folder)).as_posix()
        return self.output_beside(Path(name)).as_posix() if folder.resolve() == file.parent.resolve() else name

    def mark(self, output: Path) -> str:
        """Return the hash by which the record says that a batch of this kind wrote a file in this place."""
        return digest(self.suffix, _identity(output))

    def _drop_earlier_outputs(self, given: list[Path], writes_beside: bool) -> None:
        """Leave out inputs that are earlier runs' outputs.

        A walk meets those beside their inputs, and in output folders. Only files with likely names are hashed.
        """
        made = {_absolute(target) for _, target in self.pairs.values()} if writes_beside else set()
        names = Counter(self.writable_name(file).name for file, _ in self.pairs.values())
        followers = {_absolute(self.output_beside(file)) for file, _ in self.pairs.values()}

        def is_output(name: str, file: Path) -> bool:
            if name in made or file in given:
                return name in made
            if name in followers or (writes_beside and split_name(file)[0].endswith(self.suffix)):
                return bool(record.marks_of(file))
            return names[file.name] > 1 and self.mark(file) in record.marks_of(file)

        outputs = {file for name, (file, _) in self.pairs.items() if is_output(name, file)}
        self.named_outputs = outputs & {*given}
        outputs -= self.named_outputs
        self.pairs = {name: pair for name, pair in self.pairs.items() if pair[0] not in outputs}

    def _check_clashes(self) -> None:
        """Raise TtcError if two inputs have one output, or an output would replace another input."""
        claimed: dict[str, Path] = {}
        pairs = [pair for pair in self.pairs.values() if pair[0] not in self.named_outputs]
        sources = {os.path.realpath(file) for file, _ in pairs}
        for file, target in pairs:
            if (other := claimed.setdefault(_identity(target), file)) != file:
                raise TtcError(f"{other} and {file} would both be written to {target}; process them separately")
            if os.path.realpath(target) in sources and os.path.realpath(target) != os.path.realpath(file):
                raise TtcError(f"the output of {file} would replace another input, {target}")


def _check_named(file: Path, out: Path, plan: Plan) -> None:
    """Raise TtcError if a file's result cannot be written under the one name that was given."""
    if is_video_name(file):
        if not is_video_name(out):
            raise TtcError(f"cannot write a video as {out}: use one of {', '.join(VIDEOS)}")
    elif format_of(out) == "DNG" and suffix_of(plan.writable_name(file)) != ".dng":
        raise TtcError(f"cannot write {out}: {ONLY_FROM_RAW}")
    elif not format_holds(format_of(out), plan.depth):
        raise TtcError(f"{format_of(out)} cannot hold a depth of {plan.depth}; write a TIFF")


def make_plan(
    inputs: Iterable[Location], output: Location | None, suffix: str, depth: str | None, keeps_raw: bool
) -> Plan:
    """Return the plan for these files and folders. `output` is a file, a folder to mirror into, or None.

    Raises TtcError if two inputs would land on one output.
    """
    given, plan = [Path(name) for name in inputs], Plan(suffix, depth, keeps_raw)
    out = None if output is None else Path(output)
    single = len(given) == 1 and not given[0].is_dir()
    is_folder = out is None or out.is_dir() or str(output).endswith(("/", os.sep))
    if out and not is_folder and (suffix_of(out) in FORMATS | VIDEOS or out.is_file() or (single and out.suffix)):
        if not single:
            raise TtcError(f"{out} names one file, so it takes one input; for more, give a folder")
        _check_named(given[0], out, plan)
        plan.pairs[_absolute(given[0])] = given[0], out
        return plan

    for root in given:
        is_folder = root.is_dir()
        within = out is not None and is_folder and root.resolve() in out.resolve().parents
        for file in find_images(root, plan.passed_over, or_videos=True) if is_folder else [root]:
            if out is None:
                target = plan.output_beside(file)
            elif within and out.resolve() in file.resolve().parents:
                continue
            else:
                # Several folders keep their own names, or their files could collide.
                base = root.resolve().name if len(given) > 1 else ""
                named = plan.writable_name(file)
                target = out / base / named.relative_to(root) if is_folder else out / named.name
            plan.pairs.setdefault(_absolute(file), (file, target))
    plan._drop_earlier_outputs(given, writes_beside=out is None)
    plan._check_clashes()
    return plan
