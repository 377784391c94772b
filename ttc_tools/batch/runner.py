"""Processing each file of a plan: skipping what is done, and going on past failures."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from ttc_tools import __version__
from ttc_tools.atomic import Location, check_writable, scratch_beside
from ttc_tools.batch import record, workers
from ttc_tools.batch.plan import Plan, make_plan
from ttc_tools.batch.rendering import Renderer
from ttc_tools.digests import digest, file_digest
from ttc_tools.errors import TtcError, describe_error, require_extra
from ttc_tools.images import MAX_MEGAPIXELS, figures
from ttc_tools.images.axes import check_axes, with_own_axes
from ttc_tools.images.depth import format_holds, parse_depth
from ttc_tools.images.developing import develop
from ttc_tools.images.excerpts import Excerpt, parse_excerpt
from ttc_tools.images.files import format_of, read_picture, write_picture
from ttc_tools.images.folders import ONLY_READ, is_video_name, suffix_of
from ttc_tools.images.picture import Page, Picture
from ttc_tools.model import Model
from ttc_tools.tasks.options import Options

NO_NOISE = "no noise found"
ALREADY_DONE, IS_OUTPUT = "already done", "another input's output"  # These are the reasons for skipping a file.
Written = tuple[list[str], tuple[float, ...]]  # notes, and each plane's noise


@dataclass(frozen=True)
class Outcome:
    """Says what became of one input.

    `messages` give the cause of a failure or a skip, or what the output could not keep.
    """

    input: Path
    output: Path
    status: Literal["written", "skipped", "failed"]
    messages: tuple[str, ...] = ()
    noise: tuple[float, ...] = ()  # the deviation that a denoiser found in each plane, or 0 where it found none


class Outcomes(list[Outcome]):
    """Lists an outcome for each input. `passed_over` has the files in its folders that ttc did not take."""

    def __init__(self, outcomes: Iterable[Outcome], passed_over: list[Path]) -> None:
        super().__init__(outcomes)
        self.passed_over = passed_over


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except TtcError as error:
        raise TtcError(f"cannot process {file}: {error}") from error


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


@dataclass(frozen=True)
class Extras:
    """Names further files to write about a single input."""

    residual: Path | None = None
    noise_map: Path | None = None
    sheet: Path | None = None
    animation: Path | None = None


@dataclass
class Batch:
    """Processes files with one model and one set of options."""

    model: Model
    options: Options
    overwrite: bool = False
    strip_metadata: bool = False
    max_megapixels: float = MAX_MEGAPIXELS
    extras: Extras = field(default_factory=Extras)
    depth: str | None = None
    axes: str | None = None
    excerpt: Excerpt = field(default_factory=Excerpt)
    on_progress: Callable[[float, int], None] = lambda share, frames: None  # within a video or a streamed stack

    def __post_init__(self) -> None:
        if not self.max_megapixels > 0:
            raise TtcError(f"max megapixels must be above 0, not {self.max_megapixels}")
        check_axes(self.axes)
        self._renderer = Renderer(self.model, self.options, self.depth, self.axes)

    def plan(self, inputs: Iterable[Location], output: Location | None) -> Plan:
        """Return the plan for taking these files and folders to `output`, which is a file, a folder or None."""
        return make_plan(inputs, output, self.model.kind.suffix, self.depth, self.model.applier.takes_linear_light)

    @property
    def _settings_digest(self) -> str:
        """This is a hash of everything that decides an output, but for its input."""
        options = replace(self.options, steps=self.model.count_steps(self.options.steps), tile=None)
        return digest(
            __version__,
            self.model.manifest.sha256,
            options,
            bool(self.strip_metadata),
            self.depth,
            self.axes,
            self.excerpt,
        )

    @property
    def _history(self) -> str:
        """This says how outputs are made: the version, the bundle and its hash, and the settings but for defaults."""
        options, manifest = replace(self.options, tile=None), self.model.manifest
        settings = {each.name: getattr(options, each.name) for each in fields(options)}
        settings = {name: value for name, value in settings.items() if value != getattr(type(options), name)}
        settings |= {"steps": self.model.count_steps(options.steps), "axes": self.axes, "depth": self.depth}
        listed = " ".join(f"{name}={value}" for name, value in settings.items() if value is not None)
        bundle = f"{self.model.public_name or 'local'} sha256={manifest.sha256[:16]}"
        return f"ttc {__version__} {manifest.task} bundle={bundle} {listed}"

    def _is_done(self, file: Path, target: Path, work: str) -> bool:
        """Return whether the output of this `work` exists. Raises TtcError if something else is in its place."""
        if target.is_file() and not self.overwrite:
            if target.samefile(file):
                raise TtcError(f"{file} would be replaced by its own output; use --overwrite if that is meant")
            if work in record.marks_of(target):
                return True
            raise TtcError(
                f"conflict: {target} exists and is not from this input, bundle and settings; use --overwrite"
            )
        check_writable(target, self.overwrite)
        return False

    def _write_extras(self, picture: Picture, results: list[Page]) -> None:
        """Write the residual, noise map, sheet and animation that were asked for."""
        if self.extras.residual:
            figures.write_residual(self.extras.residual, picture, replace(picture, pages=results))
        if self.extras.noise_map:
            maps = [
                self.model.render_noise(page, self.options) for page in self._renderer.with_user_axes(picture.pages)
            ]
            figures.write_noise_map(self.extras.noise_map, picture, maps)
        if self.extras.sheet or self.extras.animation:
            page = self.model.applier.excerpt(self._renderer.with_user_axes(picture.pages)[0])
            steps = self.model.render(page, range(self.model.count_steps(self.options.steps) + 1), self.options)
            steps = [with_own_axes(step, picture.pages[0]) for step in steps]
            figures.write_steps([figures.to_display(step) for step in steps], self.extras.sheet, self.extras.animation)

    def _refuse_extras(self, what: str) -> None:
        if self.extras != Extras():
            raise TtcError(f"residuals, maps and sheets are not made of {what}")

    def _process_video(self, file: Path, target: Path) -> Written:
        """Write a clip's result, and return the notes on it and each frame's noise."""

        def change(frames: Iterator[Page]) -> Iterator[Page]:
            for page in self._renderer.frames(frames):
                noise.extend(page.noise)
                guesses.update(dict.fromkeys(page.notes))
                yield page

        noise, guesses = list[float](), dict[str, None]()
        with _naming(file):
            require_extra("av", "video", "video")
            from ttc_tools.images.video.rewriting import rewrite_video

            self._refuse_extras("videos")
            if self.depth:
                raise TtcError("a video keeps its own depth; leave out --depth")
            notes = rewrite_video(
                file,
                target,
                change,
                self.on_progress,
                excerpt=self.excerpt,
                strip=self.strip_metadata,
                overwrite=self.overwrite,
                max_megapixels=self.max_megapixels,
            )
        return [*guesses, *notes], tuple(noise)

    def _process_image(self, plan: Plan, file: Path, target: Path, done: bool) -> Written:
        """Write an image's result, and return the notes on it and each plane's noise.

        If `done`, only extras are written.
        """
        if not self.excerpt.is_whole:
            raise TtcError(f"cannot process {file}: a start and a duration are only for videos")
        picture = read_picture(file, self.max_megapixels, lazy=True, hot_pixels=self.options.repairs_raw)
        picture = picture if self.model.applier.takes_linear_light else develop(picture)
        # A file that is misnamed, or has no extension, stays what it is.
        stays = suffix_of(target) == suffix_of(file) and picture.format not in ONLY_READ.values()
        name = picture.format if stays else format_of(target)
        with ExitStack() as stack:
            with _naming(file):
                if not format_holds(name, self.depth):
                    raise TtcError(f"{name} cannot hold a depth of {self.depth}; write a TIFF")
                if picture.is_lazy:
                    self._refuse_extras("stacks that are too large to hold")
                    if not format_holds(name, "float"):
                        raise TtcError(f"{name} cannot hold these frames; write a TIFF")
                    spool = stack.enter_context(scratch_beside(target))
                    result = self._renderer.render_streamed(picture, name, spool, self.on_progress)
                else:
                    pages = self._renderer.pages(picture, name)
                    self._write_extras(picture, pages)
                    result = self._renderer.finish(picture, pages, name)
                    del pages
            del picture  # a large one would stay in memory while the result is encoded
            if done:
                return [], ()
            result = result.without_metadata() if self.strip_metadata else result
            if not all(page.untouched for page in result.pages):
                result.history = self._history
            notes = write_picture(
                target, result, name, partial(plan.output_of, file), self._settings_digest, self.overwrite
            )
        return notes, tuple(each for page in result.main_pages for each in page.noise)

    def _process(self, plan: Plan, file: Path, target: Path) -> Outcome:
        """Process one file unless that is already done, and record its output."""
        if file in plan.named_outputs:
            return Outcome(file, target, "skipped", (IS_OUTPUT,))
        work = digest(self._settings_digest, file_digest(file))
        done = self._is_done(file, target, work)
        if done and self.extras == Extras():
            return Outcome(file, target, "skipped", (ALREADY_DONE,))
        notes, noise = (
            self._process_video(file, target) if is_video_name(file) else self._process_image(plan, file, target, done)
        )
        if done:
            return Outcome(file, target, "skipped", (ALREADY_DONE,))
        record.add_marks(target, work, *([] if target.samefile(file) else [plan.mark(target)]))
        return Outcome(file, target, "written", (*([NO_NOISE] if noise and not any(noise) else []), *notes), noise)

    def _attempt(self, plan: Plan, pair: tuple[Path, Path]) -> Outcome:
        """Process one file, and turn any error into a failed outcome."""
        try:
            return self._process(plan, *pair)
        except TtcError as error:
            return Outcome(*pair, "failed", (str(error),))
        except MemoryError:
            return Outcome(*pair, "failed", (f"cannot process {pair[0]}: out of memory",))
        except OSError as error:
            return Outcome(*pair, "failed", (f"cannot read {pair[0]}: {describe_error(error)}",))
        except Exception as error:  # Whatever it is, the other files are not at fault.
            cause = f"{type(error).__name__}: {describe_error(error)}".removesuffix(f": {type(error).__name__}")
            return Outcome(*pair, "failed", (f"cannot process {pair[0]}: unexpected {cause}",))

    def run(self, plan: Plan, pairs: list[tuple[Path, Path]]) -> Generator[Outcome, None, None]:
        """Process some of a plan's pairs, several at a time where that pays, and yield their outcomes in order."""
        for _, run in groupby(pairs, lambda pair: _size(pair[0]) < workers.SMALL_BYTES):
            some = list(run)
            count = workers.count_workers(self.model.device, [_size(file) for file, _ in some])
            yield from workers.parallel_map(partial(self._attempt, plan), some, count)
        record.prune()


