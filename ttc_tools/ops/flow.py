"""Optical flow: finding how one picture has moved from another, and moving it back."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import binomial_blur, wide_blur
from ttc_tools.ops.layout import pad_replicate
from ttc_tools.ops.spectra import hann_window

_COARSEST = 16  # pixels across the smallest level that motion is sought on
_LOBES = 4
_WINDOW = 4  # Motion is taken to be even over about so many pixels each way, at each level.
_STIFFNESS = 0.1  # of the noise's variance: gradients fainter than this move nothing


def warp(x: Tensor, flow: Tensor, mode: str, outside: str = "border") -> Tensor:
    """Sample NCHW images at each pixel plus its flow, which is (N, 2, H, W): across, then down, in pixels.

    The images may have more pixels than the flow, and then cover the same frame. `mode` and `outside` are
    `grid_sample`'s ways of interpolating and of padding.
    """
    height, width = flow.shape[2:]
    down, across = (torch.arange(side, device=x.device, dtype=x.dtype) for side in (height, width))
    grid = torch.stack([(2 * (flow[:, 0] + across) + 1) / width, (2 * (flow[:, 1] + down[:, None]) + 1) / height], -1)
    return F.grid_sample(x, grid - 1, mode, outside, align_corners=False)


def warp_sharply(x: Tensor, flow: Tensor) -> Tensor:
    """Warp as `warp` does, but from a copy that Lanczos's filter has doubled in size, so that fine detail survives."""
    channels, reach = x.shape[1], 2 * _LOBES - 1
    distances = torch.arange(-reach, reach + 1, device=x.device, dtype=x.dtype) / 2
    taps = distances.sinc() * (distances / _LOBES).sinc()
    taps[::2] /= taps[::2].sum()  # These make the new pixels, and the one in the middle copies the old.
    x, taps, crop = pad_replicate(x, _LOBES), taps.repeat(channels, 1, 1, 1), 2 * _LOBES + reach
    x = F.conv_transpose2d(x, taps, stride=(1, 2), padding=(0, crop), output_padding=(0, 1), groups=channels)
    x = F.conv_transpose2d(x, taps.mT, stride=(2, 1), padding=(crop, 0), output_padding=(1, 0), groups=channels)
    return warp(x, flow - 0.25, "bicubic")  # Each old pixel now lies in the first half of its place.


def estimate_flow(own: Tensor, others: Tensor, variance: Tensor) -> Tensor:
    """Return the flow that warps grey NCHW `others` onto `own`, by the pyramidal Lucas–Kanade method.

    `variance` is that of the noise, for each image or for all. Slopes that are fainter than the noise move nothing.
    """
    levels = [(own, others)]
    while len(levels) < 2 or min(levels[-1][0].shape[2:]) >= 2 * _COARSEST:
        here, there = (F.avg_pool2d(binomial_blur(x), 2, ceil_mode=True) for x in levels[-1])
        levels.append((here, there))
    flow, stiffness = others.new_zeros(len(others), 2, 1, 1), _STIFFNESS * variance.reshape(-1, 1, 1, 1)
    for here, there in reversed(levels):
        flow = 2 * F.interpolate(flow, here.shape[2:], mode="bilinear")
        padded = F.pad(here, [1] * 4, mode="replicate")
        sideways, downwards = (
            padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
            padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
        )
        slope = torch.cat([sideways, downwards], 1) / 2
        # Each pixel solves a 2×2 system with the structure tensor of the window around it.
        products = torch.cat([slope.square() + stiffness, slope.prod(1, keepdim=True)], 1)
        xx, yy, xy = wide_blur(products, _WINDOW).unbind(1)
        for _ in range(1 if here is own else 3):
            error = here - warp(there, flow, "bilinear")
            # It solves for the whole flow. A correction alone would keep any error that averages out over the window.
            error = error - wide_blur(error, 8) + (slope * flow).sum(1, keepdim=True)
            along, down = wide_blur(slope * error + stiffness * flow, _WINDOW).unbind(1)
            solved = torch.stack([yy * along - xy * down, xx * down - xy * along], 1) / (xx * yy - xy * xy)[:, None]
            flow = flow + (solved - flow).nan_to_num(0).clamp(-1, 1)
    return flow


def estimate_shift(own: Tensor, other: Tensor) -> Tensor:
    """Return the one shift, in whole pixels, that best warps a grey image `other` onto `own`, as a flow.

    It is found by phase correlation.
    """
    size = own.shape[2:]
    ours, theirs = (torch.fft.rfft2((x - x.mean()) * hann_window(size, own.device)) for x in (own, other))
    product = theirs * ours.conj()
    peak = torch.fft.irfft2(product / (product.abs() + 1e-6), size).argmax()
    down, across = (
        (at + side // 2) % side - side // 2 for at, side in zip((peak // size[1], peak % size[1]), size, strict=True)
    )
    return torch.stack([across, down]).to(own)[None, :, None, None].expand(1, 2, *size)
