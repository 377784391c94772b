"""The base class for training a bundle, which each task extends."""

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
from ttc_tools.training.corpus import Corpus, PatchSampling
from ttc_tools.training.run import Run
from ttc_tools.training.settings import Settings
from ttc_tools.training.stages import Stage

DECODED_A_MINUTE = 1.5e8  # pixels: a few seconds' work
Rows = list[tuple[int, int, Literal[1, 2]]]


@dataclass
class Recipe:
    """Says how one task trains: it loads the images, gives the stages of the run, and reviews the result."""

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
        self.reverted = False
        self.priming = self.base.manifest.priming if self.base else self.settings.method.priming
        self.load()

    def load(self) -> None:
        """Load the images, and set `architecture` and `intensity`. This is called as the recipe is made."""
        raise NotImplementedError

    def helpers(self) -> dict[str, nn.Module]:
        """Return the networks that the bundle holds beside its critics, by name, ready to be trained."""
        return {}

    def stages(self, run: Run) -> list[Stage]:
        """Return all the stages of a run in order, whether it is new or resumed."""
        raise NotImplementedError

    def finish(self, run: Run) -> None:
        """Add to the bundle whatever depends on the trained stack as a whole."""

    def review(self, run: Run) -> None:
        """Tell the user how the finished run went. Raises TtcError if its stack should not be kept."""

    def revert(self, run: Run) -> None:
        """Make the run's result the bundle that it started from."""
        assert self.base is not None
        self.architecture, self.reverted = self.base.manifest.architecture, True
        self.copy_base(run)

    def copy_base(self, run: Run) -> None:
        """Give the run's stack the weights and the record of the starting bundle."""
        assert self.base is not None
        stack, manifest, position = self.base.stack, self.base.manifest, run.position
        run.stack.critics = copy.deepcopy(stack.critics).requires_grad_()
        run.stack.load_from(stack.state_dict())
        position.step_sizes[:], position.w1 = stack.step_sizes, [*manifest.w1]
        position.held_out_w1, position.phases = [*manifest.held_out_w1], [*manifest.phases]

    def patch_sampling(self, shrink_to: int | None = None, zooms: tuple[float, ...] = (1.0,)) -> PatchSampling:
        """Return how to take patches for these settings. A shorter run decodes and holds fewer pixels."""
        settings, minutes = self.settings, self.settings.minutes or 10
        pixels = settings.method.held_pixels // (4 if minutes < 1 else 1)
        return PatchSampling(
            settings.patch_size, min(settings.crop_size, 64), pixels, DECODED_A_MINUTE * minutes, shrink_to, zooms
        )

    def on_device(self, images: Corpus, channels: int) -> Corpus:
        """Return a corpus on the run's device, with so many channels."""
        return images.map(lambda x: with_channels(x.to(self.device), channels))


def bank_layer(width: int, kernel: int = 0) -> Layer:
    """Return a layer of stride 2 with a bank of `width` filters, and a convolution of that `kernel` unless it is 0."""
    return Layer(width, kernel, 2, bank=True)


def paper_critic(channels: int, size: tuple[int, int], convolutions: Rows, dense: list[int]) -> Architecture:
    """Return one of the paper's critics, from rows of (channels, kernel, stride) and the widths of its dense layers.

    The network keeps the paper's scale, on which a slope of 1 is a gradient of length 1.
    """
    layers = (*(Layer(*row) for row in convolutions), *(Layer(width, dense=True) for width in dense))
    return Architecture(channels, layers, kind="paper", size=size, output_scale=math.sqrt(channels * math.prod(size)))
