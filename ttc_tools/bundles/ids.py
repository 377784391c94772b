"""Hub ids: user/repo, or user/repo@revision."""

import re

from ttc_tools.errors import TtcError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", re.ASCII)


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and not name.endswith(".safetensors")


def repo_and_revision(hub_id: str) -> tuple[str, str | None]:
    if not is_hub_id(hub_id):
        raise TtcError(f"{hub_id} is not a Hub id; those look like user/repo or user/repo@revision")
    repo, _, revision = hub_id.partition("@")
    return repo, revision or None
