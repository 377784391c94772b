"""Finding how one picture has moved from another, and moving it back."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ttc_tools.ops.filters import smoothed, softened

_COARSEST = 16  # pixels across the smallest level that motion is sought on
_STIFFNESS = 0.05  # of the noise's variance: gradients fainter than this move nothing


def warped(x: Tensor, flow: Tensor, mode: str, outside: str = "border") -> Tensor:
    """`x` read at each pixel plus its flow, which is (across, down) in pixels."""
    height, width = x.shape[2:]
    down, across = (torch.arange(side, device=x.device, dtype=x.dtype) for side in (height, width))
    grid = torch.stack([(2 * (flow[:, 0] + across) + 1) / width, (2 * (flow[:, 1] + down[:, None]) + 1) / height], -1)
    return F.grid_sample(x, grid - 1, mode, outside, align_corners=False)


def flow_between(own: Tensor, others: Tensor, variance: Tensor) -> Tensor:
    """Lucas and Kanade's, from coarse to fine, on grey images. `variance` is the noise's, for each image or all."""
    levels = [(own, others)]
    while len(levels) < 2 or min(levels[-1][0].shape[2:]) >= 2 * _COARSEST:
        here, there = (F.avg_pool2d(softened(x), 2, ceil_mode=True) for x in levels[-1])
        levels.append((here, there))
    flow = others.new_zeros(len(others), 2, 1, 1)
    for here, there in levels[:0:-1]:
        flow, window = 2 * F.interpolate(flow, here.shape[2:], mode="bilinear"), 8 if here is levels[1][0] else 4
        edged = F.pad(here, [1] * 4, mode="replicate")
        sideways, downwards = edged[..., 1:-1, 2:] - edged[..., 1:-1, :-2], edged[..., 2:, 1:-1] - edged[..., :-2, 1:-1]
        slope = torch.cat([sideways, downwards], 1) / 2
        xx, yy, xy = smoothed(torch.cat([slope.square(), slope.prod(1, keepdim=True)], 1), window).unbind(1)
        xx, yy = (each + _STIFFNESS * variance.reshape(-1, 1, 1) for each in (xx, yy))
        for _ in range(3):
            error = here - warped(there, flow, "bilinear")
            along, down = smoothed(slope * (error - smoothed(error, 8)), window).unbind(1)
            step = torch.stack([yy * along - xy * down, xx * down - xy * along], 1) / (xx * yy - xy * xy)[:, None]
            flow = flow + step.nan_to_num(0).clamp(-1, 1)
    return 2 * F.interpolate(flow, own.shape[2:], mode="bilinear")


def shift_between(own: Tensor, other: Tensor) -> Tensor:
    """The one flow, in whole pixels, that fits most of two grey images: the peak of their phase correlation."""
    size = own.shape[2:]
    window = torch.outer(*(torch.hann_window(side + 2, periodic=False)[1:-1] for side in size)).to(own)
    ours, theirs = (torch.fft.rfft2((x - x.mean()) * window) for x in (own, other))
    product = theirs * ours.conj()
    peak = torch.fft.irfft2(product / (product.abs() + 1e-6), size).argmax()
    down, across = (
        (at + side // 2) % side - side // 2 for at, side in zip((peak // size[1], peak % size[1]), size, strict=True)
    )
    return torch.stack([across, down]).to(own)[None, :, None, None].expand(1, 2, *size)
