"""Finding motion, and undoing it, to a small fraction of a pixel."""

import numpy as np
import pytest
import torch
from samples import photo
from scipy import fft, ndimage

from ttc_tools.ops.flow import estimate_flow, warp, warp_sharply

GRASS = ndimage.gaussian_filter(photo("grass")[:128, :160].astype(float), 0.6, mode="wrap")
INNER = np.s_[..., 16:-16, 16:-16]


def shifted(across, down):
    moved = fft.ifft2(ndimage.fourier_shift(fft.fft2(GRASS), (down, across))).real
    return torch.tensor(moved).float()[None, None]


def flow_of(across, down):
    return torch.tensor([across, down]).float()[None, :, None, None].expand(1, 2, *GRASS.shape)


@pytest.mark.parametrize("shift", [(0, 0), (0.3, -0.4), (2.6, 0.7), (-5.2, 3.5)])
def test_a_shift_is_found_through_noise(shift):
    torch.manual_seed(0)
    own, other = (each + 5 * torch.randn_like(each) for each in (shifted(0, 0), shifted(*shift)))
    errors = (estimate_flow(own, other, torch.tensor(25.0)) - flow_of(*shift)).norm(dim=1)[INNER]
    assert errors.quantile(0.9) < 0.1


def test_a_flat_picture_does_not_move():
    flat = torch.ones(1, 1, 40, 40)
    assert estimate_flow(flat, flat, torch.tensor(0.0)).abs().max() == 0


@pytest.mark.parametrize("shift", [(0.5, 0.5), (0.25, -1.7)])
def test_a_sharp_warp_keeps_the_detail_that_a_bicubic_one_loses(shift):
    moved, flow = shifted(*shift), flow_of(*shift)
    sharp, plain = ((x - shifted(0, 0))[INNER].std() for x in (warp_sharply(moved, flow), warp(moved, flow, "bicubic")))
    assert sharp < 0.7 * plain


def test_a_sharp_warp_by_nothing_changes_nothing():
    x = torch.randn(2, 3, 16, 48)
    torch.testing.assert_close(warp_sharply(x, torch.zeros(2, 2, 16, 48)), x, atol=1e-4, rtol=0)
