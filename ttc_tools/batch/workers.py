"""Working on several files at once, so that neither the cores nor a GPU wait while files are decoded and encoded."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch

SMALL_BYTES = 1e6
_MOST_WORKERS = 8  # beyond this they wait for the interpreter, and their memory adds up
_MOST_FEEDERS, _FED_BYTES = 16, 1e8  # of files, which may be twenty times that when decoded


@functools.cache
def _pool(threads: int, workers: int, process: int) -> ThreadPoolExecutor:
    """Return a pool whose workers share torch's `threads`. `process` keeps a forked child off its parent's pool."""
    ready = threading.Barrier(workers)

    def settle(_: int) -> None:
        torch.get_num_threads()  # torch's own lazy set-up of a thread would undo the next line
        torch.set_num_threads(max(threads // workers, 1))
        ready.wait()

    pool = ThreadPoolExecutor(workers)
    list(pool.map(settle, range(workers)))
    torch.set_num_threads(threads)  # each thread keeps its count, but the last one set is what new threads get
    return pool


def leaves_cores_free(device: torch.device) -> bool:
    """Return whether the CPU's cores are free to decode and encode files while this device computes."""
    return device.type != "cpu"


def count_workers(device: torch.device, sizes: Sequence[int]) -> int:
    """Return how many files of these sizes, in bytes, to process at once.

    On the CPU a small file gets a core, and a large one uses them all itself.
    """
    threads = torch.get_num_threads()
    if leaves_cores_free(device):
        return max(min(threads + 2, _MOST_FEEDERS, int(_FED_BYTES // max(*sizes, 1))), 1) if len(sizes) > 1 else 1
    workers = min(threads, _MOST_WORKERS)
    return 1 if max(sizes) >= SMALL_BYTES or (len(sizes) % workers and len(sizes) < 3 * workers) else workers


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[Result]:
    """Yield a function's result for each item, in order, computed on so many threads."""
    if workers == 1:
        return map(function, items)
    return _pool(torch.get_num_threads(), workers, os.getpid()).map(function, items)


class Gatherer[Item, Result]:
    """Lets threads take turns at a function of many items. Each turn serves all who were waiting, as one batch."""

    def __init__(self, function: Callable[[list[Item]], list[Result]]) -> None:
        self._function, self._turn = function, threading.Lock()
        self._waiting: deque[tuple[list[Item], Future[list[Result]]]] = deque()

    def __call__(self, items: list[Item]) -> list[Result]:
        mine: Future[list[Result]] = Future()
        self._waiting.append((items, mine))
        with self._turn:
            if not mine.done():
                self._serve([self._waiting.popleft() for _ in range(len(self._waiting))])
        return mine.result()

    def _serve(self, requests: list[tuple[list[Item], Future[list[Result]]]]) -> None:
        """Answer these requests with one call of the function, or with a call each if that fails."""
        try:
            results = iter(self._function([item for items, _ in requests for item in items]))
        except Exception as error:
            if len(requests) == 1:
                requests[0][1].set_exception(error)
                return
        else:
            for items, future in requests:
                future.set_result([next(results) for _ in items])
            return
        for request in requests:  # one at a time, so that only the one at fault fails
            self._serve([request])
