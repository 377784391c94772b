"""The part of a video that is to be processed."""

import math
from dataclasses import dataclass
from numbers import Real

from ttc_tools.errors import TtcError


@dataclass(frozen=True)
class Excerpt:
    """Says which seconds of a clip are wanted, counted from its beginning. By default that is all of them."""

    start: float = 0.0
    duration: float = math.inf

    @property
    def is_whole(self) -> bool:
        """This is true if nothing is cut off."""
        return self == Excerpt()


def parse_excerpt(start: float | None, duration: float | None) -> Excerpt:
    """Return the excerpt that a user asked for. Raises TtcError if either number makes no sense."""
    if start is not None and not (isinstance(start, Real) and 0 <= start < math.inf):
        raise TtcError(f"start must be a number of seconds from 0 up, not {start}")
    if duration is not None and not (isinstance(duration, Real) and duration > 0):
        raise TtcError(f"duration must be a number of seconds above 0, not {duration}")
    return Excerpt(float(start or 0), float(duration or math.inf))
