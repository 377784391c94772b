"""Files to files: naming outputs, skipping what is done, and going on past failures."""

import hashlib
import os
import unicodedata
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_cache_path

from ttc_tools import __version__
from ttc_tools.atomic import check_writable
from ttc_tools.errors import TtcError, reason
from ttc_tools.images import figures
from ttc_tools.images.files import format_of, read_picture, write_picture
from ttc_tools.images.folders import FORMATS, find_images
from ttc_tools.images.picture import MAX_MEGAPIXELS, Picture
from ttc_tools.model import Model, Options
from ttc_tools.workers import side_by_side

Location = str | os.PathLike[str]
_SUFFIXES = {"denoise": "_denoised", "translate": "_translated"}
_SMALL_BYTES = 1e6


@dataclass(frozen=True)
class Outcome:
    """What became of one input. `messages` give the cause of a failure, or what the output could not keep."""

    input: Path
    output: Path
    status: Literal["written", "skipped", "failed"]
    messages: tuple[str, ...] = ()


def _identity(path: Path) -> str:
    """Equal for two names that any common file system takes for one file."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()


def plan(inputs: Iterable[Location], output: Location | None, task: str) -> list[tuple[Path, Path]]:
    """Pair each input file with its output. Raises TtcError if two would land on one."""
    given = [Path(name) for name in inputs]
    out = None if output is None else Path(output)
    single = len(given) == 1 and not given[0].is_dir()
    is_folder = out is None or out.is_dir() or str(output).endswith(("/", os.sep))
    if (
        out is not None
        and not is_folder
        and (out.suffix.lower() in FORMATS or out.is_file() or (single and out.suffix))
    ):
        if not single:
            raise TtcError(f"{out} names one file, so it takes one input; for more, give a folder")
        format_of(out)
        return [(given[0], out)]

    pairs: dict[str, tuple[Path, Path]] = {}
    for root in given:
        is_folder = root.is_dir()
        within = out is not None and is_folder and root.resolve() in out.resolve().parents
        for file in find_images(root) if is_folder else [root]:
            if out is None:
                target = file.with_name(f"{file.stem}{_SUFFIXES[task]}{file.suffix}")
            elif within and out.resolve() in file.resolve().parents:
                continue
            else:
                # Several folders keep their own names, or their files could collide.
                base = root.resolve().name if len(given) > 1 else ""
                target = out / base / file.relative_to(root) if is_folder else out / file.name
            pairs.setdefault(os.path.abspath(file), (file, target))  # noqa: PTH100 (links stay apart)
    if out is None:  # what an earlier run wrote beside its inputs is not an input
        walked = {
            name for name, (file, _) in pairs.items() if file not in given and file.stem.endswith(_SUFFIXES[task])
        }
        made = {os.path.abspath(target) for _, target in pairs.values()}  # noqa: PTH100
        pairs = {
            name: pair
            for name, pair in pairs.items()
            if name not in made and not (name in walked and _is_ours(pair[0]))
        }

    claimed: dict[str, Path] = {}
    sources = {os.path.realpath(file): file for file, _ in pairs.values()}
    for file, target in pairs.values():
        if (other := claimed.setdefault(_identity(target), file)) != file:
            raise TtcError(f"{other} and {file} would both be written to {target}; process them separately")
        if os.path.realpath(target) in sources and os.path.realpath(target) != os.path.realpath(file):
            raise TtcError(f"the output of {file} would replace another input, {target}")
    return list(pairs.values())


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _receipts(output: Path) -> Path:
    """Where the recipes that gave exactly these bytes are noted: in the cache, so that users' folders stay clean."""
    return user_cache_path("ttc") / "outputs" / _hash(output)


def _recipes(output: Path) -> list[str]:
    with suppress(OSError):
        return _receipts(output).read_text("ascii", "replace").split()
    return []


