"""Repeating one optimisation step, on CUDA as a graph."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from ttc_tools.training.optimiser import Optimiser
from ttc_tools.training.ranks import world_size
from ttc_tools.training.ttc import WINDOW

_WARM_UP = 3  # iterations before a graph can be captured


class Learner:
    """Minimises a loss that draws its own minibatch. Nothing inside an iteration waits for the device."""

    def __init__(
        self, loss: Callable[[], Tensor], optimiser: Optimiser, state: dict[str, Tensor] | None = None
    ) -> None:
        """`state` holds any other tensors that change in place as the loss is minimised."""
        self.optimiser, self._loss, self._state = optimiser, loss, state or {}
        self._recent = optimiser.rate.new_zeros(WINDOW)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream() if self._recent.is_cuda and world_size() == 1 else None
        self._done = 0

    @property
    def state(self) -> dict[str, Tensor]:
        """These are the tensors that a checkpoint must hold to go on from here."""
        return self._state | self.optimiser.state | {"recent": self._recent}

    def recent(self, count: int) -> Tensor:
        """Return the last `count` losses, or as many as are kept."""
        return self._recent[-max(count, 1) :]

    def _iterate(self) -> None:
        loss = self.optimiser.step(self._loss())
        self._recent.copy_(torch.cat([self._recent[1:], loss[None]]))

    def run(self, iterations: int, rate: float) -> None:
        """Take so many steps at this learning rate.

        On CUDA, a graph is captured after the first few and then replayed.
        """
        self.optimiser.rate.fill_(rate)
        for _ in range(iterations):
            if self._stream is None:
                self._iterate()
            elif self._done < _WARM_UP:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self._iterate()
                torch.cuda.current_stream().wait_stream(self._stream)
            else:
                if self._graph is None:
                    gc.collect()  # an earlier graph freed during the capture would break it
                    self._graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(self._graph, stream=self._stream):
                        self._iterate()
                self._graph.replay()
            self._done += 1
