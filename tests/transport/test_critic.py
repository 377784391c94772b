import pytest
import torch
from msgspec.structs import replace
from samples import GENERATOR, MAPPER, PAPER, RESTORER, TRANSLATOR, random_model

import ttc_tools
from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.transport.critic import Conditions
from ttc_tools.transport.stack import new_critic
from ttc_tools.transport.tiling import apply_blended

SHARPENER = Architecture(1, (Layer(8, 6, 2, True), Layer(8, 3, 2), Layer(8, 2, 2, True)), keeps_mean=True)


@pytest.mark.parametrize(
    "form", [RESTORER, MAPPER, replace(RESTORER, estimator="blocks"), SHARPENER, TRANSLATOR, GENERATOR, PAPER]
)
def test_closed_form_gradient_is_autograds(form):
    torch.manual_seed(0)
    critic = new_critic(form).double()
    for parameter in critic.parameters():
        parameter.data.normal_(std=0.3)
    x = torch.randn(2, form.channels, *(form.size or (16, 24)), dtype=torch.double, requires_grad=True)
    conditions = Conditions(torch.randn(2, form.conditions, dtype=torch.double), {}) if form.estimator else None
    (expected,) = torch.autograd.grad(critic(x, conditions).sum(), x, create_graph=True)
    with torch.no_grad():
        torch.testing.assert_close(critic.gradient(x, conditions), expected)

    def by_weights(gradient):
        return torch.autograd.grad(gradient.square().sum(), list(critic.parameters()), materialize_grads=True)

    torch.testing.assert_close(by_weights(critic.gradient(x, conditions)), by_weights(expected))


def test_an_even_map_of_the_noise_is_a_change_of_scale():
    critic, x, values = random_model(MAPPER).stack.critic(0), torch.randn(1, 3, 16, 24), torch.randn(1, 16)
    maps = {scale: torch.full((1, 1, 16 // scale, 24 // scale), 3.0) for scale in (2, 4)}
    expected = 3 * critic.gradient(x / 3, Conditions(values, {}))
    torch.testing.assert_close(critic.gradient(x, Conditions(values, maps)), expected)


def test_a_restoring_step_moves_no_intensity():
    gradient = random_model().stack.critic(0).gradient(torch.rand(1, 3, 32, 32))
    assert gradient.abs().mean() > 1e-3
    assert gradient.mean((2, 3)).abs().max() < 1e-6


def test_smooth_strides_leave_no_pattern_on_a_flat_picture():
    gradient = random_model(TRANSLATOR, "translate").stack.critic(0).gradient(torch.full((1, 3, 96, 96), 0.3))
    middle = gradient[..., 40:56, 40:56]
    assert middle.abs().max() > 1e-4
    assert middle.std((2, 3)).max() < 1e-6


@pytest.mark.parametrize("name", ["denoise", "monet"])
def test_tiled_equals_untiled_at_the_full_step_count(name):
    model = ttc_tools.load(name, "cpu")
    torch.manual_seed(0)
    # The denoiser's picture is wide enough to be cut into sections as well as tiles.
    image = torch.rand(3, 45, 811) if name == "denoise" else torch.rand(3, 21, 211)
    torch.testing.assert_close(model.apply(image, tile=48), model.apply(image, tile=4096), atol=2e-4, rtol=0)


def test_blended_tiles_weigh_every_pixel_once():
    x = torch.rand(1, 3, 37, 11)
    torch.testing.assert_close(apply_blended(lambda tile: 2 * tile, x, (16, 16)), 2 * x)
