"""How to apply a denoiser."""

from dataclasses import dataclass

from ttc_tools.tasks import options
from ttc_tools.tasks.options import option


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    """Holds the options for applying a denoiser."""

    luma: float = option(1.0, (0.0, 4.0), help="The strength for brightness, from 0 to 4.")
    chroma: float = option(1.0, (0.0, 4.0), help="The strength for colour, from 0 to 4.")
    sigma: float | None = option(None, (0.0, 1e30), help="Assume white noise of this deviation, in the file's units.")
    neighbours: int | None = option(
        None, (0, 32), help="Planes on each side that may help. Default: 4 along T or Z, and 0 for unnamed pages."
    )
    hot_pixels: bool | None = option(None, help="Replace hot and dead pixels. Default: only in camera RAW.")

    @property
    def repairs_raw(self) -> bool:
        """This is true unless the user wants hot pixels kept."""
        return self.hot_pixels is not False

    @property
    def insists(self) -> bool:
        """This is true if the user says that there is noise, so that no guess about what a plane is may spare it."""
        return bool(self.sigma) or self.strength * max(self.luma, self.chroma) > 1
