"""What a task does to train a bundle."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.ops.pixels import with_channels
from ttc_tools.tasks.applying import Applier
from ttc_tools.training.corpus import Corpus, Cutting
from ttc_tools.training.run import Run
from ttc_tools.training.settings import Settings
from ttc_tools.training.stages import Stage

DECODED_A_MINUTE = 1.5e8  # pixels: a few seconds' work
Rows = list[tuple[int, int, Literal[1, 2]]]


@dataclass
class Recipe:
    """A task loads its images as it is made, and sets `architecture` and `intensity`."""

    settings: Settings
    source_path: Path | None
    target_path: Path | None
    base: Applier | None  # the bundle that the run starts from, on the device
    device: torch.device
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self.architecture: Architecture
        self.intensity = (0.0, 1.0)
        self.recommended_steps: int | None = None
        self.held_light = 0.0
        self.priming = self.base.manifest.priming if self.base else self.settings.method.priming
        self.load()

    def load(self) -> None:
        raise NotImplementedError

    def helpers(self) -> dict[str, nn.Module]:
        """The networks that the bundle holds beside its critics, ready to be trained."""
        return {}

    def stages(self, run: Run) -> list[Stage]:
        raise NotImplementedError

    def review(self, run: Run) -> None:
        """Say how the finished run went. Raises TtcError if its stack should not be kept."""

    def revert(self, run: Run) -> None:
        """Make the run's result the bundle that it started from."""
        assert self.base is not None
        self.architecture = self.base.manifest.architecture
        self.copy_base(run)

    def copy_base(self, run: Run) -> None:
        """Give the run's stack the weights and the record of the starting bundle."""
        assert self.base is not None
        stack, manifest, position = self.base.stack, self.base.manifest, run.position
        run.stack.critics = copy.deepcopy(stack.critics).requires_grad_()
        run.stack.load_state_dict(stack.state_dict())
        position.step_sizes[:], position.w1 = stack.step_sizes, [*manifest.w1]
        position.held_out_w1, position.phases = [*manifest.held_out_w1], [*manifest.phases]

    def cutting(self, shrink_to: int | None = None, zooms: tuple[float, ...] = (1.0,)) -> Cutting:
        settings, minutes = self.settings, self.settings.minutes or 10
        pixels = settings.method.held_pixels // (4 if minutes < 1 else 1)
        return Cutting(
            settings.patch_size, min(settings.crop_size, 64), pixels, DECODED_A_MINUTE * minutes, shrink_to, zooms
        )

    def on_device(self, images: Corpus, channels: int) -> Corpus:
        return images.mapped(lambda x: with_channels(x.to(self.device), channels))


def bank(width: int, kernel: int = 0) -> Layer:
    return Layer(width, kernel, 2, bank=True)


def paper_critic(channels: int, size: tuple[int, int], convolutions: Rows, dense: list[int]) -> Architecture:
    """From rows of (channels, kernel, stride), and the widths of the hidden dense layers.

    The network keeps the paper's scale, on which a slope of 1 is a gradient of length 1.
    """
    layers = (*(Layer(*row) for row in convolutions), *(Layer(width, dense=True) for width in dense))
    return Architecture(channels, layers, kind="paper", size=size, output_scale=math.sqrt(channels * math.prod(size)))
