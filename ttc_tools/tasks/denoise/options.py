"""How to apply a denoiser."""

from dataclasses import dataclass

from ttc_tools.tasks import options
from ttc_tools.tasks.options import option


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    sigma: float | None = option(None, (0.0, 1e9), help="Assume white noise of this deviation, out of 255.")
