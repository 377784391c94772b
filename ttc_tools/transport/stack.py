"""A trained model's arithmetic: critics, step sizes, and the step x ← x − η∇u(x)."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Architecture
from ttc_tools.transport.critic import Critic
from ttc_tools.transport.generator import Generator
from ttc_tools.transport.judge import Judge
from ttc_tools.transport.tiling import blended, round_up, tiles


class Stack(nn.Module):
    """The list of (critic, step size), with the noise judge or the generator that goes before it."""

    def __init__(self, architecture: Architecture, step_sizes: Sequence[float] = (), generator: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.step_sizes = list(step_sizes)
        self.critics = nn.ModuleList(Critic(architecture) for _ in step_sizes)
        self.judge = Judge(architecture) if architecture.blind else None
        self.generator = Generator(architecture) if generator else None

    def __len__(self) -> int:
        return len(self.step_sizes)

    def critic(self, index: int) -> Critic:
        critic = self.critics[index]
        assert isinstance(critic, Critic)
        return critic

    @property
    def halo(self) -> int:
        """The border that a tile needs for one step to be exact inside it."""
        form = self.architecture
        return 2 * form.overhang + (form.stride if form.smooth_strides else 0)

    def step(self, index: int, x: Tensor, conditions: Tensor | None = None, tile: int | None = None) -> Tensor:
        """Move NCHW images of any size by one critic. Tiles of side `tile` bound the memory and change nothing."""
        critic, form = self.critic(index), self.architecture
        if form.size is not None:
            return x - self.step_sizes[index] * blended(critic.gradient, x, form.size)
        height, width = x.shape[2:]
        top, left = (index * 3 % form.stride, index * 5 % form.stride) if form.smooth_strides else (0, 0)
        bottom, right = (
            round_up(top + height, form.stride) - top - height,
            round_up(left + width, form.stride) - left - width,
        )
        if top or left or bottom or right:
            x = F.pad(x, [left, right, top, bottom], mode="replicate")
        if tile is None or x.shape[2] * x.shape[3] <= tile**2:
            moved = torch.add(x, critic.gradient(x, conditions), alpha=-self.step_sizes[index])
        else:
            # u is a sum over positions, so each tile takes the gradient of its own terms, and they add up.
            moved = x.clone(memory_format=torch.channels_last)
            for read, keep, _ in tiles(x.shape[2], x.shape[3], tile, form.overhang, form.stride):
                moved[..., *read].sub_(critic.gradient(x[..., *read], conditions, keep), alpha=self.step_sizes[index])
        return moved[..., top : top + height, left : left + width]

    def path(self, x: Tensor, conditions: Tensor | None = None, tile: int | None = None) -> Iterator[Tensor]:
        """The images after each step, computed as they are asked for."""
        for index in range(len(self)):
            x = self.step(index, x, conditions, tile)
            yield x

    def push(self, x: Tensor, conditions: Tensor | None = None, start: int = 0) -> Tensor:
        """The images after the last step, given those before step `start`."""
        for index in range(start, len(self)):
            x = self.step(index, x, conditions)
        return x
