"""How to apply a bundle: the keyword arguments of `apply`, `trajectory` and `process`, and the commands' options."""

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from ttc_tools.errors import TtcError

MOST_SEED = 2**63 - 1


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """Raise TtcError unless a value is a number from `low` to `high`, and a whole one if both of those are integers."""
    whole = isinstance(low, int) and isinstance(high, int)
    is_number = isinstance(value, Integral if whole else Real)
    if not (is_number and low <= value <= high):
        raise TtcError(f"{name} must be {'a whole number ' * whole}from {low:g} to {high:g}, not {value}")


def option(default: Any, bounds: tuple[float, float] | None = None, **command_line: str) -> Any:
    """Declare a field of `Options`, with its range. Given a `help` text, the task's command has it too."""
    return field(default=default, metadata={"bounds": bounds, "command_line": command_line})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Holds the options of every task that takes images. They are checked as it is made."""

    steps: int | None = option(None, (0, 10**9), help="How many critics to apply. Default: what the bundle recommends.")
    strength: float = option(1.0, (0.0, 4.0), help="Scales the effect, from 0 (none) to 4.")
    seed: int = option(0, (0, MOST_SEED))
    value_range: tuple[float, float] | None = option(
        None, metavar="BLACK WHITE", help="If not the type's own, or 0 to 1."
    )
    tile: int | None = option(None, (16, 16384), help="The side of a tile; changes memory, not the result.")
    precision: str = option("auto", metavar="auto|full|mixed", help="Whether 16 bits may do for some layers.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if each.metadata["bounds"] and not (value is None and each.default is None):
                check_range(each.name, value, *each.metadata["bounds"])
                self._set(each.name, type(each.metadata["bounds"][0])(value) + 0)  # Adding turns −0.0 into 0.0.
            elif each.type in (bool, bool | None) and not (value is None and each.default is None):
                self._set(each.name, bool(value))
        if self.precision not in ("auto", "full", "mixed"):
            raise TtcError(f"precision must be auto, full or mixed, not {self.precision}")
        if self.value_range is not None:
            if not (len(self.value_range) == 2 and -math.inf < self.value_range[0] < self.value_range[1] < math.inf):
                raise TtcError(f"the value range must go from low to high, not {self.value_range}")
            self._set("value_range", tuple(map(float, self.value_range)))

    @property
    def repairs_raw(self) -> bool:
        """This is true if a RAW file's hot and dead pixels are to be replaced."""
        return True

    def _set(self, name: str, value: object) -> None:
        """Store a value in its one plain spelling, since batches compare options by how they print."""
        object.__setattr__(self, name, value)
