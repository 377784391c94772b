"""A bounded pool of source samples that are already pushed, and random crops from it."""

import hashlib
from collections.abc import Callable

import torch
from torch import Tensor

from ttc_tools.training.ranks import world_size
from ttc_tools.transport.stack import Stack

Samples = dict[str, Tensor]  # "x"; and, where pairs are made, "y" and what a phase needs to know about them

TRAINING_COST = 6  # of a pixel in a minibatch, in pushes
# Pixels in a chunk, in a whole pool, and pushed in a second. The last is nominal: no size may depend on a clock.
_CAPACITY = {"cuda": (2**22, 2**27, 8e8)}
_CPU_CAPACITY = (2**18, 2**24, 5e6)


def pool_size(
    device: torch.device, pixels: int, seconds: float, share: float, patch_pixels: int, most: int
) -> tuple[int, int]:
    """Return the samples in a chunk, and the number of chunks, for a stage that trains on so many `pixels`.

    With no `pixels`, the stage lasts so many `seconds`. The pool is as large as can be pushed through the stack twice
    within its `share` of the stage, and has at most `most` chunks.
    """
    chunk, whole, pace = _CAPACITY.get(device.type, _CPU_CAPACITY)
    patches = min((pixels * TRAINING_COST or seconds * pace) * share / 2, whole) // patch_pixels
    count = max(chunk // patch_pixels, 2)
    return count, int(min(max(patches // count // world_size(), 2), most))


def renewed_by(step: int, chunks: int) -> int:
    """Return how many of a pool's chunks have been replaced when a step starts.

    A new chunk costs one push for each earlier step, so later steps get fewer.
    """
    return int(sum(chunks / earlier for earlier in range(1, step + 1)))


def reseed(device: torch.device, *key: object) -> None:
    """Seed torch from a `key` that says what is about to be done, so that a resumed run draws the same numbers."""
    seed = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def random_flip(x: Tensor) -> Tensor:
    """Mirror each NCHW image from left to right with a chance of a half."""
    return torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, x.flip(3), x)


def random_patches(patches: Tensor, count: int) -> Tensor:
    """Draw `count` of the NCHW patches with replacement, and mirror about half of them."""
    return random_flip(patches[torch.randint(len(patches), (count,), device=patches.device)])


def random_crops(samples: Samples, count: int, size: tuple[int, int]) -> Samples:
    """Return `count` random crops, from the same places in each entry of `samples`.

    Entries that are not images are only indexed. If there are exactly `count` samples, each is used once.
    """
    total, _, height, width = samples["x"].shape
    device = samples["x"].device
    rows = torch.arange(count, device=device) if total == count else torch.randint(total, (count,), device=device)
    tops, lefts = (
        torch.randint(side - crop + 1, (count,), device=device)
        for side, crop in zip((height, width), size, strict=True)
    )
    return {
        name: values.unfold(2, size[0], 1).unfold(3, size[1], 1)[rows, :, tops, lefts]
        if values.ndim == 4
        else values[rows]
        for name, values in samples.items()
    }


class Pool:
    """Holds the latest `chunks` draws of an endless, numbered series, each pushed through the stack so far.

    Its contents follow from those two numbers and the stack alone, so a checkpoint need not hold them.
    """

    def __init__(self, draw: Callable[[int], Samples], chunks: int, stack: Stack | None = None) -> None:
        self.samples: Samples = {}
        self.chunks = chunks
        self.draw, self._stack = draw, stack
        self._serials = [-1] * chunks
        self._depths = [0] * chunks

    @torch.no_grad()
    def advance(self, renewed: int) -> None:
        """Update the pool to its state after `renewed` chunks have been replaced.

        Its memory stays in place, as a CUDA graph needs.
        """
        for serial in range(renewed, renewed + self.chunks):
            slot = serial % self.chunks
            if self._serials[slot] != serial:
                for name, values in self.draw(serial).items():
                    if name not in self.samples:
                        self.samples[name] = values.new_empty((self.chunks * len(values), *values.shape[1:]))
                    self.samples[name].chunk(self.chunks)[slot].copy_(values)
                self._serials[slot], self._depths[slot] = serial, 0
            if self._stack is not None and self._depths[slot] < len(self._stack):
                x = self.samples["x"].chunk(self.chunks)[slot]
                x.copy_(self._stack.push(x, None, self._depths[slot]))
                self._depths[slot] = len(self._stack)
