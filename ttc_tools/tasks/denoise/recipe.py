"""Training a denoiser: adapting a bundle, or starting from nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import msgspec
import torch
from torch import nn

from ttc_tools.bundles.file import read_bundle
from ttc_tools.bundles.names import built_in
from ttc_tools.errors import TtcError
from ttc_tools.ops.pixels import with_channels
from ttc_tools.tasks import recipe
from ttc_tools.tasks.denoise.applying import Applier
from ttc_tools.tasks.denoise.estimator import WORKING_NOISE, MapEstimator
from ttc_tools.tasks.denoise.training import data
from ttc_tools.tasks.denoise.training.architectures import new_architecture
from ttc_tools.tasks.denoise.training.degradations import Simulated, parse_degradation
from ttc_tools.tasks.denoise.training.pairs import Pairs, SourcePairs, SyntheticPairs
from ttc_tools.tasks.denoise.training.refining import Refine
from ttc_tools.tasks.denoise.training.review import review_denoiser
from ttc_tools.tasks.denoise.training.selection import CANDIDATES, Selection
from ttc_tools.tasks.denoise.training.simulation.mixture import KINDS, simulate_any
from ttc_tools.training.corpus import load_corpus
from ttc_tools.training.fitting import Distributions, critic_stages
from ttc_tools.training.pools import Samples, random_patches, reseed
from ttc_tools.training.ranks import rank, world_size
from ttc_tools.training.run import Run
from ttc_tools.training.stages import Stage
from ttc_tools.transport.stack import Stack

_FIRST_ROUND = 0.3  # of the refinement comes before the noise is learned again
_LOOKED_AT = 0.04  # pixels that a look at the source may denoise, for each that is trained on
_CPU_PACE, _GPU_PACE = 1e7, 5e8  # So many pixels are trained on in a minute, nominally.
_VALIDATED = 0.14  # Validation denoises so many pixels for each that is trained on, at the nominal pace.
_MOST_VALIDATED = 192  # This bounds the memory for the patches of each kind.


class Recipe(recipe.Recipe):
    """Trains a denoiser, by adapting a bundle or from nothing."""

    def load(self) -> None:
        """Load the images, and choose how pairs are made from them, if they are."""
        settings = self.settings
        self.pair_maker: SyntheticPairs | SourcePairs | None = None
        if self.base and self.base.manifest.architecture.estimator == "blocks":
            raise TtcError("a blind denoiser of format version 1 cannot be adapted; leave out --from")
        if self.source_path and settings.method.makes_pairs:
            self.pair_maker = data.load_source_pairs(self, self.source_path, self.guide, self._review_pixels)
            self.source, self.target = self.pair_maker.source, self.pair_maker.reference
        else:
            # Shrinking changes noise, but it only makes a clean image cleaner.
            cutting = self.patch_sampling(zooms=(1, 1, 1.3, 1.7) if settings.method.makes_pairs else (1,))
            paths = [path for path in (self.source_path, self.target_path) if path]
            sides = [load_corpus(path, cutting, settings.seed, self.note) for path in paths]
            # A denoiser is for the source's kind of image.
            channels = (self.base and self.base.manifest.architecture.channels) or sides[0].patches.shape[1]
            sides = [self.on_device(side, min(channels, sides[0].patches.shape[1])) for side in sides]
            self.source, self.target = sides[0], sides[-1]
            if settings.degrade:
                degradation = parse_degradation(settings.degrade, clipped=self.target.eight_bit)
                self.pair_maker = SyntheticPairs(degradation, self.target, turns=settings.method.makes_pairs)
        self.intensity = self.source.intensity
        self.architecture = (
            self.base.manifest.architecture if self.base else new_architecture(settings, self.source.patches.shape[1])
        )
        if self._is_general and self.architecture.estimator:
            self.architecture = msgspec.structs.replace(self.architecture, learned_pooling=True)

    @property
    def _is_general(self) -> bool:
        """This is true if the run teaches every kind of picture and noise, as that of the built-in bundle does."""
        return self.settings.degrade == ("noise:any",)

    @cached_property
    def guide(self) -> Stack:
        """This is a trained denoiser with a noise map, with which the source's noise is found."""
        if self.base and self.base.manifest.architecture.estimator:
            return self.base.stack
        return Applier.from_bundle(*read_bundle(built_in()["denoise"])).stack.to(self.device)

    @property
    def _trained_pixels(self) -> float:
        settings = self.settings
        trained = (settings.refine_iterations or 0) * settings.batch_size * settings.crop_size**2
        return trained or (settings.minutes or 0) * (_GPU_PACE if self.device.type == "cuda" else _CPU_PACE)

    @property
    def _review_pixels(self) -> int:
        return round(min(_LOOKED_AT * self._trained_pixels, 2**22))

    def _selection(self, run: Run, maker: SyntheticPairs) -> Selection:
        """Validate on held-out pictures of each kind in `noise:any`. Each rank takes its own share of them."""
        pixels = _VALIDATED * self._trained_pixels / CANDIDATES / len(KINDS) / world_size()
        count = min(max(round(pixels / self.settings.patch_size**2), 2), _MOST_VALIDATED)
        reseed(self.device, self.settings.seed, "validation", rank())
        kinds = {kind: replace(maker, degradation=Simulated(partial(simulate_any, kind=kind))) for kind in KINDS}
        pairs = {kind: each.draw_pictures(count, held_out=True) for kind, each in kinds.items()}
        return Selection(run, self.base.stack if self.base else None, pairs)

    def helpers(self) -> dict[str, nn.Module]:
        """Return a new noise estimator, if the architecture has one."""
        if not self.architecture.estimator:
            return {}
        estimator = MapEstimator(self.architecture)
        estimator.initialise()
        return {"estimator": estimator}

    def _draw(self, run: Run, count: int, held_out: bool = False) -> Samples:
        """Draw samples for the paper's steps: degraded images, and the clean ones too if pairs are made."""
        if self.pair_maker is None:
            return {"x": random_patches(self.source.side(held_out), count)}
        x, y, _ = self.pair_maker.draw(run.found, count, held_out)
        if not self.settings.method.makes_pairs:
            return {"x": x}
        if not self.architecture.estimator:
            return {"x": x, "y": y}
        # The critics start out on noise of the working size. Clean pairs have none, so they get white noise.
        noise = torch.where((x - y).std((1, 2, 3), keepdim=True) > 1e-3, x - y, 0.1 * torch.randn_like(x))
        gain = WORKING_NOISE / noise.std((1, 2, 3), keepdim=True)
        y = (y - y.mean((2, 3), keepdim=True)) * gain
        return {"x": with_channels(y + noise * gain, 3), "y": with_channels(y, 3)}

    def _prepare(self, run: Run, again: bool) -> None:
        """Take the starting bundle's weights, and fit the source's noise, for the first time or `again`."""
        if self.base and not again:
            self.copy_base(run)
        if isinstance(self.pair_maker, SourcePairs):
            reseed(self.device, self.settings.seed, "harvest")
            stack = run.stack if again and self.architecture.estimator else self.guide
            run.found = self.pair_maker.fit_noise(stack, self._review_pixels, again)
            run.position.phases += [] if "harvest" in run.position.phases else ["harvest"]

    def _refining(self, run: Run, share: float) -> list[Stage]:
        """Return the stages of refinement, with `share` of the time. A source's noise is fitted again between two."""
        settings, count, maker = self.settings, self.settings.refine_iterations, self.pair_maker
        assert maker is not None
        rounds: list[tuple[str, float, Callable[[], None] | None]] = [("refining", 1, None)]
        if isinstance(maker, SourcePairs):
            again = partial(self._prepare, run, again=True)
            rounds = [
                ("refining", _FIRST_ROUND, None),
                ("refining with the noise learned again", 1 - _FIRST_ROUND, again),
            ]
        pairs: Callable[[int], Pairs] = lambda count: maker.draw(run.found, count)  # noqa: E731
        select = None
        if isinstance(maker, SyntheticPairs) and self.architecture.estimator:
            pairs = maker.draw_pictures
            select = partial(self._selection, run, maker) if self._is_general else None
        return [
            Refine(
                label=label,
                phase="refine",
                share=share * part,
                iterations=count and max(round(count * part), 1),
                rate=settings.learning_rate,
                cost=settings.steps / 2,
                before=before,
                run=run,
                pairs=pairs,
                select=select,
                images=self.target,
                deep=not self.source.eight_bit,
                teaches=not self.base and not before,
            )
            for label, part, before in rounds
        ]

    def stages(self, run: Run) -> list[Stage]:
        """Return the paper's steps, unless a bundle is being adapted, and then the refinement."""
        refines = self.settings.refine_iterations != 0
        sides = Distributions(partial(self._draw, run), self.target, (self.settings.crop_size,) * 2, previews=False)
        stages = [] if self.base else critic_stages(run, sides, 0.07 if refines else 1)
        stages += self._refining(run, 0.93) if refines else []
        if not run.found:  # a finished stack that gets more steps has none either
            stages[0 if self.base else min(len(run.stack), len(stages) - 1)].before = partial(self._prepare, run, False)
        return stages

    def review(self, run: Run) -> None:
        """Keep the result only if it is better than what the run started from."""
        if self.pair_maker and self.settings.method.makes_pairs:
            reseed(self.device, self.settings.seed, "review")
            review_denoiser(self, run, self.pair_maker, lambda: self.guide, self._review_pixels // 3)
