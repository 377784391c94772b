"""Hub ids: user/repo, or user/repo@revision."""

import re

from ttc_tools.errors import TtcError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", re.ASCII)


def is_hub_id(name: str) -> bool:
    """Return whether a name has the form of a Hub id, and is not that of a bundle file."""
    return bool(_HUB_ID.fullmatch(name)) and not name.endswith(".safetensors")


def parse_hub_id(hub_id: str) -> tuple[str, str | None]:
    """Return a Hub id's repo, and its revision or None. Raises TtcError if it is not an id."""
    if not is_hub_id(hub_id):
        raise TtcError(f"{hub_id} is not a Hub id; those look like user/repo or user/repo@revision")
    repo, _, revision = hub_id.partition("@")
    return repo, revision or None
