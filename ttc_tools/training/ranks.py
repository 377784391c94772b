"""Training with several processes, or ranks, as torchrun starts them. With one process all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    """Return this process's number, from 0."""
    return dist.get_rank() if _is_distributed() else 0


def world_size() -> int:
    """Return the number of processes in the run."""
    return dist.get_world_size() if _is_distributed() else 1


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other ranks for the length of the block, if torchrun started several."""
    joins = "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not _is_distributed()
    if joins:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        if joins:
            dist.destroy_process_group()


def average(values: Tensor) -> Tensor:
    """Replace a tensor by its mean over the ranks, and return it."""
    if world_size() > 1:
        dist.all_reduce(values)
        values /= world_size()
    return values


def broadcast(value: float, device: torch.device) -> float:
    """Return the first rank's value. Clocks and samples differ, and every rank must take the same decisions."""
    if world_size() == 1:
        return value
    shared = torch.tensor(value, dtype=torch.float64, device=device)
    dist.broadcast(shared, 0)
    return shared.item()
