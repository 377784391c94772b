"""The exact log-density of samples, by the change of variables at each step."""

import math

import torch
from torch import Tensor

from ttc_tools.transport.stack import Stack


def _jacobian(stack: Stack, index: int, sample: Tensor) -> Tensor:
    """Return the Jacobian I − η∇²u of one step at a CHW sample. Each copy of the sample in a batch gives one row."""
    rows = []
    for directions in torch.eye(sample.numel(), device=sample.device).split(256):
        copies = sample.expand(len(directions), *sample.shape).clone().requires_grad_()
        rows.append(torch.autograd.grad(stack.step(index, copies), copies, directions.view_as(copies))[0].flatten(1))
    return torch.cat(rows)


def log_density(stack: Stack, noise: Tensor, steps: int) -> Tensor:
    """Return the log-density, in nats, of standard normal NCHW `noise` after so many steps, as (N,).

    It holds wherever the steps are one-to-one.
    """
    with torch.inference_mode(False), torch.enable_grad():
        x = noise.clone()
        result = -(x.square() + math.log(2 * math.pi)).flatten(1).sum(1).cpu().double() / 2
        for index in range(steps):
            result -= torch.stack([_jacobian(stack, index, sample).cpu().double().slogdet()[1] for sample in x])
            x = stack.step(index, x).detach()
    return result
