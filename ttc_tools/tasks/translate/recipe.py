"""Training a style."""

import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
import torch
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.errors import TtcError
from ttc_tools.images.folders import images_at
from ttc_tools.ops.filters import priming_noise
from ttc_tools.ops.pixels import with_channels
from ttc_tools.tasks import recipe
from ttc_tools.tasks.applying import Applier
from ttc_tools.tasks.recipe import bank_layer, paper_critic
from ttc_tools.tasks.stalling import note_stall
from ttc_tools.tasks.translate.discriminator import RESNET
from ttc_tools.tasks.translate.distance import best_steps, sliced_distance
from ttc_tools.tasks.translate.painting import apply_final_palette, apply_palette, restore_light
from ttc_tools.tasks.translate.palette import Palette
from ttc_tools.tasks.translate.refining import Refine
from ttc_tools.tasks.translate.widening import augment_colours
from ttc_tools.training.corpus import REFERENCE, Corpus, load_corpus
from ttc_tools.training.fitting import Distributions, critic_stages
from ttc_tools.training.pools import Samples, random_crops, random_patches, reseed
from ttc_tools.training.ranks import broadcast
from ttc_tools.training.run import Run
from ttc_tools.training.stages import Stage
from ttc_tools.transport.stack import Stack

_STYLE_SIDE = 256  # styles are learned with images this high
_REVIEWED = 16  # patches
_SAMPLED = 96  # So many crops are painted, to find the colours that a style gives.
_EXPOSURES = (0.6, 1.0)  # They are dimmed so, since many photos are darker than the reference pictures.
_WIDENED = 0.15  # of a source's patches
_HELD_LIGHT = 0.65  # a few paintings have few tones, and would dissolve the subject in them
_TRANSPORTED = 0.2  # This share of the time goes to the paper's steps, if refinement follows.
_REFINING_RATE = 0.375  # It is this share of the critics' own rate.
_SEVERAL, _MANY = 20, 100  # pictures


def _architecture(name: str, channels: int, crop: tuple[int, int]) -> Architecture:
    """Return SNDCGAN's critic if that is the name, and else the filter-bank critic for styles."""
    if name == "SNDCGAN":
        return paper_critic(
            channels,
            crop,
            [(64, 3, 1), (128, 4, 2), (128, 3, 1), (256, 4, 2), (256, 3, 1), (512, 4, 2), (512, 3, 1)],
            [],
        )
    layers = (bank_layer(24, 4), bank_layer(48, 4), Layer(48, 3), bank_layer(64, 4), Layer(64, 3))
    return Architecture(channels, layers, gain=2, smooth_strides=True)


