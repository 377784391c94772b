"""Reviewing a finished run: whether its result is better than what it started from, and so is kept."""

import copy
from collections.abc import Callable

from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.tasks.denoise.adaptation.sure import errors_on_pairs, errors_on_source, has_flat_parts
from ttc_tools.tasks.denoise.patches import denoise_patches
from ttc_tools.tasks.denoise.training import data
from ttc_tools.tasks.denoise.training.checks import Comparison, check_keeps_detail, comparison_sheet, typical_error
from ttc_tools.tasks.denoise.training.pairs import Pairs, SourcePairs, SyntheticPairs, split_views
from ttc_tools.tasks.denoise.training.selection import has_gained
from ttc_tools.tasks.recipe import Recipe
from ttc_tools.training.run import Run
from ttc_tools.transport.stack import Stack

_SPECIALISING = 1.5  # dB that a bundle may lose on other kinds of picture than its own
_INPUT, _BUILT_IN, _START, _RESULT = "as they are", "with the built-in bundle", "with the starting bundle", "now"
_BLEND = "blend"
_BLENDED = 0.4  # Weights this far towards the result keep most of its gain, and little of anything wrongly learned.
_DOUBT = 0.4  # dB. Stein's estimate of a gain can be wrong by about this much.

Rivals = dict[str, Stack | None]


def _subsample(patches: Tensor, pixels: int) -> Tensor:
    count = max(pixels // patches[0, 0].numel(), 6)
    return patches[:: max(len(patches) // count, 1)][:count]


def _blend_weights(start: Stack, end: Stack) -> Stack:
    """Return a stack with weights part of the way from `start` to `end`."""
    blend, ends = copy.deepcopy(end), end.state_dict()
    blend.load_state_dict({name: value.lerp(ends[name], _BLENDED) for name, value in start.state_dict().items()})
    return blend


def _compare_on_truth(evidence: str, rivals: Rivals, pairs: Pairs, slack: float) -> Comparison:
    return Comparison(evidence, {name: typical_error(stack, pairs).item() for name, stack in rivals.items()}, slack)


def _compare(
    recipe: Recipe, maker: SyntheticPairs | SourcePairs, rivals: Rivals, pixels: int, validated: bool
) -> tuple[list[Comparison], Tensor]:
    """Compare the rivals on the best evidence that the run has. Return the comparisons, and inputs to show.

    A result that was `validated` has already won on far more held-out images than are looked at here.
    """
    if isinstance(maker, SyntheticPairs):
        # The target's own kind of picture cannot show that the target teaches nothing.
        sides = maker.target.held_out, data.load_reference(recipe, maker.target.patches.shape[1]).patches
        own, others = (Pairs(*maker.degradation(_subsample(patches, pixels))) for patches in sides)
        comparisons = [
            _compare_on_truth("Held-out images", rivals, own, _SPECIALISING * validated),
            _compare_on_truth("Other photos", rivals, others, _SPECIALISING),
        ]
        return comparisons, own.x
    if maker.real:
        pairs = split_views(_subsample(maker.real.held_out, pixels))
        errors = errors_on_pairs([*rivals.values()], pairs)
        return [Comparison("Held-out pairs", dict(zip(rivals, errors, strict=True)))], pairs.x
    source = _subsample(maker.source.patches, pixels)
    errors = errors_on_source([*rivals.values()], source)
    return [Comparison("Source images, estimated", dict(zip(rivals, errors, strict=True)))], source


def review_denoiser(
    recipe: Recipe, run: Run, maker: SyntheticPairs | SourcePairs, guide: Callable[[], Stack], pixels: int
) -> None:
    """Compare a run's result with its rivals on about so many `pixels`, and go back to the start if that is better.

    Raises TtcError if a stack that started from nothing does harm.
    """
    result, note = copy.deepcopy(run.stack), run.observer.note
    rivals: Rivals = {_INPUT: None}
    if recipe.base:
        rivals[_START] = recipe.base.stack
    elif recipe.architecture.estimator:
        rivals[_BUILT_IN] = guide()
    rivals[_RESULT] = result
    validated = has_gained(run)
    if recipe.base and result.step_sizes == recipe.base.stack.step_sizes and not validated:
        rivals[_BLEND] = _blend_weights(recipe.base.stack, result)
    estimated = isinstance(maker, SourcePairs) and not maker.real
    comparisons, inputs = _compare(recipe, maker, rivals, pixels, validated)
    if blend := rivals.pop(_BLEND, None):
        # An estimate from the source alone is rough, so it must be well in favour of the bolder one.
        bold = comparisons[0].decibels(_RESULT) > comparisons[0].decibels(_BLEND) + _DOUBT * estimated
        for comparison in comparisons:
            error = comparison.errors.pop(_BLEND)
            comparison.errors[_RESULT] = comparison.errors[_RESULT] if bold else error
        rivals[_RESULT] = result if bold else blend
        run.stack.load_state_dict((result if bold else blend).state_dict())
    source = _subsample(inputs, 12 * inputs[0, 0].numel())[..., :128, :128]
    rows = [denoise_patches(stack, source) for stack in rivals.values()]
    run.observer.comparison(comparison_sheet(rows), [*rivals])
    for comparison in comparisons:
        note(str(comparison))

    def beats(rival: str) -> bool:
        return all(comparison.beats(_RESULT, rival) for comparison in comparisons)

    if recipe.base and estimated and not has_flat_parts(source, rows[-1]):
        note("The starting bundle is kept. The source has no part flat enough to tell its noise from its texture.")
        recipe.revert(run)
    elif recipe.base and not beats(_START):
        narrow = len(comparisons) > 1 and comparisons[0].beats(_RESULT, _START)
        reason = "The target's pictures are too plain to learn from" if narrow else "Training did not improve on it"
        note(f"The starting bundle is kept. {reason}.")
        recipe.revert(run)
    elif recipe.base and estimated and comparisons[0].decibels(_RESULT) < comparisons[0].decibels(_START) + _DOUBT:
        note(f"The starting bundle is kept. An estimated gain of under {_DOUBT} dB is as often a loss.")
        recipe.revert(run)
    elif not recipe.base:
        if not comparisons[0].beats(_RESULT, _INPUT):
            raise TtcError("the result makes images worse; try more --minutes")
        if isinstance(maker, SourcePairs):
            check_keeps_detail(rows[0], rows[-1])
        if _BUILT_IN in rivals and not beats(_BUILT_IN):
            note("The built-in bundle is better on these images. Training adapts it, unless given --from scratch.")
