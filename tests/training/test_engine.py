"""The engine on toy problems whose answers are known. A point in the plane is a 1×1 image with two channels."""

import math
import time

import pytest
import torch

from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.training.checkpoint import Position
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.events import Observer
from ttc_tools.training.job import Job
from ttc_tools.training.pools import Pool
from ttc_tools.training.run import Run
from ttc_tools.training.schedule import renewed_by
from ttc_tools.training.settings import Request, resolve
from ttc_tools.transport.density import log_density

PLANE = Architecture(2, (Layer(48, dense=True), Layer(48, dense=True)), gain=3, size=(1, 1))


def transported(source, target, steps, fraction):
    request = Request(
        steps=steps, iterations=400, batch_size=256, step_fraction=fraction, plain=True, learning_rate=0.004
    )
    settings = resolve(request, "generate" if source is None else "denoise", large=False)
    source, target = (None if x is None else Corpus(*[x[..., None, None]] * 2) for x in (source, target))
    run = Run(Job(settings, PLANE, target, source), Position({}), {}, Observer())
    run.complete(time.monotonic(), None)
    return run


def test_w1_of_a_shifted_gaussian_is_the_shift():
    torch.manual_seed(0)
    run = transported(torch.randn(20000, 2) + torch.tensor([1.2, 1.6]), torch.randn(20000, 2), 1, 0.5)
    assert run.position.w1[0] == pytest.approx(2 / math.sqrt(2), rel=0.05)  # per coordinate
    assert run.stack.step_sizes[0] == 0.5 * run.position.w1[0]


def test_w1_from_a_sphere_to_a_point_shrinks_by_one_minus_theta():
    torch.manual_seed(0)
    sphere = 2 * torch.nn.functional.normalize(torch.randn(20000, 2))
    run = transported(sphere, torch.zeros(1000, 2), 3, 0.3)
    assert run.position.w1 == pytest.approx([math.sqrt(2) * 0.7**step for step in range(3)], rel=0.1)


def test_density_of_a_trained_stack_matches_a_histogram():
    torch.manual_seed(0)
    stack = transported(None, torch.randn(20000, 2) * torch.tensor([1.6, 0.6]) + 1, 2, 0.4).stack.requires_grad_(False)
    many, few = stack.push(torch.randn(400000, 2, 1, 1)).flatten(1), torch.randn(30, 2, 1, 1) * 0.7
    counted = torch.stack([((many - x).abs().amax(1) < 0.06).float().mean() for x in stack.push(few).flatten(1)])
    computed = log_density(stack, few, 2).float()
    assert (computed - log_density(stack, few, 0)).abs().mean() > 0.08, "the steps should change the density"
    assert (computed - (counted / 0.12**2).log()).abs().median() < 0.05


class Counting:
    """A stack whose steps add one, and that counts them."""

    steps = pushes = 0

    def __len__(self):
        return self.steps

    def push(self, x, conditions, start):
        self.pushes += self.steps - start
        return x + (self.steps - start)


def test_the_pool_costs_the_same_for_every_critic_and_is_renewed():
    stack = Counting()
    pool = Pool(lambda serial: {"x": torch.tensor([1000.0 * serial])}, 16, stack)
    for stack.steps in range(100):
        pool.advance(renewed_by(stack.steps, 16))
        assert (pool.samples["x"] % 1000 == stack.steps).all()
    assert stack.pushes <= 2 * 16 * 100
    assert pool.samples["x"].min() > 1000 * 16
