"""Many processes on one run, as torchrun starts them. With one process all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def world_size() -> int:
    return dist.get_world_size() if _joined() else 1


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    joins = "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not _joined()
    if joins:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        if joins:
            dist.destroy_process_group()


def average(values: Tensor) -> Tensor:
    if world_size() > 1:
        dist.all_reduce(values)
        values /= world_size()
    return values


def agree(value: float, device: torch.device) -> float:
    """The first rank's value: clocks differ, and every rank must take the same decisions."""
    if world_size() == 1:
        return value
    shared = torch.tensor(value, dtype=torch.float64, device=device)
    dist.broadcast(shared, 0)
    return shared.item()
