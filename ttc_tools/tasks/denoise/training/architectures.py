"""The architectures for a denoiser that is trained from nothing."""

from ttc_tools.bundles.manifest import Architecture, Layer
from ttc_tools.tasks.recipe import Rows, bank_layer, paper_critic
from ttc_tools.training.settings import Settings, is_noise


def _has_estimator(settings: Settings) -> bool:
    """Return whether the denoiser gets a noise estimator. That is only for noise, and learns only in refinement."""
    return settings.refine_iterations != 0 and is_noise(settings.degrade)


def new_architecture(settings: Settings, channels: int) -> Architecture:
    """Return the architecture that the settings call for, given images of so many channels."""
    if settings.method.critic == "Lunz":
        convolutions: Rows = [(16, 5, 1), (32, 5, 1), (32, 5, 2), (64, 5, 2), (64, 5, 2), (128, 5, 2)]
        return paper_critic(channels, (settings.crop_size, settings.crop_size), convolutions, [256])
    # Blur is undone by a linear filter, which a bank's logarithm would flatten.
    first = 6 if any(spec.startswith("blur") for spec in settings.degrade) else 0
    if _has_estimator(settings):
        middle, last = {"small": (48, 64), "large": (64, 96)}[settings.method.critic]
        layers = (
            bank_layer(48),
            bank_layer(middle, 2),
            Layer(middle, 3, residual=True),
            bank_layer(last, 2),
            Layer(last, 3, residual=True),
        )
        return Architecture(3, layers, gain=2, keeps_mean=True, estimator="map", learned_pooling=True)
    table = {
        "tiny": (bank_layer(48, first), bank_layer(32, 2), Layer(32, 1)),
        "small": (
            bank_layer(48 if channels == 3 else 32, first),
            bank_layer(48, 2),
            Layer(48, 3),
            bank_layer(48, 2),
            Layer(48, 1),
        ),
        "large": (
            bank_layer(64, first),
            bank_layer(64, 2),
            Layer(64, 3),
            Layer(64, 1),
            bank_layer(64, 2),
            Layer(64, 1),
        ),
    }
    mild = bool(settings.degrade) and not settings.degrade[0].startswith("noise")
    return Architecture(channels, table[settings.method.critic], gain=6 if mild else 2, keeps_mean=True)
