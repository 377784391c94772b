"""SHA-256 hashes, by which caches recognise files and settings."""

import hashlib
from pathlib import Path


def digest(*parts: object) -> str:
    """Return the hash of these values as they print, in hexadecimal."""
    return hashlib.sha256(repr(parts).encode("utf-8", "backslashreplace")).hexdigest()


def file_digest(path: Path) -> str:
    """Return the hash of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
