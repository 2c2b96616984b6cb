"""Replaying a training step as one CUDA graph. The network is so small that launching its kernels costs more than
running them.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_STEPS = 3


class ReplayedStep:
    """Calls `step` on row numbers. It has to make the same tensor shapes, whichever rows it gets.

    On a CPU nothing is captured, but the rows take the same way through the one buffer that a graph would read.
    """

    def __init__(self, step: Callable[[Tensor], Tensor], batch_size: int, device: str) -> None:
        self._step, self._rows = step, torch.zeros(batch_size, dtype=torch.int64, device=device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._steps = 0

    def __call__(self, rows: Tensor) -> Tensor:
        if len(rows) != len(self._rows):  # an epoch's last batch
            return self._step(rows)
        self._rows.copy_(rows)
        self._steps += 1
        if not rows.is_cuda:
            return self._step(self._rows)
        if self._steps <= _WARM_UP_STEPS:
            return self._warm_up()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):  # records, and runs nothing
                self._loss = self._step(self._rows)
        self._graph.replay()
        return self._loss

    def _warm_up(self) -> Tensor:
        """A real step, which makes Adam's state and the libraries' workspaces. PyTorch asks for a side stream."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            loss = self._step(self._rows)
        torch.cuda.synchronize()
        return loss
