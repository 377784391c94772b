"""Writing files so that they appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ttc_tools.errors import TtcError, describe_error

Location = str | os.PathLike[str]


_drafts: set[Path] = set()  # These are being written, by any thread.


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    """Yield a hidden name in a folder, and remove whatever has that name afterwards."""
    _drafts.add(draft := folder / f".ttc-{secrets.token_hex(6)}.part")
    try:
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()
        _drafts.discard(draft)


def remove_drafts() -> None:
    """Remove the unfinished files of every thread, as a process must before it dies of a signal."""
    for draft in _drafts.copy():
        with suppress(OSError):
            draft.unlink()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TtcError(f"cannot write {path}: {describe_error(error)}") from error


def _claim(path: Path) -> None:
    """Create an empty file, which only one of several processes can. Links would not do: memory cards have none."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise TtcError(f"conflict: {path} was written by something else meanwhile; use --overwrite") from None


@contextmanager
def replacing(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden name beside `path`, and move what was written there into place if the block succeeds.

    Without `overwrite`, a file that is at `path` by then stays, and TtcError is raised.
    """
    with _writing(path), _draft_in(path.parent) as draft:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if not overwrite:
            _claim(path)
        elif path.exists():
            shutil.copymode(path, draft)  # a private file stays private
        try:
            draft.replace(path)
        finally:
            if not overwrite and draft.exists():
                path.unlink()


@contextmanager
def scratch_beside(path: Path) -> Iterator[BinaryIO]:
    """Yield an open, private file in the folder of `path`, and remove it afterwards.

    The system's own folder for temporary files may be in memory, and so too small.
    """
    with _writing(path), _draft_in(path.parent) as scratch:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(0o600)
        with scratch.open("w+b") as file:
            yield file


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse, before any work, an output that cannot be written or would replace a file unasked."""
    with _writing(path):
        if path.is_dir():
            raise TtcError(f"cannot write {path}: it is a folder")
        if path.exists() and not overwrite:
            raise TtcError(f"{path} already exists; use --overwrite to replace it")
        # Not tempfile: on Windows it tries new names without end in a folder that denies writes.
        with _draft_in(next(folder for folder in path.absolute().parents if folder.exists())) as probe:
            probe.touch(exist_ok=False)
