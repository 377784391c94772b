"""What happens to a picture after it is taken. Each function changes both sides of a pair in the same way."""

import torch
from torch import Tensor

from ttc_tools.tasks.denoise.training.simulation.draws import (
    blur,
    coordinates,
    either,
    log_uniform,
    on_some,
    sample_at,
    smooth_field,
    sometimes,
    uniform,
)
from ttc_tools.tasks.denoise.training.simulation.files import Pair, compress_jpeg, round_to_8_bits

# Here the two sides of each pair are one tensor of six channels, the noisy ones first.


def _is_in_range(both: Tensor) -> Tensor:
    return (both.amin((1, 2, 3), keepdim=True) >= 0) & (both.amax((1, 2, 3), keepdim=True) <= 1)


def _noise_level(both: Tensor) -> Tensor:
    return (both[:, :3] - both[:, 3:]).std((1, 2, 3), keepdim=True).clamp(min=1 / 255)


def _save_again(before: Tensor, after: Tensor) -> Tensor:
    """Round most of the pictures that fitted 8 bits to that again. A clean picture stays equal to its target."""
    is_clean = (before[:, :3] == before[:, 3:]).flatten(1).all(1)[:, None, None, None]
    target = torch.where(is_clean, round_to_8_bits(after[:, 3:]), after[:, 3:].clamp(0, 1))
    return torch.where(
        _is_in_range(before) & sometimes(before, 0.7), torch.cat([round_to_8_bits(after[:, :3]), target], 1), after
    )


def _resample(both: Tensor) -> Tensor:
    """Straighten, register or resize. Interpolation makes the noise rise and fall in a moiré pattern."""
    angle = either(0.65, log_uniform(both, 0.003, 0.5) * uniform(both, -1, 1).sign(), 0)
    zoom = either(0.3, uniform(both, 0.9, 1.12), either(0.45, log_uniform(both, 0.6, 2.2), 1))
    rows, columns = coordinates(both)
    across = (columns * angle.cos() - rows * angle.sin()) / zoom + uniform(both, 0, 1)
    down = (columns * angle.sin() + rows * angle.cos()) / zoom + uniform(both, 0, 1)
    linear, cubic = (sample_at(both, down, across, mode) for mode in ("bilinear", "bicubic"))
    return _save_again(both, either(0.6, linear, cubic))


def _sharpen(both: Tensor) -> Tensor:
    return _save_again(both, both + uniform(both, 0.3, 1.5) * (both - blur(both, uniform(both, 0.7, 2))))


def _part(like: Tensor) -> Tensor:
    """Choose a part of each picture: a bar along one side, which may slant, or a few blobs."""
    (rows, columns), slant = coordinates(like), either(0.4, uniform(like, -0.3, 0.3), 0)
    depth = either(0.5, (rows + slant * columns) / like.shape[2], (columns + slant * rows) / like.shape[3])
    return either(0.5, depth < uniform(like, -0.45, 0.1), smooth_field(like, 4) > uniform(like, 0, 1))


def _blank(both: Tensor) -> Tensor:
    """Add borders and blown areas, which say nothing about the noise elsewhere."""
    both = torch.where(_part(both), either(0.5, uniform(both, 0, 2).clamp(max=1), 0), both)
    chosen = _is_in_range(both) & sometimes(both, 0.4)
    return torch.cat(compress_jpeg(both.chunk(2, 1), chosen, (80, 98)), 1)


def _tilt(both: Tensor) -> Tensor:
    """Add a background that is far higher than the picture: a steep slope, hills or a step."""
    rows, columns = coordinates(both)
    slope = rows * uniform(both, -1, 1) + columns * uniform(both, -1, 1)
    slope = (slope + either(0.5, uniform(both, 0, 25), 0) * smooth_field(both, 3)) * log_uniform(both, 0.15, 6)
    step = blur(_part(both).float(), log_uniform(both, 0.8, 3)) * log_uniform(both, 30, 3000)
    return both + either(0.7, slope, step) * _noise_level(both)


def _add_wild_values(both: Tensor) -> Tensor:
    """Add hot pixels, or an undeclared fill value. They are to be kept, and must not hide the noise."""
    chosen = either(0.6, torch.rand_like(both[:, :1]) < log_uniform(both, 3e-5, 1e-3), _part(both))
    return torch.where(chosen, log_uniform(both, 50, 1e5) * uniform(both, -1, 1).sign() * _noise_level(both), both)


def edit(pair: Pair) -> Pair:
    """Give each of these edits to a small share of the RGB pairs."""
    both = torch.cat(pair, 1)
    for share, change in (
        (0.1, _resample),
        (0.04, _sharpen),
        (0.08, _blank),
        (0.035, _tilt),
        (0.015, _add_wild_values),
    ):
        both = on_some(share, change, both)
    return both[:, :3], both[:, 3:]
