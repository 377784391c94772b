"""A denoiser as one function of a batch, for export."""

from itertools import islice

import torch
from torch import Tensor, nn

from ttc_tools.tasks.denoise.estimator import WORKING_NOISE, conditions_of
from ttc_tools.tasks.denoise.noise import log_sigma_of, measured, padded, regions, summary
from ttc_tools.transport.critic import Conditions
from ttc_tools.transport.pixels import Scale
from ttc_tools.transport.stack import Stack


def _doubled(places: Tensor) -> Tensor:
    return torch.stack([2 * places, 2 * places + 1], 2).flatten()


def _spreading(places: Tensor, weights: Tensor, length: int) -> Tensor:
    """The matrix that adds regions, laid end to end, into their places."""
    return (places.reshape(-1, 1) == torch.arange(length)) * weights.reshape(-1, 1)


class Graph(nn.Module):
    def __init__(self, stack: Stack, steps: int, scale: Scale, spares_clean: bool) -> None:
        super().__init__()
        self.stack, self._steps, self._scale, self._spares_clean = stack, steps, scale, spares_clean

    def examples(self) -> dict[str, Tensor]:
        return {"image": torch.zeros(2, self.stack.architecture.channels, 35, 53)}

    def _change(self, x: Tensor, conditions: Conditions | None) -> Tensor:
        *_, moved = x, *islice(self.stack.path(x, conditions), self._steps)
        return moved - x

    def _noise(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The variance at half size, and its `summary`."""
        count, channels, height, width = x.shape
        (rows, tall), (columns, wide) = regions(height), regions(width)
        (down, high), (across, broad) = rows.shape, columns.shape
        cut = x.index_select(2, _doubled(rows)).index_select(3, _doubled(columns))
        cut = cut.reshape(count, channels, down, 2 * high, across, 2 * broad).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        variance, conditions, shares = measured(self.stack, cut)
        laid = variance.reshape(count, down, across, high, broad).transpose(2, 3).flatten(3).flatten(1, 2)
        whole = _spreading(rows, tall, height // 2).t() @ laid @ _spreading(columns, wide, width // 2)
        by_image = (
            each.reshape(count, down * across, *each.shape[1:])
            for each in (conditions, shares, variance.mean((1, 2, 3)))
        )
        return whole[:, None], *summary(*by_image)

    def forward(self, image: Tensor) -> Tensor:
        if not self.stack.architecture.estimator:
            return image + self._scale.radius * self._change((image - self._scale.centre) / self._scale.radius, None)
        x = padded(image - image.mean((1, 2, 3), keepdim=True))
        variance, typical, values, found = self._noise(x)
        wanted, typical = found if self._spares_clean else typical > 0, typical.clamp(min=1e-12)
        radius = typical[:, None, None, None] / WORKING_NOISE
        conditions = conditions_of(log_sigma_of(variance, typical), values, self.stack.architecture)
        change = (radius * self._change(x / radius, conditions)).where(wanted[:, None, None, None], 0)
        return image + change[..., : image.shape[2], : image.shape[3]]
