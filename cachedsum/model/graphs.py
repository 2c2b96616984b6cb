"""Replaying a training step as one CUDA graph. The network is so small that launching its kernels costs more than
running them.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

_WARM_UP_STEPS, _CHECKED_STEPS = 3, 2
_TOLERANCE = 0.02  # of an update's length: a card adds up gradients in no fixed order

_capture_is_unfinished = False
"""A failed capture can leave the allocator in a state that no later one in this process should meet."""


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

    def release(self) -> None:
        """Left to the garbage collector, the graph could be freed in the middle of a later trial's, which breaks it."""
        self._replay = None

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
    global _capture_is_unfinished
    if _capture_is_unfinished:
        raise RuntimeError("An earlier capture failed.")
    graph, _capture_is_unfinished = torch.cuda.CUDAGraph(), True
    capture = torch.cuda.graph(graph, stream=_side_stream(), capture_error_mode="thread_local")
    with torch.cuda.stream(torch.cuda.current_stream()), capture:  # a failed capture would not restore the stream
        loss = step(rows)  # is recorded, and runs nothing
    _capture_is_unfinished = False

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


def _warm_up(step: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """A real step, which makes Adam's state and the libraries' workspaces. PyTorch asks for a side stream."""
    if not rows.is_cuda:
        return step(rows)
    side = _side_stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        loss = step(rows)
    torch.cuda.synchronize()
    return loss


@cache
def _side_stream() -> torch.cuda.Stream:
    """One for all trials, as cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream()
