"""CUDA graphs for work that is repeated on one shape. They are used only if TTC_CUDA_GRAPHS is 1."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

Replay = Callable[[], Tensor]
_WARM_UP = 2  # plain runs of a shape before it is worth a graph
_MOST = 12  # graphs for one function: a tiled image has up to nine shapes


def wanted(x: Tensor) -> bool:
    return x.is_cuda and not torch.is_grad_enabled() and os.environ.get("TTC_CUDA_GRAPHS") == "1"


@cache
def _pool(device: torch.device) -> Any:
    """Graphs can share their memory, since each one's result is copied out before another runs."""
    return torch.cuda.MemPool()


def captured(work: Replay, device: torch.device) -> Replay:
    with torch.cuda.device(device):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, _pool(device).id, torch.cuda.Stream(), "thread_local"):
            result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


class Graphs:
    """For one function, whose weights stay where they are."""

    def __init__(self) -> None:
        self._runs: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[list[Tensor], Replay]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Graphs, ()  # a copy has other weights

    def run(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], key: Hashable) -> Tensor:
        """`function(*inputs)`. `key` is all else that decides what it does."""
        key = key, *((each.shape, each.dtype) for each in inputs)
        self._runs[key] += 1
        if key not in self._graphs:
            if self._runs[key] <= _WARM_UP or len(self._graphs) == _MOST:
                return function(*inputs)
            with torch.inference_mode(False), torch.no_grad():
                slots = [each.clone() for each in inputs]
                self._graphs[key] = slots, captured(lambda: function(*slots), inputs[0].device)
        slots, replay = self._graphs[key]
        for slot, each in zip(slots, inputs, strict=True):
            slot.copy_(each)
        return replay().clone()
