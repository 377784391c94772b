import math

import pytest
import torch
from samples import GENERATOR, PAPER, random_model

from ttc_tools import TtcError
from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.transport.density import log_density
from ttc_tools.transport.stack import Stack


def test_density_is_exact_for_a_quadratic_critic():
    curvature = torch.tensor([[1.0, 0.4], [0.4, -0.5]])
    stack = Stack(Architecture(2, (Layer(1, dense=True),), size=(1, 1)), [0.3, 0.5])
    for critic in stack.critics:
        critic.gradient = lambda x: (x.flatten(1) @ curvature).view_as(x)
    noise = torch.randn(20, 2, 1, 1)
    mapping = (torch.eye(2) - 0.5 * curvature) @ (torch.eye(2) - 0.3 * curvature)
    exact = torch.distributions.MultivariateNormal(torch.zeros(2), mapping @ mapping.T)
    torch.testing.assert_close(log_density(stack, noise, 2).float(), exact.log_prob(stack.push(noise).flatten(1)))


def test_densities_are_in_the_samples_own_units():
    model = random_model(GENERATOR, "generate")
    expected = torch.distributions.Normal(0.5, 0.5).log_prob(model.sample(3, steps=0)).sum((1, 2, 3))
    torch.testing.assert_close(model.log_density(3, steps=0).float(), expected)
    with torch.inference_mode():
        assert all(map(math.isfinite, model.log_density(3)))


def test_bundles_without_a_density_say_why():
    with pytest.raises(TtcError, match="not smooth"):
        random_model(PAPER, "generate").log_density(1)
    with pytest.raises(TtcError, match="start from a generator"):
        random_model(GENERATOR, "generate", generator=True).log_density(1)
