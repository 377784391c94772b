"""How to apply a style."""

from dataclasses import dataclass

from ttc_tools.tasks import options
from ttc_tools.tasks.options import MOST_SEED, option


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    """Holds the options for applying a style."""

    seed: int = option(0, (0, MOST_SEED), help="Picks the noise that the texture grows from.")
    stroke: float = option(1.0, (0.25, 8.0), help="The size of the strokes, from 0.25 to 8.")
    keep_colours: bool = option(False, help="Take the strokes, and leave the photo's palette.")
