"""Listing the bundles that the Hub's client holds on disk. It is read directly, since importing the client is slow."""

from pathlib import Path

from huggingface_hub import constants


def cached_files() -> dict[str, Path]:
    """Return the path of every cached `model.safetensors` by its Hub id. Not all of them are bundles."""
    found = {}
    for path in sorted(Path(constants.HF_HUB_CACHE).glob("models--*/snapshots/*/model.safetensors")):
        folder, commit = path.parents[2], path.parent.name
        names = [ref.name for ref in folder.glob("refs/*") if ref.is_file() and ref.read_bytes() == commit.encode()]
        repo = folder.name.removeprefix("models--").replace("--", "/")
        found[repo if "main" in names else f"{repo}@{min(names, default=commit)}"] = path
    return found
