"""Measuring a denoiser's mean square error in ways that do not rest on the noise that it was trained with."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.spectra import split_blocks
from ttc_tools.tasks.denoise.patches import denoise_patches
from ttc_tools.tasks.denoise.training.pairs import Pairs
from ttc_tools.tasks.denoise.training.simulation.draws import blur, uniform
from ttc_tools.transport.stack import Stack

_SIDE = 32  # of a piece of real noise
_FLATTEST = 0.2  # of the blocks
_MOST_LEFT = 0.4  # of the power that was removed
_NUDGE = 0.1


def _power(x: Tensor) -> Tensor:
    return x.square().mean((1, 2, 3))


def errors_on_pairs(stacks: list[Stack | None], pairs: Pairs) -> list[float]:
    """Return each stack's mean square error on pairs. None stands for doing nothing.

    Each pair is weighted by the inverse of its own noise, and the noise of y is taken off.
    """
    noise = _power(pairs.x - pairs.y)
    weights = 1 / (noise + 0.1 * noise.mean() + 1e-20)
    errors = torch.stack([(_power(denoise_patches(stack, pairs.x) - pairs.y) * weights).sum() for stack in stacks])
    theirs = torch.minimum((1 - pairs.own_share) * (noise * weights).sum(), 0.97 * errors.min())
    return ((errors - theirs) / weights.sum()).tolist()


def _real_noise(source: Tensor, results: list[Tensor]) -> Tensor:
    """Return real noise in the source's shape: pieces of its flattest parts, as strong as the noise is in each place.

    That strength is read from whichever of the `results` takes most from there.
    """
    powers = torch.stack([blur((source - each).square().mean(1, keepdim=True), 6) for each in results])
    powers = powers.clamp(min=1e-24)
    content, sigma = results[int(powers.log().flatten(1).mean(1).argmax())], powers.amax(0).sqrt()
    typical = sigma.mean((1, 2, 3), keepdim=True)
    sigma, ground = sigma.maximum(0.02 * typical), blur(content, 10)
    # Flatness is judged at a scale too coarse for noise, or the flattest would be those with least of it.
    parts = source - content, content - ground, blur(content, 4) - ground
    removed, left, coarse = (split_blocks(part / sigma, _SIDE).flatten(0, 1) for part in parts)
    live = split_blocks(sigma / typical, _SIDE).amin((2, 3, 4)).flatten() > 0.3
    flattest = torch.where(live, _power(coarse), torch.inf).argsort()[: max(round(_FLATTEST * int(live.sum())), 1)]
    removed, left = removed[flattest], left[flattest]
    # What was left in is noise only up to a point: a picture may have no flat part.
    share = (_MOST_LEFT * _power(removed) / (_power(left) + 1e-12)).clamp(max=1)
    pieces = removed + left * share.sqrt()[:, None, None, None]
    # The residual's product with the noisy picture is the noise's power, in busy places as in flat ones.
    excess = ((source - content) * (source - ground)).mean((1, 2, 3)) / _power(sigma)
    sigma = sigma * (excess.clamp(0.8, 1.35) / (removed * pieces).mean().clamp(min=0.1)).sqrt()[:, None, None, None]
    count, _, height, width = source.shape
    pieces = pieces[torch.randint(len(pieces), (count * (height // _SIDE) * (width // _SIDE),), device=source.device)]
    pieces = pieces * uniform(pieces, -1, 1).sign()
    return F.fold(pieces.flatten(1).unflatten(0, (count, -1)).mT, (height, width), _SIDE, stride=_SIDE) * sigma


def errors_on_source(stacks: list[Stack | None], source: Tensor) -> list[float]:
    """Return each stack's mean square error on noisy patches, by Monte Carlo SURE (Ramani, Blu and Unser).

    Stein's unbiased risk estimate is the power that is taken away, plus twice the noise that is let through, which is
    probed with real noise. That ranks the stacks. Its level is unsteady, so the best is given the noise that it lets
    through as its error, which is exact for an ideal denoiser.
    """
    results = [denoise_patches(stack, source) for stack in stacks]
    probe = _real_noise(source, results)
    weights = 1 / (_power(probe) + 0.5 * _power(probe).mean() + 1e-20)
    weights, risks, passed = weights / weights.sum(), [], []
    for stack, result in zip(stacks, results, strict=True):
        response = (denoise_patches(stack, source + _NUDGE * probe) - result) / _NUDGE
        passed.append(((response * probe).mean((1, 2, 3)) @ weights).item())
        risks.append((_power(source - result) @ weights).item() + 2 * passed[-1])
    least = max(passed[risks.index(min(risks))], 1e-14)
    return [least + risk - min(risks) for risk in risks]


def has_flat_parts(source: Tensor, result: Tensor) -> bool:
    """Return whether noise shows by itself anywhere. In unbroken texture it can be neither measured nor judged."""
    detail, removed = (
        _power(split_blocks(x, _SIDE).flatten(0, 1)) for x in (result - blur(result, 2), source - result)
    )
    live = removed > 0.01 * removed.mean()
    return bool(live.any() and (detail / removed)[live].quantile(_FLATTEST / 2) < 1)
