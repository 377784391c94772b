"""Training a style."""

from pathlib import Path

import torch

from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.engine.fitting import Sides, critic_stages
from ttc_tools.engine.pools import Samples, choose, reseed
from ttc_tools.engine.ranks import agree
from ttc_tools.engine.run import Run
from ttc_tools.engine.stages import Stage
from ttc_tools.images.folders import images_at
from ttc_tools.tasks import recipe
from ttc_tools.tasks.recipe import bank, paper_critic
from ttc_tools.tasks.stalling import note_stall
from ttc_tools.tasks.translate.distance import sliced_distance
from ttc_tools.training.corpus import Corpus, load_corpus
from ttc_tools.transport.filters import prime

_STYLE_SIDE = 256  # styles are learned with images this high
_REVIEWED = 12  # patches


def _architecture(name: str, channels: int, crop: tuple[int, int]) -> Architecture:
    if name == "SNDCGAN":
        return paper_critic(
            channels,
            crop,
            [(64, 3, 1), (128, 4, 2), (128, 3, 1), (256, 4, 2), (256, 3, 1), (512, 4, 2), (512, 3, 1)],
            [],
        )
    layers = (bank(24, 4), bank(48, 4), Layer(48, 3), bank(64, 4), Layer(64, 3))
    return Architecture(channels, layers, gain=2, smooth_strides=True)


class Recipe(recipe.Recipe):
    def _images(self, folder: Path, whole: bool) -> Corpus:
        settings = self.settings
        side = settings.patch_size if whole else max(_STYLE_SIDE, settings.patch_size)
        # Rescaling softens the texture that is to be learned, so it is only for folders that would be learned by heart.
        few = settings.method.varies_scale and len(images_at(folder)) < 100
        return load_corpus(folder, self.cutting(side, (0.85, 1, 1, 1.2) if few else (1,)), settings.seed, self.note)

    def load(self) -> None:
        assert self.source_path is not None and self.target_path is not None
        method = self.settings.method
        sides = self._images(self.source_path, method.whole_source), self._images(self.target_path, whole=False)
        channels = max(side.patches.shape[1] for side in sides)  # a style may bring colour, or take it away
        channels = self.base.manifest.architecture.channels if self.base else channels
        self.source, self.target = (self.on_device(side, channels) for side in sides)
        self.crop, self.intensity = (self.settings.crop_size, self.settings.crop_size), self.source.intensity
        self.architecture = (
            self.base.manifest.architecture if self.base else _architecture(method.critic, channels, self.crop)
        )

    def _draw(self, count: int, held_out: bool) -> Samples:
        return {"x": prime(choose(self.source.side(held_out), count), self.priming)}

    def stages(self, run: Run) -> list[Stage]:
        return critic_stages(
            run, Sides(self._draw, self.target, self.crop, earlier=self.base.stack if self.base else None)
        )

    @torch.no_grad()
    def review(self, run: Run) -> None:
        note_stall(run)
        if not self.base:
            return
        reseed(self.device, self.settings.seed, "review")
        x, target = self._draw(_REVIEWED, held_out=True)["x"], choose(self.target.held_out, 4 * _REVIEWED)
        rows = {"as they are": x, "with the starting bundle": self.base.stack.push(x), "now": run.stack.push(x)}
        _, before, after = distances = [sliced_distance(row, target) for row in rows.values()]
        shown = torch.stack([row[:8] for row in rows.values()]).add(1).div(2).movedim(2, -1)
        run.observer.comparison(shown.cpu().numpy(), [*rows])
        figures = ", ".join(f"{distance:.3f} {name}" for name, distance in zip(rows, distances, strict=True))
        self.note(f"Held-out images' distance from the target: {figures}.")
        if not agree(after < before, self.device):
            self.note("The starting bundle is kept. Training did not improve on it.")
            self.revert(run)
