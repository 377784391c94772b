"""Training a denoiser."""

import math
from functools import partial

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
from ttc_tools.tasks.denoise.estimator import WORKING_NOISE, MapEstimator
from ttc_tools.tasks.denoise.harvest import HARVEST_PATCHES, HarvestedNoise, harvest_noise, matching_zoom
from ttc_tools.tasks.denoise.refining import Refine, denoised
from ttc_tools.tasks.recipe import Rows, bank, paper_critic
from ttc_tools.training.corpus import load_corpus
from ttc_tools.training.settings import Settings
from ttc_tools.transport.pixels import with_channels


def _estimates(settings: Settings) -> bool:
    """The estimator is for noise, and learns only while the critics are refined."""
    return settings.refine_iterations != 0 and all(spec.startswith("noise") for spec in settings.degrade)


def _architecture(settings: Settings, channels: int, estimates: bool) -> Architecture:
    if settings.method.critic == "Lunz":
        convolutions: Rows = [(16, 5, 1), (32, 5, 1), (32, 5, 2), (64, 5, 2), (64, 5, 2), (128, 5, 2)]
        return paper_critic(channels, (settings.crop_size, settings.crop_size), convolutions, [256])
    # Blur is undone by a linear filter, which a bank's logarithm would flatten.
    first = 6 if any(spec.startswith("blur") for spec in settings.degrade) else 0
    if estimates:
        middle, last = {"small": (48, 64), "large": (64, 96)}[settings.method.critic]
        layers = (
            bank(48),
            bank(middle, 2),
            Layer(middle, 3, residual=True),
            bank(last, 2),
            Layer(last, 3, residual=True),
        )
        return Architecture(3, layers, gain=2, keeps_mean=True, estimator="map")
    table = {
        "tiny": (bank(48, first), bank(32, 2), Layer(32, 1)),
        "small": (bank(48 if channels == 3 else 32, first), bank(48, 2), Layer(48, 3), bank(48, 2), Layer(48, 1)),
        "large": (bank(64, first), bank(64, 2), Layer(64, 3), Layer(64, 1), bank(64, 2), Layer(64, 1)),
    }
    mild = bool(settings.degrade) and not settings.degrade[0].startswith("noise")
    return Architecture(channels, table[settings.method.critic], gain=6 if mild else 2, keeps_mean=True)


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
        self.architecture = _architecture(settings, channels, _estimates(settings))

    def helpers(self) -> dict[str, nn.Module]:
        if not self.architecture.estimator:
            return {}
        estimator = MapEstimator(self.architecture)
        estimator.initialise()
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
        if not self.architecture.estimator:
            return {"x": x, "y": y}
        # The critics start out on noise of the working size. Clean pairs have none, so they get white noise.
        noise = torch.where((x - y).std((1, 2, 3), keepdim=True) > 1e-3, x - y, 0.1 * torch.randn_like(x))
        gain = WORKING_NOISE / noise.std((1, 2, 3), keepdim=True)
        y = (y - y.mean((2, 3), keepdim=True)) * gain
        return {"x": with_channels(y + noise * gain, 3), "y": with_channels(y, 3)}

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

        def refining(share: float, iterations: int | None, again: bool = False) -> Stage:
            return Refine(
                label="refining with the noise learned again" if again else "refining",
                phase="refine",
                share=share,
                iterations=iterations,
                rate=settings.learning_rate,
                cost=settings.steps / 2,
                before=partial(self._harvest, run) if again else None,
                run=run,
                pairs=partial(self._pairs, run),
                images=self.target,
                teaches=not again,
            )

        stages = critic_stages(run, sides, 1 if count == 0 else 0.07)
        if settings.method.makes_pairs and not run.found:  # a finished stack that gets more steps has none either
            stages[min(len(run.stack), len(stages) - 1)].before = partial(self._harvest, run)
        if count != 0 and self.source:
            stages += [
                refining(0.2, count and max(count // 5, 1)),
                refining(0.73, count and max(count - count // 5, 1), True),
            ]
        elif count != 0:
            stages.append(refining(0.93, count))
        return stages

    def review(self, run: Run) -> None:
        if self.settings.method.makes_pairs:
            reseed(self.device, self.settings.seed, "check")
            count = self._few(run, 96) // 2
            pairs = self._pairs(run, count, held_out=True)
            source = self.source.patches[:: max(len(self.source.patches) // count, 1)][:count] if self.source else None
            run.observer.note(check_denoiser(pairs, source, lambda x: denoised(run.stack, x)))
