"""Colour augmentation of source pictures, so that no photo is out of a style's range."""

import torch
from torch import Tensor

from ttc_tools.ops.filters import gaussian_blur
from ttc_tools.ops.spectra import colour_basis

_FLAT = 0.1  # of the pictures


def _uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return like.new_empty(len(like), channels, 1, 1).uniform_(low, high)


def augment_colours(patches: Tensor) -> Tensor:
    """Return RGB patches at other exposures and in other hues.

    Some become flat or smooth grounds, white and black too.
    """
    basis = colour_basis(3).to(patches)
    light, *pair = torch.einsum("oc,nchw->onhw", basis, patches)[:, :, None]
    turn = _uniform(patches, -torch.pi, torch.pi) * (_uniform(patches, 0, 1) < 0.6)
    colour = torch.complex(*pair) * torch.polar(_uniform(patches, 0.4, 1.3), turn)
    tint = _uniform(patches, -0.2, 0.2, 2) * (1 + 0.5 * light)
    light = light * _uniform(patches, 0.6, 1.3) + _uniform(patches, -0.5, 0.6)
    x = torch.einsum("oc,nohw->nchw", basis, torch.cat([light, torch.cat([colour.real, colour.imag], 1) + tint], 1))
    ground = _uniform(x, -1.3, 1.3) + _uniform(x, -0.6, 0.6, 3) * _uniform(x, -1, 1).clamp(min=0)
    ground = ground + gaussian_blur(x, 6) * _uniform(x, -0.5, 0.5).clamp(min=0)
    return torch.where(_uniform(x, 0, 1) < _FLAT, ground, x).clamp(-1, 1)
