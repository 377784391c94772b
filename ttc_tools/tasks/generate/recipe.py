"""Training a stack that moves noise onto whole, small images."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ttc_tools.bundles.manifest import LATENTS, Architecture, Layer
from ttc_tools.tasks import recipe
from ttc_tools.tasks.generate.datasets import load_examples
from ttc_tools.tasks.generate.generator import Generator
from ttc_tools.tasks.recipe import paper_critic
from ttc_tools.tasks.stalling import note_stall
from ttc_tools.training.fitting import Distributions, critic_stages
from ttc_tools.training.pools import Samples
from ttc_tools.training.run import Run
from ttc_tools.training.stages import Stage


def _architecture(name: str, channels: int, size: tuple[int, int]) -> Architecture:
    """Return InfoGAN's critic if that is the name, and else a smaller one that fits images of this size."""
    if name == "InfoGAN":
        return paper_critic(channels, size, [(64, 4, 2), (128, 4, 2)], [1024])
    halvings = min(math.ceil(math.log2(max(size) / 4)), int(math.log2(min(size))))  # These leave about 4 pixels.
    # The last convolution is small and narrow, since the dense layer on it would hold most of a bundle's weights.
    layers = [Layer(width, 4, 2) for width in (32, *[48] * (halvings - 2), 24)]
    return Architecture(channels, (*layers, Layer(80, dense=True), Layer(80, dense=True)), size=size)


class Recipe(recipe.Recipe):
    """Trains a stack that generates images."""

    def load(self) -> None:
        """Load the examples, whose size decides the architecture."""
        assert self.target_path is not None
        self.target = load_examples(self.target_path, self.note).map(lambda x: x.to(self.device))
        height, width = self.target.patches.shape[2:]
        if (resized := self.settings.method.resized) and height == width == resized[0]:
            self.target = self.target.map(lambda x: F.interpolate(x, resized[1], mode="bilinear"))
        _, channels, height, width = self.target.patches.shape
        self.size = (height, width)
        self.architecture = _architecture(self.settings.method.critic, channels, self.size)

    def helpers(self) -> dict[str, nn.Module]:
        """Return an untrained generator, if samples are to start from one."""
        if self.settings.start_from == "noise":
            return {}
        generator = Generator(self.architecture)
        generator.initialise()
        return {"generator": generator}

    def stages(self, run: Run) -> list[Stage]:
        """Return the paper's steps, from noise or from the generator's outputs."""

        def draw(count: int, held_out: bool) -> Samples:
            if generator := run.stack.helper("generator"):
                return {"x": generator(torch.randn(count, LATENTS, device=self.device))}
            return {"x": torch.randn(count, *self.target.patches.shape[1:], device=self.device)}

        return critic_stages(run, Distributions(draw, self.target, self.size, mirrors=False))

    def review(self, run: Run) -> None:
        """Tell the user if the later steps did not help."""
        note_stall(run)
