"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ttc_tools.errors import TtcError, reason

Location = str | os.PathLike[str]


def _draft_in(folder: Path) -> Path:
    return folder / f".ttc-{secrets.token_hex(6)}.part"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path`, and move what was written there into place if the block succeeds."""
    draft = _draft_in(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)  # a private file stays private
        draft.replace(path)
    except OSError as error:
        raise TtcError(f"cannot write {path}: {reason(error)}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def scratch_beside(path: Path) -> Iterator[BinaryIO]:
    """A file that is gone afterwards. The system's own folder for such files may be in memory."""
    scratch = _draft_in(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(0o600)
        with scratch.open("w+b") as file:
            yield file
    except OSError as error:
        raise TtcError(f"cannot write {path}: {reason(error)}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse, before any work, an output that cannot be written or would replace a file unasked."""
    try:
        if path.is_dir():
            raise TtcError(f"cannot write {path}: it is a folder")
        if path.exists() and not overwrite:
            raise TtcError(f"{path} already exists; use --overwrite to replace it")
        # Not tempfile: on Windows it tries new names without end in a folder that denies writes.
        probe = _draft_in(next(folder for folder in path.absolute().parents if folder.exists()))
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise TtcError(f"cannot write {path}: {reason(error)}") from error
