"""The critics that training builds."""

from typing import Literal

from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.training.settings import Settings

# The paper's critics, as (channels, kernel, stride), then the widths of their hidden dense layers.
_PAPER: dict[str, tuple[list[tuple[int, int, Literal[1, 2]]], list[int]]] = {
    "denoise": ([(16, 5, 1), (32, 5, 1), (32, 5, 2), (64, 5, 2), (64, 5, 2), (128, 5, 2)], [256]),
    "translate": ([(64, 3, 1), (128, 4, 2), (128, 3, 1), (256, 4, 2), (256, 3, 1), (512, 4, 2), (512, 3, 1)], []),
    "generate": ([(64, 4, 2), (128, 4, 2)], [1024]),
}


def _bank(width: int, kernel: int = 0) -> Layer:
    return Layer(width, kernel, 2, bank=True)


def choose_architecture(settings: Settings, channels: int, size: tuple[int, int], blind: bool) -> Architecture:
    """`size` is that of a generated sample, or of a crop."""
    if settings.paper:
        rows, dense = _PAPER[settings.task]
        table = (*(Layer(*row) for row in rows), *(Layer(width, dense=True) for width in dense))
        return Architecture(channels, table, classic=True, size=size)
    if settings.task == "generate":
        table = (Layer(32, 4, 2), Layer(48, 4, 2))
        while max(size) >> len(table) > 8:
            table += (Layer(48, 4, 2),)
        return Architecture(channels, (*table, Layer(80, dense=True), Layer(80, dense=True)), size=size)
    if settings.task == "translate":
        table = (_bank(24, 4), _bank(48, 4), Layer(48, 3), _bank(64, 4), Layer(64, 3))
        return Architecture(channels, table, gain=2, smooth_strides=True)
    # Blur is undone by a linear filter, which a bank's logarithm would flatten.
    first = 6 if any(spec.startswith("blur") for spec in settings.degrade) else 0
    if settings.plain:  # a larger critic learns the folders' content instead of their noise
        table = (_bank(48, first), _bank(32, 2), Layer(32, 1))
    elif settings.large:
        table = (_bank(64, first), _bank(64, 2), Layer(64, 3), Layer(64, 1), _bank(64, 2), Layer(64, 1))
    else:
        table = (_bank(48 if channels == 3 else 32, first), _bank(48, 2), Layer(48, 3), _bank(48, 2), Layer(48, 1))
    mild = not blind and bool(settings.degrade) and not settings.degrade[0].startswith("noise")
    return Architecture(channels, table, gain=6 if mild else 2, keeps_mean=True, blind=blind)
