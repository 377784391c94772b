"""A trained model's arithmetic: critics, step sizes, and the step x ← x − η∇u(x)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ttc_tools.bundles.manifest import Architecture
from ttc_tools.runtime.progress import report_progress
from ttc_tools.transport.critic import Conditions, Critic
from ttc_tools.transport.filter_bank import FilterBankCritic
from ttc_tools.transport.paper import PaperCritic
from ttc_tools.transport.tiling import apply_blended, round_up, split_tiles

_KINDS: dict[str, type[Critic]] = {"filter bank": FilterBankCritic, "paper": PaperCritic}
_EQUAL_STEP = 0.05


def new_critic(architecture: Architecture) -> Critic:
    """Return a critic of this architecture, with no weights yet."""
    return _KINDS[architecture.kind](architecture)


class Stack(nn.Module):
    """This is the trained model of Trust the Critics: a list of critics, each with its step size.

    It also holds any helper networks that its task needs, such as a noise estimator.
    """

    _anchor: Tensor

    def __init__(
        self, architecture: Architecture, step_sizes: Sequence[float] = (), helpers: dict[str, nn.Module] | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.step_sizes = list(step_sizes)
        self.critics = nn.ModuleList(new_critic(architecture) for _ in step_sizes)
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # an empty stack has a device too
        for name, helper in (helpers or {}).items():
            self.add_module(name, helper)

    def __len__(self) -> int:
        return len(self.step_sizes)

    @property
    def device(self) -> torch.device:
        """This is the device that the weights are on."""
        return self._anchor.device

    def place(self, x: Tensor) -> Tensor:
        """Return a tensor on the stack's device, and of the stack's type."""
        return x.to(self._anchor)

    def critic(self, index: int) -> Critic:
        """Return the critic of one step, counting from 0."""
        return cast(Critic, self.critics[index])

    def helper(self, name: str) -> Any:
        """Return the helper network of this name, or None if the stack has none."""
        return self._modules.get(name)

    def load_from(self, state: Mapping[str, Tensor]) -> None:
        """Load every weight of this stack from `state`, which may hold other helpers' weights too."""
        self.load_state_dict({name: state[name] for name in self.state_dict()})

    def append(self, critic: Critic, step_size: float) -> None:
        """Add a step at the end."""
        self.critics.append(critic)
        self.step_sizes.append(step_size)

    @torch.no_grad()
    def equalise_steps(self) -> None:
        """Give all steps one size, and scale the filter-bank critics to make up for it, so that no result changes.

        This comes before the critics are trained together, since one with a short step would hardly learn.
        """
        for index, size in enumerate(self.step_sizes):
            for name, parameter in self.critic(index).named_parameters():
                if name.endswith("readout"):
                    parameter.mul_(size / _EQUAL_STEP)
            self.step_sizes[index] = _EQUAL_STEP

    @property
    def halo(self) -> int:
        """This is the border, in pixels, that a part of an image needs for one step to be exact inside it."""
        form = self.architecture
        return 2 * form.overhang + (form.stride if form.smooth_strides else 0)

    def step(self, index: int, x: Tensor, conditions: Conditions | None = None, tile: int | None = None) -> Tensor:
        """Move NCHW images of any size by one critic. Tiles of side `tile` bound the memory and change nothing."""
        critic, form = self.critic(index), self.architecture
        report_progress()
        if form.size is not None:
            return x - self.step_sizes[index] * apply_blended(critic.gradient, x, form.size)
        height, width = x.shape[2:]
        top, left = (index * 3 % form.stride, index * 5 % form.stride) if form.smooth_strides else (0, 0)
        bottom, right = (
            round_up(top + height, form.stride) - top - height,
            round_up(left + width, form.stride) - left - width,
        )
        if (torch.jit.is_tracing() and form.smooth_strides) or top or left or bottom or right:
            x = F.pad(x, [left, right, top, bottom], mode="replicate")
        if tile is None or x.shape[2] * x.shape[3] <= tile**2 or not isinstance(critic, FilterBankCritic):
            moved = torch.add(x, critic.gradient(x, conditions), alpha=-self.step_sizes[index])
        else:
            # u is a sum over positions, so each tile takes the gradient of its own terms, and they add up.
            moved = x.clone(memory_format=torch.channels_last)
            for read, keep, _ in split_tiles(x.shape[2], x.shape[3], tile, form.overhang, form.stride):
                report_progress()
                gradient = critic.gradient(x[..., *read], conditions and conditions.crop(*read), keep)
                moved[..., *read].sub_(gradient, alpha=self.step_sizes[index])
        return moved[..., top : top + height, left : left + width]

    def path(self, x: Tensor, conditions: Conditions | None = None, tile: int | None = None) -> Iterator[Tensor]:
        """Yield NCHW images after each step in turn. A step is computed only when it is asked for."""
        for index in range(len(self)):
            x = self.step(index, x, conditions, tile)
            yield x

    def push(self, x: Tensor, conditions: Conditions | None = None, start: int = 0) -> Tensor:
        """Return NCHW images after the last step, given those before step `start`."""
        for index in range(start, len(self)):
            x = self.step(index, x, conditions)
        return x
