"""The record of which outputs ttc made, and how. It is hashes in the user's cache, so that their folders stay clean."""

import os
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ttc_tools.digests import file_digest

_DAY = 86400
_KEPT_DAYS, _KEPT_FILES = 180, 100_000


def _folder() -> Path:
    return user_cache_path("ttc") / "outputs"


def marks_of(output: Path) -> list[str]:
    """Return the hashes that were recorded for a file with exactly these bytes."""
    with suppress(OSError):
        entry = _folder() / file_digest(output)
        marks = entry.read_text("ascii", "replace").split()
        with suppress(OSError):
            os.utime(entry)  # still in use
        return marks
    return []


def add_marks(output: Path, *marks: str) -> None:
    """Record hashes for the file that is now at `output`."""
    with suppress(OSError):  # without it the next run reports a conflict, which loses nothing
        _folder().mkdir(parents=True, exist_ok=True)
        entry = _folder() / file_digest(output)
        known = entry.read_text("ascii", "replace").split() if entry.exists() else []
        with entry.open("a") as file:
            file.writelines(f"{mark}\n" for mark in marks if mark not in known)


def prune() -> None:
    """Forget what has not been asked for in half a year, and all but the newest of a great many. It acts once a day."""
    stamp, now = _folder().with_name("outputs-pruned"), time.time()
    with suppress(OSError):
        if stamp.exists() and now - stamp.stat().st_mtime < _DAY:
            return
        entries = sorted(((entry.stat().st_mtime, entry) for entry in _folder().iterdir()), reverse=True)
        for rank, (used, entry) in enumerate(entries):
            if now - used > _DAY * (_KEPT_DAYS if rank < _KEPT_FILES else 1):
                entry.unlink(missing_ok=True)
        stamp.touch()
