"""What is minimised: the critics' W₁ objective, refinement's error, and the judge's."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.transport.critic import Critic
from ttc_tools.transport.judge import Judge
from ttc_tools.transport.stack import Stack

_EARLY_STEP_WEIGHT = 0.03
_BORDER = 2  # pixels of a crop that see too little to be worth scoring


def mean_gap(critic: Critic, x: Tensor, y: Tensor, conditions: Tensor | None = None) -> Tensor:
    """mean u(x) − mean u(y), per pixel."""
    values = critic(torch.cat([x, y]), None if conditions is None else torch.cat([conditions, conditions]))
    return (values[: len(x)].mean() - values[len(x) :].mean()) / x[0].numel()


def w1_objective(
    critic: Critic, x: Tensor, y: Tensor, penalty_weight: float, conditions: Tensor | None = None
) -> Tensor:
    """The one-sided WGAN-GP objective, which estimates W₁ at its maximum.

    Norms are root mean squares over a crop's d values, which makes the paper's λ (`penalty_weight`) λ/√d.
    """
    between = x.lerp(y, torch.rand(len(x), 1, 1, 1, device=x.device))
    slope = (critic.gradient(between, conditions).square().mean((1, 2, 3)) + 1e-12).sqrt()
    penalty = F.relu(slope - 1).square().mean()
    return mean_gap(critic, x, y, conditions) - penalty_weight / math.sqrt(x[0].numel()) * penalty


def refinement_error(stack: Stack, x: Tensor, y: Tensor, conditions: Tensor | None) -> Tensor:
    """The result's distance from y. Earlier steps are held near the straight way there, so that each is usable."""
    inner = (..., slice(_BORDER, -_BORDER), slice(_BORDER, -_BORDER))
    terms = []
    for step, moved in enumerate(stack.path(x, conditions), 1):
        left = (1 - step / len(stack)) ** 1.5
        error = ((moved - y.lerp(x, left))[inner].square().mean((1, 2, 3)) + 1e-4).sqrt().mean()
        terms.append(error * (_EARLY_STEP_WEIGHT if left else 1))
    return torch.stack(terms).sum()


def judging_error(judge: Judge, features: Tensor, truth: Tensor) -> Tensor:
    errors = F.smooth_l1_loss(judge(features), truth, reduction="none", beta=0.03)
    return errors[:, 0].mean() + errors[:, 1:].mean()
