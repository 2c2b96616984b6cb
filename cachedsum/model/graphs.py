"""Replaying a training step as one CUDA graph. The network is so small that launching its kernels costs more than
running them.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

_WARM_UP_STEPS, _CHECKED_STEPS = 3, 2
_TOLERANCE = 0.02  # of an update's length: a card adds up gradients in no fixed order


class ReplayedStep:
    """Calls `step` on row numbers. It has to make the same tensor shapes, whichever rows it gets.

    The first replays are compared with plain steps. If capturing fails or they differ, plain steps are taken instead.
    """

    def __init__(self, step: Callable[[Tensor], Tensor], optimiser: torch.optim.Optimizer, batch_size: int) -> None:
        self._step, self._optimiser = step, optimiser
        self._weights = optimiser.param_groups[0]["params"]
        self._rows = torch.zeros(batch_size, dtype=torch.int64, device=self._weights[0].device)
        self._replay: Callable[[], Tensor] | None = None
        self._steps = 0
        self.has_failed = False

    def __call__(self, rows: Tensor) -> Tensor:
        if self.has_failed or len(rows) != len(self._rows):  # the latter is an epoch's last batch
            return self._step(rows)
        self._rows.copy_(rows)
        self._steps += 1
        if self._steps <= _WARM_UP_STEPS:
            return _warm_up(self._step, self._rows)
        if self._replay and self._steps > _WARM_UP_STEPS + _CHECKED_STEPS:
            return self._replay()
        return self._checked_step()

    def _checked_step(self) -> Tensor:
        """Replays the step, undoes it, and takes it plainly."""
        state = [*self._weights, *(tensor for kept in self._optimiser.state.values() for tensor in kept.values())]
        saved, before = [tensor.detach().clone() for tensor in state], self._as_vector()
        with torch.random.fork_rng([self._rows.device] if self._rows.is_cuda else []):  # for the same dropout
            try:
                self._replay = self._replay or _capture(self._step, self._rows)
                replayed_loss, replayed = self._replay().clone(), self._as_vector()
            except RuntimeError:
                self.has_failed = True
        for tensor, content in zip(state, saved, strict=True):
            tensor.detach().copy_(content)  # in place, as the graph holds their addresses
        loss, plain = self._step(self._rows), self._as_vector()
        self.has_failed = self.has_failed or not (
            (replayed - plain).norm() <= _TOLERANCE * (plain - before).norm() and loss.isclose(replayed_loss, 1e-3)
        )
        return loss

    def _as_vector(self) -> Tensor:
        return parameters_to_vector(self._weights).detach()


def _capture(step: Callable[[Tensor], Tensor], rows: Tensor) -> Callable[[], Tensor]:
    """On a CPU nothing is captured, but the rows take the same way through the one buffer that a graph would read."""
    if not rows.is_cuda:
        return lambda: step(rows)
    graph = torch.cuda.CUDAGraph()
    # The outer context restores the stream, which a failed capture does not.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, capture_error_mode="thread_local"):
        loss = step(rows)  # is recorded, and runs nothing

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


def _warm_up(step: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """A real step, which makes Adam's state and the libraries' workspaces. PyTorch asks for a side stream."""
    if not rows.is_cuda:
        return step(rows)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        loss = step(rows)
    torch.cuda.synchronize()
    return loss
