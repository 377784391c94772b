"""Adversarial regularisation (Lunz, Öktem and Schönlieb), the paper's baseline for denoising."""

import torch

from ttc_tools.errors import TtcError
from ttc_tools.images.picture import Page
from ttc_tools.model import Model
from ttc_tools.ops.pixels import with_channels

_ITERATIONS = 60
_RATE = 0.1


@torch.no_grad()
def adversarial_regularisation(model: Model, page: Page, noise: float) -> Page:
    """Return a page restored by gradient descent on ½‖x − x₀‖² + η u₀(x), from x₀.

    `noise`, which gives η, is its deviation on the scale of 0 to 1. Raises TtcError unless the model's first critic is
    one of the paper's method.
    """
    if not model.kind.restores or model.manifest.phases != ("transport",):
        raise TtcError("the baseline needs a denoiser trained with --plain, whose first critic is an unrefined one")
    stack, scale = model.stack, model.applier.scale_for(page, model.read_options({}))
    if not stack.step_sizes[0]:
        raise TtcError("the baseline needs a first critic that tells the two sides apart, and this one's W₁ is 0")
    low, high = page.value_range
    weight = noise * (high - low) / scale.radius
    result = page.with_pixels(page.pixels.copy())
    for group in page.groups(stack.architecture.channels == 1):
        for place in group:
            plane = page.pixels[place]
            x = start = with_channels(stack.place(scale.tensor(plane)), stack.architecture.channels)
            for iteration in range(_ITERATIONS):
                gradient = (x - stack.step(0, x, tile=512)) / stack.step_sizes[0]
                x = x - _RATE * (1 - iteration / _ITERATIONS) * (x - start + weight * gradient)
            result.pixels[place] = scale.add_change(plane, with_channels(x - start, plane.shape[2])[0]).numpy()
    return result
