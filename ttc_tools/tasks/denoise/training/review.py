"""The end of a run: comparing the result with the bundle that it started from, and keeping the better."""

import copy
from collections.abc import Callable

from torch import Tensor

from ttc_tools.errors import TtcError
from ttc_tools.tasks.denoise.adaptation.sure import errors_on_pairs, errors_on_source, has_flat_parts
from ttc_tools.tasks.denoise.patches import denoised
from ttc_tools.tasks.denoise.training import data
from ttc_tools.tasks.denoise.training.checks import Trial, check_keeps_detail, sheet
from ttc_tools.tasks.denoise.training.pairs import Degraded, Learned, Pairs, real_pairs
from ttc_tools.tasks.recipe import Recipe
from ttc_tools.training.run import Run
from ttc_tools.transport.stack import Stack

_SPECIALISING = 1.5  # dB that a bundle may lose on other kinds of picture than its own
_INPUT, _BUILT_IN, _START, _RESULT = "as they are", "with the built-in bundle", "with the starting bundle", "now"
_BLEND, _BLENDED = "blend", 0.4
_DOUBT = 0.4  # dB

Rivals = dict[str, Stack | None]


def _spread(patches: Tensor, pixels: int) -> Tensor:
    count = max(pixels // patches[0, 0].numel(), 6)
    return patches[:: max(len(patches) // count, 1)][:count]


def _between(start: Stack, end: Stack) -> Stack:
    """Weights part of the way there keep most of a gain, and little of the harm of a wrong lesson."""
    blend, ends = copy.deepcopy(end), end.state_dict()
    blend.load_state_dict({name: value.lerp(ends[name], _BLENDED) for name, value in start.state_dict().items()})
    return blend


def _on_pairs(evidence: str, rivals: Rivals, pairs: Pairs, slack: float = 0) -> Trial:
    return Trial(evidence, dict(zip(rivals, errors_on_pairs([*rivals.values()], pairs), strict=True)), slack)


def _trials(recipe: Recipe, lessons: Degraded | Learned, rivals: Rivals, pixels: int) -> tuple[list[Trial], Tensor]:
    """And inputs to show."""
    if isinstance(lessons, Degraded):
        # The target's own kind of picture cannot show that the target teaches nothing.
        sides = lessons.target.held_out, data.reference(recipe, lessons.target.patches.shape[1]).patches
        own, others = (Pairs(*lessons.degradation(_spread(patches, pixels))) for patches in sides)
        trials = [_on_pairs("Held-out images", rivals, own), _on_pairs("Other photos", rivals, others, _SPECIALISING)]
        return trials, own.x
    if lessons.real:
        pairs = real_pairs(_spread(lessons.real.held_out, pixels))
        return [_on_pairs("Held-out pairs", rivals, pairs)], pairs.x
    source = _spread(lessons.source.patches, pixels)
    errors = errors_on_source([*rivals.values()], source)
    return [Trial("Source images, estimated", dict(zip(rivals, errors, strict=True)))], source


def review_denoiser(
    recipe: Recipe, run: Run, lessons: Degraded | Learned, guide: Callable[[], Stack], pixels: int
) -> None:
    """About so many `pixels` are looked at. Raises TtcError if a stack that started from nothing does harm."""
    result, note = copy.deepcopy(run.stack), run.observer.note
    rivals: Rivals = {_INPUT: None}
    if recipe.base:
        rivals[_START] = recipe.base.stack
    elif recipe.architecture.estimator:
        rivals[_BUILT_IN] = guide()
    rivals[_RESULT] = result
    # A run on noise:any has already chosen its weights, on far more pictures than are looked at here.
    if recipe.base and result.step_sizes == recipe.base.stack.step_sizes and "candidates" not in run.found:
        rivals[_BLEND] = _between(recipe.base.stack, result)
    estimated = isinstance(lessons, Learned) and not lessons.real
    trials, inputs = _trials(recipe, lessons, rivals, pixels)
    if blend := rivals.pop(_BLEND, None):
        # An estimate from the source alone is rough, so it must be well in favour of the bolder one.
        bold = trials[0].decibels(_RESULT) > trials[0].decibels(_BLEND) + _DOUBT * estimated
        for trial in trials:
            error = trial.errors.pop(_BLEND)
            trial.errors[_RESULT] = trial.errors[_RESULT] if bold else error
        rivals[_RESULT] = result if bold else blend
        run.stack.load_state_dict((result if bold else blend).state_dict())
    source = _spread(inputs, 12 * inputs[0, 0].numel())[..., :128, :128]
    rows = [source if stack is None else denoised(stack, source) for stack in rivals.values()]
    run.observer.comparison(sheet(rows), [*rivals])
    for trial in trials:
        note(str(trial))

    def beats(rival: str) -> bool:
        return all(trial.beats(_RESULT, rival) for trial in trials)

    if recipe.base and estimated and not has_flat_parts(source, rows[-1]):
        note("The starting bundle is kept. The source has no part flat enough to tell its noise from its texture.")
        recipe.revert(run)
    elif recipe.base and not beats(_START):
        narrow = len(trials) > 1 and trials[0].beats(_RESULT, _START)
        reason = "The target's pictures are too plain to learn from" if narrow else "Training did not improve on it"
        note(f"The starting bundle is kept. {reason}.")
        recipe.revert(run)
    elif recipe.base and estimated and trials[0].decibels(_RESULT) < trials[0].decibels(_START) + _DOUBT:
        note(f"The starting bundle is kept. An estimated gain of under {_DOUBT} dB is as often a loss.")
        recipe.revert(run)
    elif not recipe.base:
        if not trials[0].beats(_RESULT, _INPUT):
            raise TtcError("the result makes images worse; try more --minutes")
        if isinstance(lessons, Learned):
            check_keeps_detail(rows[0], rows[-1])
        if _BUILT_IN in rivals and not beats(_BUILT_IN):
            note("The built-in bundle is better on these images. Training adapts it, unless given --from scratch.")
