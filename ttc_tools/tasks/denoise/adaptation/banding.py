"""Offsets that whole columns of a sensor share. They are too long for a block's spectrum to describe."""

import torch
import torch.nn.functional as F
from torch import Tensor

_WIDTH = 17  # columns. Offsets that change more slowly cannot be told from the picture.
_LEAST_AGREEMENT = 0.3


def _local_mean(x: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(x, [_WIDTH // 2] * 2 + [0, 0], mode="replicate"), (1, _WIDTH), 1)


def column_offsets(patches: Tensor) -> Tensor:
    """Return the offset of each column of NCHW patches from its neighbours, as (N, C, 1, W).

    All are zero unless, in most patches, most columns lean the same way at the top and at the bottom.
    """
    # Medians, so that an edge in the picture counts only if it runs the whole way.
    leans = torch.stack(
        [part.median(2, keepdim=True)[0] for part in (patches - _local_mean(patches)).tensor_split(3, 2)]
    )
    leans = leans - _local_mean(leans.flatten(0, 1)).view_as(leans)  # skewed noise shifts all of the medians
    top, _, bottom = leans
    agreement = (top.sign() * bottom.sign()).mean((1, 2, 3))
    if agreement.median() < _LEAST_AGREEMENT:
        return torch.zeros_like(top)
    offsets = leans.median(0)[0]
    limit = 5 * offsets.abs().median()
    return offsets.clamp(-limit, limit)


def row_offsets(patches: Tensor) -> Tensor:
    """Return the offset of each row from its neighbours, as (N, C, H, 1), in the way of `column_offsets`."""
    return column_offsets(patches.mT).mT
