"""A core for each small file, so that decoding, estimating and encoding leave no core idle."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_WORKERS = 8  # beyond this they wait for the interpreter, and their memory adds up


@functools.cache
def _pool(threads: int, workers: int, process: int) -> ThreadPoolExecutor:
    """`process` keeps a forked child from waiting on its parent's threads."""
    ready = threading.Barrier(workers)

    def settle(_: int) -> None:
        torch.get_num_threads()  # torch's own lazy set-up of a thread would undo the next line
        torch.set_num_threads(threads // workers)
        ready.wait()

    pool = ThreadPoolExecutor(workers)
    list(pool.map(settle, range(workers)))
    torch.set_num_threads(threads)  # each thread keeps its count, but the last one set is what new threads get
    return pool


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item], device: torch.device) -> Iterator[Result]:
    """`map`, spread over the CPU's cores when there are enough items to keep them all busy."""
    threads = torch.get_num_threads()
    workers = min(threads, _MOST_WORKERS)
    if device.type != "cpu" or workers == 1 or (len(items) % workers and len(items) < 3 * workers):
        return map(function, items)
    return _pool(threads, workers, os.getpid()).map(function, items)
