"""Comparing a trained denoiser with its rivals, and showing the comparison."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.ops.filters import gaussian_blur
from ttc_tools.tasks.denoise.patches import denoise_patches
from ttc_tools.tasks.denoise.training.degradations import LEVEL
from ttc_tools.tasks.denoise.training.pairs import Pairs
from ttc_tools.transport.stack import Stack

_MOST_CORRELATION = 0.35
_SHOWN, _SHOWN_SIDE = 6, 96


class Comparison(NamedTuple):
    """Holds the mean square errors of several denoisers, by name, on one kind of evidence."""

    evidence: str
    errors: dict[str, float]
    slack: float = 0.0  # dB that the result may lose here

    def decibels(self, name: str) -> float:
        """Return one denoiser's PSNR, for images that run from −1 to 1."""
        return -10 * math.log10(self.errors[name] / 4 + 1e-16)

    def beats(self, winner: str, loser: str) -> bool:
        """Return whether one denoiser is better than another, or at least within the slack of it."""
        return self.decibels(winner) + self.slack > self.decibels(loser)

    def __str__(self) -> str:
        return f"{self.evidence}: {', '.join(f'{self.decibels(name):.2f} dB {name}' for name in self.errors)}."


def typical_error(stack: Stack | None, pairs: Pairs) -> Tensor:
    """Return the geometric mean of a stack's mean square errors on pairs with a clean side. None does nothing.

    This ranks stacks as their mean PSNR does, so one bad patch cannot decide. Errors below half of an 8-bit level all
    count alike.
    """
    errors = (denoise_patches(stack, pairs.x) - pairs.y).square().mean((1, 2, 3))
    return (errors + (LEVEL / 2) ** 2).log().mean().exp()


def check_keeps_detail(source: Tensor, kept: Tensor) -> None:
    """Raise TtcError if what was removed from the `source` correlates with the picture that was `kept`.

    Noise is unrelated to the picture under it, but lost edges and texture are not.
    """
    removed, structure = (source - kept).flatten(1), (kept - gaussian_blur(kept, 2)).flatten(1)
    correlation = torch.cosine_similarity(removed, structure).median().item()
    if correlation > _MOST_CORRELATION:
        raise TtcError(
            f"the result removes detail from the source, not just noise (correlation {correlation:.2f} with the "
            "picture); if the folders differ in style, use --task translate"
        )


def comparison_sheet(rows: list[Tensor]) -> np.ndarray:
    """Return rows of NCHW patches as `Observer.comparison` takes them.

    The busier patches are shown, at twice their size and with their contrast stretched.
    """
    stacked = torch.stack(rows)[..., :_SHOWN_SIDE, :_SHOWN_SIDE]
    order = stacked[-1].std((2, 3)).mean(1).argsort(descending=True)
    stacked = stacked[:, order[:: max(len(order) * 2 // 3 // _SHOWN, 1)][:_SHOWN]]
    low, high = stacked[0].flatten(1).quantile(stacked.new_tensor([0.002, 0.998]), dim=1)[..., None, None, None]
    shown = ((stacked - low) / (high - low + 1e-12)).clamp(0, 1).repeat_interleave(2, 3).repeat_interleave(2, 4)
    return shown.movedim(2, -1).cpu().numpy()
