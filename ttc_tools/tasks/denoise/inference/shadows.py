"""Keeping the deepest shadows of a RAW file neutral."""

from torch import Tensor

_CHANCE = 0.07  # The denoiser leaves blotches of colour of about this share of the read noise's deviation.
_ROWS = 32


def neutralise_shadows(light: Tensor, read_variance: float) -> None:
    """Shrink, in place, whatever colour of denoised HWC light is too faint to be told from chance.

    This is Breiman's non-negative garrote. A colour that is three times as strong as that loses a ninth of itself.
    """
    for band in light.split(_ROWS):
        colour = band - band.mean(2, keepdim=True)
        band -= colour * (_CHANCE**2 * read_variance / (colour.square().sum(2, keepdim=True) + 1e-30)).clamp_(max=1)