def _is_small(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size < _SMALL_BYTES
    return True


def _is_ours(path: Path) -> bool:
    return bool(_recipes(path))


@dataclass(frozen=True)
class Extras:
    """Further files to write about a single input."""

    residual: Path | None = None
    sheet: Path | None = None
    animation: Path | None = None


@dataclass
class Batch:
    """One way of processing files."""

    model: Model
    options: Options
    overwrite: bool = False
    strip_metadata: bool = False
    max_megapixels: float = MAX_MEGAPIXELS
    extras: Extras = field(default_factory=Extras)

    def __post_init__(self) -> None:
        self.model.check(self.options)
        if not self.max_megapixels > 0:
            raise TtcError(f"max megapixels must be above 0, not {self.max_megapixels}")

    def _recipe(self, file: Path) -> str:
        options = replace(self.options, steps=self.model.count_steps(self.options.steps), tile=None)
        parts = (__version__, _hash(file), self.model.manifest.sha256, options, self.strip_metadata)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _is_done(self, file: Path, target: Path, recipe: str) -> bool:
        """Raises TtcError if something else is in the output's place, or it cannot be written."""
        if target.is_file() and not self.overwrite:
            if target.samefile(file):
                raise TtcError(f"{file} would be replaced by its own output; use --overwrite if that is meant")
            if recipe in _recipes(target):
                return True
            raise TtcError(
                f"conflict: {target} exists and is not from this input, bundle and settings; use --overwrite"
            )
        check_writable(target, self.overwrite)
        return False

    def _render(self, file: Path, picture: Picture) -> Picture:
        stops = [self.model.count_steps(self.options.steps)]
        try:
            result = replace(picture, pages=[self.model.render(page, stops, self.options)[0] for page in picture.pages])
        except (TtcError, MemoryError) as error:
            raise TtcError(f"cannot process {file}: {reason(error)}") from error
        return result.without_metadata() if self.strip_metadata else result

    def _write(self, file: Path, target: Path, picture: Picture, recipe: str) -> Outcome:
        # A file that is misnamed, or has no extension, stays what it is.
        notes = write_picture(target, picture, picture.format if target.suffix == file.suffix else None)
        with suppress(OSError):  # without a receipt the next run reports a conflict, which loses nothing
            receipts = _receipts(target)
            receipts.parent.mkdir(parents=True, exist_ok=True)
            with receipts.open("a") as ledger:
                ledger.write(f"{recipe}\n")
        return Outcome(file, target, "written", tuple(dict.fromkeys(notes)))

    def _write_extras(self, picture: Picture, result: Picture) -> None:
        if self.extras.residual:
            figures.write_residual(self.extras.residual, picture, result)
        if self.extras.sheet or self.extras.animation:
            page = figures.excerpt(picture.pages[0], shrink=self.model.task == "translate")
            steps = self.model.render(page, range(self.model.count_steps(self.options.steps) + 1), self.options)
            figures.write_steps([figures.displayable(step) for step in steps], self.extras.sheet, self.extras.animation)

    def _attempt(self, file: Path, target: Path) -> Outcome:
        try:
            recipe = self._recipe(file)
            done = self._is_done(file, target, recipe)
            if done and self.extras == Extras():
                return Outcome(file, target, "skipped")
            picture = read_picture(file, self.max_megapixels)
            result = self._render(file, picture)
            self._write_extras(picture, result)
            del picture  # a large one would stay in memory while the result is encoded
            return Outcome(file, target, "skipped") if done else self._write(file, target, result, recipe)
        except TtcError as error:
            return Outcome(file, target, "failed", (str(error),))
        except OSError as error:
            return Outcome(file, target, "failed", (f"cannot read {file}: {reason(error)}",))

    def run(self, pairs: list[tuple[Path, Path]]) -> Generator[Outcome, None, None]:
        """Outcomes, in the order of the pairs."""
        # Small files get a core each, coding included. A large one uses all the cores itself, and needs the memory.
        for small, run in groupby(pairs, lambda pair: _is_small(pair[0])):
            if small:
                yield from side_by_side(lambda pair: self._attempt(*pair), list(run), self.model.device)
            else:
                yield from (self._attempt(*pair) for pair in run)


def process(
    model: Model,
    inputs: Location | Iterable[Location],
    output: Location | None = None,
    *,
    overwrite: bool = False,
    strip_metadata: bool = False,
    max_megapixels: float = MAX_MEGAPIXELS,
    **options: Any,
) -> list[Outcome]:
    """Apply a model to files and folders, as the command does. `options` are those of `Model.apply`.

    Every file is tried. If any failed, BatchError is raised at the end, with all the outcomes.
    """
    batch = Batch(model, Options(**options), overwrite, strip_metadata, max_megapixels)
    outcomes = list(batch.run(plan([inputs] if isinstance(inputs, str | os.PathLike) else inputs, output, model.task)))
    if any(outcome.status == "failed" for outcome in outcomes):
        raise BatchError(outcomes)
    return outcomes


class BatchError(TtcError):
    """Some files failed. The rest were done."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        failures = [outcome for outcome in outcomes if outcome.status == "failed"]
        super().__init__(f"{len(failures)} of {len(outcomes)} files failed; the first: {failures[0].messages[0]}")
        self.outcomes = outcomes
