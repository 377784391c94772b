"""The engine on toy problems whose answers are known. A point in the plane is a 1×1 image with two channels."""

import itertools
import math
import time

import pytest
import torch
from samples import Notes

from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.runtime.stopwatch import STOPWATCH
from ttc_tools.tasks.recipe import paper_critic
from ttc_tools.training import pools, ttc
from ttc_tools.training.checkpoint import Position
from ttc_tools.training.corpus import Corpus
from ttc_tools.training.fitting import Distributions, critic_stages
from ttc_tools.training.pools import Pool, random_patches, renewed_by
from ttc_tools.training.presets import resolve_settings
from ttc_tools.training.run import Run
from ttc_tools.transport.density import log_density
from ttc_tools.transport.stack import Stack, new_critic

PLANE = Architecture(2, (Layer(48, dense=True), Layer(48, dense=True)), gain=3, size=(1, 1))


@pytest.fixture(autouse=True)
def small_pools(monkeypatch):
    monkeypatch.setattr(pools, "_CPU_CAPACITY", (2**12, 2**15, 5e6))


def prepared(source, target, form=PLANE, **given):
    def draw(count, held_out):
        return {"x": torch.randn(count, 2, 1, 1) if source is None else random_patches(source[..., None, None], count)}

    run = Run(Stack(form), resolve_settings("generate", {"batch_size": 256} | given), Position({}), {}, Notes())
    return run, critic_stages(run, Distributions(draw, Corpus(*[target[..., None, None]] * 2), (1, 1)))


def transported(source, target, steps, fraction, **given):
    given = {"iterations": 400, "learning_rate": 0.004} | given
    run, stages = prepared(source, target, steps=steps, step_fraction=fraction, **given)
    run.complete(stages, time.monotonic(), None)
    return run


def test_each_critic_starts_from_the_one_before():
    """With too few minibatches for one critic to grow steep, only those that start warm get there."""
    torch.manual_seed(0)
    run = transported(torch.randn(9000, 2) + 3, torch.randn(9000, 2), 8, 0.001, iterations=20, learning_rate=0.001)
    assert run.position.w1[0] < 1
    assert run.position.w1[-1] == pytest.approx(3, rel=0.15)
    assert "step 1/8 needs longer" in run.observer[0]


def test_a_first_critic_that_ran_out_of_time_gets_more(monkeypatch):
    torch.manual_seed(0)
    given = {"steps": 30, "minutes": 0.3, "step_fraction": 0.01, "learning_rate": 0.01, "penalty_weight": 300.0}
    run, stages = prepared(torch.randn(9000, 2) + 3, torch.randn(9000, 2), **given)
    monkeypatch.setattr(time, "monotonic", itertools.count(step=0.015).__next__)  # a slow machine
    monkeypatch.setattr(STOPWATCH, "worked_since", lambda started: time.monotonic() - started)
    run.complete(stages, 0, None)
    assert run.position.w1[0] == pytest.approx(3, rel=0.25)
    assert not run.observer


def test_the_objective_and_the_step_are_the_papers_in_other_units():
    torch.manual_seed(0)
    form, x, y = paper_critic(3, (8, 8), [(4, 3, 1)], []), torch.randn(6, 3, 8, 8), torch.randn(6, 3, 8, 8)
    critic, stack = new_critic(form), Stack(form)
    critic.initialise()
    critic.network[-1].weight.data.mul_(40)

    def gradient(at):
        return torch.autograd.grad(critic.network(at.requires_grad_()).sum(), at)[0]

    torch.manual_seed(1)
    lengths = gradient(x.lerp(y, torch.rand(6, 1, 1, 1))).flatten(1).norm(dim=1)
    assert lengths.min() > 1
    papers = critic.network(x).mean() - critic.network(y).mean() - 1000 * (lengths - 1).square().mean()
    torch.manual_seed(1)
    torch.testing.assert_close(ttc.objective(critic, x, y, 1000) * math.sqrt(192), papers)
    ttc.trust(stack, critic, 2.5 / math.sqrt(192), 0.9)
    torch.testing.assert_close(stack.step(0, x), x - 0.9 * 2.5 * gradient(x.clone()))


@pytest.mark.parametrize(("preset", "count"), [("paper", 5), ("default", 15)])
def test_the_papers_critics_each_get_a_fresh_optimiser(preset, count):
    run, stages = prepared(None, torch.randn(99, 2), steps=3, iterations=5, preset=preset)
    optimiser = stages[-1].learner().optimiser
    run.complete(stages, time.monotonic(), None)
    assert optimiser.state["count"] == count


def test_w1_of_a_shifted_gaussian_is_the_shift():
    torch.manual_seed(0)
    run = transported(torch.randn(20000, 2) + torch.tensor([1.2, 1.6]), torch.randn(20000, 2), 1, 0.5)
    assert run.position.w1[0] == pytest.approx(2 / math.sqrt(2), rel=0.05)  # per coordinate
    assert run.stack.step_sizes[0] == 0.5 * run.position.w1[0]


def test_w1_from_a_sphere_to_a_point_shrinks_by_one_minus_theta():
    torch.manual_seed(0)
    sphere = 2 * torch.nn.functional.normalize(torch.randn(20000, 2))
    run = transported(sphere, torch.zeros(1000, 2), 3, 0.3, iterations=600)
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
