"""Training a denoiser."""

import math

import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.engine.fitting import Sides, critic_stages
from ttc_tools.engine.pools import Samples, choose, reseed
from ttc_tools.engine.run import Run
from ttc_tools.engine.stages import Stage
from ttc_tools.tasks import recipe
from ttc_tools.tasks.denoise.checks import check_denoiser
from ttc_tools.tasks.denoise.degradations import Degradation, parse_degradation
from ttc_tools.tasks.denoise.estimator import BlockEstimator
from ttc_tools.tasks.denoise.harvest import HARVEST_PATCHES, HarvestedNoise, harvest_noise, matching_zoom
from ttc_tools.tasks.denoise.refining import FitEstimator, Refine, as_estimated, denoised
from ttc_tools.tasks.recipe import Rows, bank, paper_critic
from ttc_tools.training.corpus import load_corpus
from ttc_tools.training.settings import Settings


def _architecture(settings: Settings, channels: int, estimates: bool) -> Architecture:
    if settings.method.critic == "Lunz":
        convolutions: Rows = [(16, 5, 1), (32, 5, 1), (32, 5, 2), (64, 5, 2), (64, 5, 2), (128, 5, 2)]
        return paper_critic(channels, (settings.crop_size, settings.crop_size), convolutions, [256])
    # Blur is undone by a linear filter, which a bank's logarithm would flatten.
    first = 6 if any(spec.startswith("blur") for spec in settings.degrade) else 0
    layers = {
        "tiny": (bank(48, first), bank(32, 2), Layer(32, 1)),
        "small": (bank(48 if channels == 3 else 32, first), bank(48, 2), Layer(48, 3), bank(48, 2), Layer(48, 1)),
        "large": (bank(64, first), bank(64, 2), Layer(64, 3), Layer(64, 1), bank(64, 2), Layer(64, 1)),
    }[settings.method.critic]
    mild = bool(settings.degrade) and not settings.degrade[0].startswith("noise")
    return Architecture(
        channels, layers, gain=6 if mild else 2, keeps_mean=True, estimator="blocks" if estimates else None
    )


class Recipe(recipe.Recipe):
    def load(self) -> None:
        settings, makes_pairs = self.settings, self.settings.method.makes_pairs
        self._degradation = parse_degradation(settings.degrade) if settings.degrade else None
        # Shrinking changes noise, but it only makes a clean image cleaner.
        cutting = self.cutting(zooms=(1, 1, 1.3, 1.7) if makes_pairs and settings.degrade else (1,))
        sides = [
            load_corpus(at, cutting, settings.seed, self.note) for at in (self.source_path, self.target_path) if at
        ]
        channels = sides[0].patches.shape[1]  # a denoiser is for the source's kind of image
        sides = [self.on_device(side, channels) for side in sides]
        self.source, self.target, self.intensity = sides[0] if self.source_path else None, sides[-1], sides[0].intensity
        if self._degradation and not self.target.eight_bit:
            self._degradation = parse_degradation(settings.degrade, clipped=False)
        estimates = makes_pairs and all(spec.startswith("noise") for spec in settings.degrade)
        self.architecture = _architecture(settings, channels, estimates)

    def helpers(self) -> dict[str, nn.Module]:
        if not self.architecture.estimator:
            return {}
        estimator = BlockEstimator(self.architecture)
        estimator.randomise()
        return {"estimator": estimator}

    def _pairs(self, run: Run, count: int, held_out: bool = False) -> tuple[Tensor, Tensor]:
        """Spoiled and clean patches. Restoring has no up or down."""
        clean = choose(self.target.side(held_out), count)
        if self.settings.method.makes_pairs:
            clean = torch.cat([part.rot90(turns, (2, 3)) for turns, part in enumerate(clean.tensor_split(4))])
            clean = clean[torch.randperm(count, device=self.device)]
        spoil: Degradation | None = HarvestedNoise(run.found, self.source) if self.source else self._degradation
        assert spoil is not None
        return spoil(clean)

    def _draw(self, run: Run, count: int, held_out: bool = False) -> Samples:
        if not self.settings.method.makes_pairs:
            return {
                "x": choose(self.source.side(held_out), count) if self.source else self._pairs(run, count, held_out)[0]
            }
        x, y = self._pairs(run, count, held_out)
        return as_estimated(estimator, x, y) if (estimator := run.stack.helper("estimator")) else {"x": x, "y": y}

    def _few(self, run: Run, most: int) -> int:
        """Patches that can go through the whole stack in a small part of the run."""
        count, chunks = run.pool_size(0.7, self.settings.refine_iterations, (48, 48), self.target, most)
        return min(max(count * chunks // 16, 12), most)

    @torch.no_grad()
    def _harvest(self, run: Run) -> None:
        if self.source is None:
            return
        source = self.source.patches[:: math.ceil(len(self.source.patches) / self._few(run, HARVEST_PATCHES))]
        reseed(self.device, self.settings.seed, "harvest")
        content = denoised(run.stack, source) if len(run.stack) else None
        run.found = harvest_noise(source, content) | {"zoom": matching_zoom(source, self.target.patches)}
        run.position.phases = run.position.phases or ["harvest"]

    def stages(self, run: Run) -> list[Stage]:
        settings, count = self.settings, self.settings.refine_iterations
        sides = Sides(lambda *how: self._draw(run, *how), self.target, (settings.crop_size,) * 2, previews=False)

        def estimating(label: str, share: float) -> Stage:
            return FitEstimator(
                label=label,
                phase="estimator",
                share=share,
                iterations=settings.iterations and 8 * settings.iterations,
                rate=5e-3,
                cost=0.5,
                run=run,
                sides=sides,
                pairs=lambda n: self._pairs(run, n),
                harvest=lambda: self._harvest(run),
            )

        def refining(share: float, iterations: int | None) -> Stage:
            return Refine(
                label="refining",
                phase="refine",
                share=share,
                iterations=iterations,
                rate=settings.learning_rate,
                cost=settings.steps / 2,
                run=run,
                sides=sides,
            )

        stages = [estimating("learning to estimate noise", 0.07)] if self.architecture.estimator else []
        stages += critic_stages(run, sides, 1 if count == 0 else 0.07)
        if count != 0 and self.source:
            stages += [refining(0.12, count and max(count // 6, 1)), estimating("harvesting again", 0.04)]
            stages.append(refining(0.7, count and max(count - count // 6, 1)))
        elif count != 0:
            stages.append(refining(0.86, count))
        return stages

    def review(self, run: Run) -> None:
        if self.settings.method.makes_pairs:
            reseed(self.device, self.settings.seed, "check")
            count = self._few(run, 96) // 2
            pairs = self._pairs(run, count, held_out=True)
            source = self.source.patches[:: max(len(self.source.patches) // count, 1)][:count] if self.source else None
            run.observer.note(check_denoiser(pairs, source, lambda x: denoised(run.stack, x)))
