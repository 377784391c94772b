"""Loading a run's folders as the pairs that it trains on."""

from dataclasses import replace
from pathlib import Path

from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.images.folders import match_by_name
from ttc_tools.tasks.denoise.adaptation.real_pairs import align_views
from ttc_tools.tasks.denoise.adaptation.sources import SourceReader
from ttc_tools.tasks.denoise.training.pairs import SourcePairs
from ttc_tools.tasks.recipe import Recipe
from ttc_tools.training.corpus import REFERENCE, Corpus, NoImages, PlanesOf, load_corpus
from ttc_tools.transport.stack import Stack

_FEWEST_PAIRS = 4


def load_reference(recipe: Recipe, channels: int) -> Corpus:
    """Return patches of the few varied, clean pictures that come with ttc."""
    cutting = replace(recipe.patch_sampling(), pixels=96 * recipe.settings.patch_size**2, repeats=1)
    return recipe.on_device(load_corpus(REFERENCE, cutting, 0, recipe.note), channels)


def _load_real_pairs(recipe: Recipe, path: Path, planes_of: PlanesOf, guide: Stack, pixels: int) -> Corpus | None:
    """Return aligned pairs as patches of six channels, x's and then y's, or None if there are too few."""
    paired, cutting = recipe.settings.paired, recipe.patch_sampling()
    side = cutting.side + 32  # room for crops to vary
    try:
        views = load_corpus(
            path,
            replace(cutting, side=side, pixels=max(pixels, 16 * side**2), channels=6, repeats=1.5),
            recipe.settings.seed,
            recipe.note if paired else lambda _: None,
            planes_of,
        )
    except NoImages:
        if paired:
            raise
        return None

    def aligned(patches: Tensor) -> Tensor:
        return align_views(patches.to(recipe.device), guide, trusted=paired)

    pairs = views.map(aligned)
    if len(pairs.patches) >= (1 if paired else _FEWEST_PAIRS) and len(pairs.held_out):
        recipe.note(
            "Learning from the pairs." if paired else "Neighbouring frames serve as pairs where they are still."
        )
        return pairs
    if paired:
        raise TtcError("the source and the target are the same images")
    return None


def load_source_pairs(recipe: Recipe, path: Path, guide: Stack, pixels: int) -> SourcePairs:
    """Load the noisy images at `path`, and whatever clean ones or pairs go with them.

    `guide` is a trained denoiser that helps to align pairs, and about so many `pixels` may go through it.
    """
    settings, cutting, target_path = recipe.settings, recipe.patch_sampling(), recipe.target_path
    reader = SourceReader(match_by_name(path, target_path) if settings.paired and target_path else {})
    # Twice as large, since the source's own pictures are reduced before they serve as clean ones.
    wide = replace(cutting, side=2 * cutting.side, pixels=cutting.pixels // 2, repeats=2)
    source = load_corpus(path, wide, settings.seed, (lambda _: None) if settings.paired else recipe.note, reader.alone)
    channels, real, target = source.patches.shape[1], None, None
    if settings.paired or reader.met_series:
        planes_of = reader.with_partner if settings.paired else reader.with_neighbours
        real = _load_real_pairs(recipe, path, planes_of, guide, pixels)
    if target_path and not settings.paired:  # the other half of a pair may be noisy too
        target = recipe.on_device(load_corpus(target_path, cutting, settings.seed, recipe.note), channels)
    return SourcePairs(recipe.on_device(source, channels), target, load_reference(recipe, channels), real)