class Recipe(recipe.Recipe):
    """Trains a style."""

    def _images(self, path: Path, whole: bool = False, quiet: bool = False) -> Corpus:
        """Load a folder at the scale of styles or, if `whole`, with each image reduced to one patch."""
        settings = self.settings
        side = settings.patch_size if whole else max(_STYLE_SIDE, settings.patch_size)
        # Rescaling softens the texture that is to be learned, so it is only for folders that would be learned by heart.
        few = settings.method.varies_scale and len(images_at(path)) < _MANY
        cutting = self.patch_sampling(side, (0.85, 1, 1, 1.2) if few else (1,))
        note = (lambda _: None) if quiet else self.note
        return load_corpus(path, replace(cutting, repeats=12 if few else 4), settings.seed, note)

    def _prepare_refinement(self, paintings: int) -> Path | None:
        """Return the ResNet's weights if the style is to be refined. If it cannot be, say why and leave that out."""
        from ttc_tools.bundles import hub  # Its client takes a while to import.

        settings = self.settings
        if settings.refine_iterations == 0:
            return None
        try:
            if paintings >= _SEVERAL:
                return hub.find_cached(RESNET) or hub.download(RESNET)
            # Against one painting it gives muddy colours, and fringes or a grid.
            reason = f"that takes at least {_SEVERAL} pictures"
        except TtcError as error:
            reason = str(error)
        if not settings.minutes and not settings.iterations:
            raise TtcError(f"cannot refine the style: {reason}")
        self.note(f"The style will not be refined: {reason}")
        self.settings = msgspec.structs.replace(settings, refine_iterations=0)
        return None

    def load(self) -> None:
        """Load the photos and the paintings. With no source, the reference pictures stand in for the photos."""
        assert self.target_path is not None
        method, base = self.settings.method, self.base and self.base.manifest
        paintings = len(images_at(self.target_path))
        self._several, self._resnet = paintings >= _SEVERAL, self._prepare_refinement(paintings)
        sides = self._images(self.source_path or REFERENCE, method.whole_source), self._images(self.target_path)
        self._has_palette = base.palette if base else method.palette
        # A style may bring colour, or take it away.
        channels = 3 if self._has_palette else max(side.patches.shape[1] for side in sides)
        channels = base.architecture.channels if base else channels
        self.source, self.target = (self.on_device(side, channels) for side in sides)
        self.crop, self.intensity = (self.settings.crop_size, self.settings.crop_size), self.source.intensity
        self.held_light = _HELD_LIGHT * (self._has_palette and not self._several)
        self.architecture = base.architecture if base else _architecture(method.critic, channels, self.crop)

    def helpers(self) -> dict[str, nn.Module]:
        """Return a palette that is already fitted, if the style is to have one."""
        if not self._has_palette:
            return {}
        palette = Palette()
        palette.fit(self._photos(512, held_out=False), self.target.patches, gentle=self._several)
        return {"palette": palette}

    def _photos(self, count: int, held_out: bool) -> Tensor:
        """Draw source patches, some of them in other hues and exposures if the style has a palette."""
        x = random_patches(self.source.side(held_out and self.source_path is not None), count)
        if self._has_palette:
            wide = round(count * (_WIDENED if self.source_path else 0.8))
            x[count - wide :] = augment_colours(x[count - wide :]) if wide else x[:0]
        return x

    def _start(self, stack: Stack, photos: Tensor) -> Tensor:
        return apply_palette(stack, photos) + priming_noise(photos, self.priming)

    def _take_critics(self, run: Run) -> None:
        """Give the run the starting bundle's critics. It keeps the palette that was fitted to the new paintings."""
        palette = copy.deepcopy(run.stack.helper("palette"))
        self.copy_base(run)
        if palette:
            run.stack.add_module("palette", palette)

    def stages(self, run: Run) -> list[Stage]:
        """Return the paper's steps, from photos that have the palette and the priming noise, and then refinement.

        A starting bundle goes straight to refinement, since fitting its critics anew would undo what it has learned.
        """

        def draw(count: int, held_out: bool) -> Samples:
            return {"x": self._start(run.stack, self._photos(count, held_out))}

        sides = Distributions(draw, self.target, self.crop, earlier=self.base.stack if self.base else None)
        if self._resnet is None:
            return critic_stages(run, sides)
        refine = Refine(
            label="refining",
            phase="refine",
            share=1 - _TRANSPORTED,
            iterations=self.settings.refine_iterations,
            rate=self.settings.learning_rate * _REFINING_RATE,
            cost=self.settings.steps,
            before=partial(self._take_critics, run) if self.base else None,
            run=run,
            resnet=self._resnet,
            photos=lambda count: self._photos(count, held_out=False),
            paintings=self.target.patches,
            priming=self.priming,
        )
        return [refine] if self.base else [*critic_stages(run, sides, _TRANSPORTED), refine]

    def _paint(self, stack: Stack, photos: Tensor, steps: int | None, held_light: float) -> Tensor:
        """Return what a user would get from so many steps of a stack, or from all of them."""
        *_, results = islice(stack.path(self._start(stack, photos)), steps)
        return apply_final_palette(stack, restore_light(photos, results, held_light))

    @torch.no_grad()
    def finish(self, run: Run) -> None:
        """Choose the default number of steps, and fit a final palette if the paintings are few."""
        if self.settings.plain:
            return
        reseed(self.device, self.settings.seed, "finish")
        stack, self.recommended_steps = run.stack, len(run.stack)
        if self._resnet is None:  # Refined steps were trained as a whole.
            photos = self._photos(_REVIEWED, held_out=True)
            path = list(stack.path(self._start(stack, photos)))
            self.recommended_steps = best_steps(photos, path, run.position.held_out_w1)
        if self.held_light:
            stack.add_module("final_palette", self._fit_final_palette(stack))

    def _fit_final_palette(self, stack: Stack) -> Palette:
        """Return a table that takes out what the paintings lack: the critics' fringes, and the held light's mud."""
        assert self.target_path is not None
        photos, palette = random_crops({"x": self.source.patches}, _SAMPLED, self.crop)["x"], Palette()
        photos = (photos + 1) * torch.empty_like(photos[:, :1, :1, :1]).uniform_(*_EXPOSURES) - 1
        # Small crops would mostly show the middle of each painting.
        paintings = with_channels(self._images(self.target_path, whole=True, quiet=True).patches, 3)
        palette.fit_final(self._paint(stack, photos, self.recommended_steps, self.held_light), paintings)
        return palette.to(self.device)

    @torch.no_grad()
    def review(self, run: Run) -> None:
        """Keep the starting bundle if it was better, and say so if not every step is applied by default."""
        if self.settings.plain:
            note_stall(run)
            return
        if self.base and not self._improves(run, self.base):
            self.note("The starting bundle is kept. Training did not improve on it.")
            self.revert(run)
        if (steps := self.recommended_steps or len(run.stack)) < len(run.stack):
            self.note(f"Going by held-out images, the default is {steps} of the {len(run.stack)} steps.")

    def revert(self, run: Run) -> None:
        """Make the run's result the bundle that it started from, with all that `finish` once gave that."""
        assert self.base is not None
        self.recommended_steps, self.held_light = self.base.manifest.recommended_steps, self.base.manifest.held_light
        run.stack.add_module("final_palette", self.base.stack.helper("final_palette"))
        super().revert(run)

    def _improves(self, run: Run, base: Applier) -> bool:
        """Return whether the run's results are nearer the target than those of `base`, and show both."""
        reseed(self.device, self.settings.seed, "review")
        # One painting has too little to spare: what is held out of it is only its foreground.
        paintings = self.target.side(held_out=len(self.target.held_out) >= 4 * _REVIEWED)
        photos, target = self._photos(_REVIEWED, held_out=True), random_patches(paintings, 6 * _REVIEWED)
        rows = {
            "as they are": photos,
            "with the starting bundle": self._paint(
                base.stack, photos, base.manifest.recommended_steps, base.manifest.held_light
            ),
            "now": self._paint(run.stack, photos, self.recommended_steps, self.held_light),
        }
        _, before, after = distances = [sliced_distance(row, target) for row in rows.values()]
        shown = torch.stack([row[:8] for row in rows.values()]).add(1).div(2).movedim(2, -1)
        run.observer.comparison(shown.cpu().numpy(), [*rows])
        figures = ", ".join(f"{distance:.3f} {name}" for name, distance in zip(rows, distances, strict=True))
        self.note(f"Held-out images' distance from the target: {figures}.")
        return bool(broadcast(after < before, self.device))
