"""Scores by step, and plots of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, require_extra

LABELS = {
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "kid": "KID × 1000",
    "fid": "FID",
    "ssim_to_input": "SSIM to input",
}


@dataclass
class Report:
    """Holds a model's scores after each number of steps."""

    images: int
    rows: list[dict[str, float]]  # "step", then the scores after so many steps
    about: dict[str, str] = field(default_factory=dict)  # what is needed to compare the scores with others
    baseline: dict[str, float] | None = None

    def plot(self, path: Path) -> None:
        """Write a plot of each score against the number of steps."""
        names = [name for name in self.rows[0] if name != "step"]
        panels = {LABELS[name]: {"": [row[name] for row in self.rows]} for name in names}
        plot_by_step(path, [row["step"] for row in self.rows], panels)


def check_plot(path: Path) -> None:
    """Raise TtcError, before any work, if a plot cannot be written in this format or matplotlib is missing."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise TtcError(f"cannot plot to {path}: use .png, .svg or .pdf")
    require_extra("matplotlib", "plot", "plotting")


def plot_by_step(path: Path, steps: Sequence[float], panels: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """Write a figure with a panel for each quantity, which has one or more named lines in it."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(4.5 * len(panels), 3.4), layout="constrained")
    for axes, (quantity, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, values in lines.items():
            axes.plot(steps, values, marker="o", markersize=3, label=name)
        axes.set(xlabel="Step", ylabel=quantity)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        if len(lines) > 1:
            axes.legend()
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=130)
