"""Trust the Critics (Milne, Bilocq and Nachman, arXiv 2111.15099). To move μ₀ onto ν, for n = 0, 1, …:

1. Fit a critic uₙ, starting from uₙ₋₁, to maximise `objective` between μₙ and ν.
2. That objective estimates W₁(μₙ, ν). The step size is ηₙ = θ · max(W₁, 0).
3. μₙ₊₁ is μₙ pushed through x ← x − ηₙ ∇uₙ(x), which is `Stack.step`.

Norms are root mean squares over a crop's d values, so that a stack trained on crops applies to any size. In those
units u is √d times the paper's, W₁ and η are 1/√d of the paper's, and the penalty's weight λ becomes λ/√d.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.transport.critic import Critic
from ttc_tools.transport.stack import Stack

WINDOW = 100  # minibatches


def mean_gap(critic: Critic, x: Tensor, y: Tensor) -> Tensor:
    """Return mean u(x) − mean u(y) for two batches of NCHW crops, divided by the number of values in a crop."""
    values = critic(torch.cat([x, y]))
    return (values[: len(x)].mean() - values[len(x) :].mean()) / x[0].numel()


def gradient_norms(critic: Critic, x: Tensor, y: Tensor) -> Tensor:
    """Return ‖∇u‖, as a root mean square, at a random point between each x and its y. The shape is (N,)."""
    between = x.lerp(y, torch.rand(len(x), 1, 1, 1, device=x.device))
    return (critic.gradient(between).square().mean((1, 2, 3)) + 1e-12).sqrt()


def objective(critic: Critic, x: Tensor, y: Tensor, penalty_weight: float) -> Tensor:
    """Return WGAN-GP's objective with a one-sided penalty, for x from μₙ and y from ν. `penalty_weight` is λ."""
    penalty = F.relu(gradient_norms(critic, x, y) - 1).square().mean()
    return mean_gap(critic, x, y) - penalty_weight / math.sqrt(x[0].numel()) * penalty


def warm_start(critic: Critic, stack: Stack) -> None:
    """Give the critic uₙ the weights of uₙ₋₁, the last in the stack, before it is fitted."""
    if len(stack):
        critic.load_state_dict(stack.critics[-1].state_dict())


def estimate_w1(objectives: Tensor) -> float:
    """Return the estimate of W₁: the mean objective over a critic's last 100 minibatches.

    If it had fewer, the first half, in which it was still learning, is left out.
    """
    count = WINDOW if len(objectives) >= WINDOW else max(len(objectives) // 2, 1)
    return objectives[-count:].mean().item()


def trust(stack: Stack, critic: Critic, w1: float, step_fraction: float) -> None:
    """Append a fitted critic to the stack, with the step size θ · max(W₁, 0). `step_fraction` is θ."""
    stack.append(critic, step_fraction * max(w1, 0))
