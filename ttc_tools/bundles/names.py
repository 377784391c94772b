"""Finding the file that a user means by a bundle's name."""

import os
from pathlib import Path

from ttc_tools.bundles.ids import is_hub_id
from ttc_tools.errors import TtcError


def built_in() -> dict[str, Path]:
    """Return the paths of the bundles that ship with ttc, by name.

    They are inside the package in a wheel, and beside it in a checkout.
    """
    here = Path(__file__).parent
    folder = here / "built_in" if (here / "built_in").is_dir() else here.parents[1] / "models"
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def locate(bundle: str | os.PathLike[str]) -> Path:
    """Return the file for a path, a built-in name or a Hub id, tried in that order. A path object is only ever a file.

    A bundle on the Hub is downloaded if it is not in the cache. Raises TtcError if there is none.
    """
    if Path(bundle).is_file():
        return Path(bundle)
    if isinstance(bundle, str):
        if bundle in built_in():
            return built_in()[bundle]
        if is_hub_id(bundle) and not Path(bundle).is_dir():
            from ttc_tools.bundles import hub

            # Inside a local folder it is most likely a mistyped path, which should not be sent anywhere.
            owner = bundle.split("/")[0]
            found = hub.find_cached(bundle) or (None if Path(owner).is_dir() else hub.pull(bundle))
            if found:
                return found
            raise TtcError(f"no such bundle file: {bundle} (if you meant the Hub, first run: ttc pull {bundle})")
    problem = "a folder, not a bundle file" if Path(bundle).is_dir() else "no such bundle file"
    raise TtcError(f"{problem}: {bundle} (built in: {', '.join(built_in())})")


def public_name(bundle: str | os.PathLike[str], path: Path) -> str:
    """Return the built-in name or the Hub id of a `bundle` that was found at `path`, or "" if it is a local file."""
    if path in built_in().values():
        return path.stem
    return "" if path == Path(bundle) else str(bundle)