def process(
    model: Model,
    inputs: Location | Iterable[Location],
    output: Location | None = None,
    *,
    overwrite: bool = False,
    strip_metadata: bool = False,
    max_megapixels: float = MAX_MEGAPIXELS,
    depth: int | str | None = None,
    axes: str | None = None,
    start: float | None = None,
    duration: float | None = None,
    **options: Any,
) -> Outcomes:
    """Apply a model to files and folders, as the command does. `options` are those of `Model.apply`.

    `start` and `duration` choose some seconds of a video. Every file is tried. If any failed, BatchError is raised at
    the end, with all the outcomes.
    """
    batch = Batch(
        model,
        model.read_options(options),
        overwrite,
        strip_metadata,
        max_megapixels,
        depth=parse_depth(depth),
        axes=axes,
        excerpt=parse_excerpt(start, duration),
    )
    plan = batch.plan([inputs] if isinstance(inputs, str | os.PathLike) else inputs, output)
    outcomes = Outcomes(batch.run(plan, list(plan.pairs.values())), plan.passed_over)
    if any(outcome.status == "failed" for outcome in outcomes):
        raise BatchError(outcomes)
    return outcomes


class BatchError(TtcError):
    """Says that some files failed. The rest were done, and `outcomes` has them all."""

    def __init__(self, outcomes: Outcomes) -> None:
        failures = [outcome for outcome in outcomes if outcome.status == "failed"]
        super().__init__(f"{len(failures)} of {len(outcomes)} files failed; the first: {failures[0].messages[0]}")
        self.outcomes = outcomes
