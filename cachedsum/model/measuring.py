"""The memory and time of a training step and of a prediction, apart from whatever shares the process or the GPU."""

import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cachedsum.base.choices import IntegrationName
from cachedsum.data.label_kinds import LabelKind
from cachedsum.model.batch import blank_batch
from cachedsum.model.network import Network
from cachedsum.model.training import optimiser_for, train_step

if TYPE_CHECKING:
    from cachedsum.config.sweep import Architecture

_FAKED_ABOVE_EVENTS = 10_000
_TIMING_SECONDS, _FEWEST_TIMINGS = 0.03, 3


class _LiveBytes(TorchDispatchMode):
    """Counts the storage of every tensor that an operation returns, for as long as it lives."""

    def __init__(self) -> None:
        super().__init__()
        self._sizes: dict[int, int] = {}
        self._live = self.peak = 0

    def add(self, values: Iterable[Any]) -> None:
        for storage in (value.untyped_storage() for value in values if isinstance(value, Tensor)):
            if id(storage) not in self._sizes:
                self._sizes[id(storage)] = storage.nbytes()
                self._live += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage))
        self.peak = max(self.peak, self._live)

    def _release(self, key: int) -> None:
        self._live -= self._sizes.pop(key)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        self.add(tree_leaves(result))
        return result


def peak_bytes(step: Callable[[], object], held: Iterable[Any]) -> int:
    """The most tensor memory alive at once during `step`, the tensors that are `held` throughout included."""
    counter = _LiveBytes()
    counter.add(held)
    with counter:
        step()
    return counter.peak


@cache
def step_memory_mb(
    architecture: "Architecture",
    vocabulary: int,
    integration: IntegrationName | None,
    summary_width: int,
    shape: tuple[int, int],
    device: str,
    kind: LabelKind,
) -> float:
    """The peak of one step on a whole batch of [rows, events]: weights, Adam's state, activations and gradients."""
    # A CPU would spend seconds, and memory that training in pieces never needs. Tensors without values give the same.
    with FakeTensorMode() if device == "cpu" and shape[0] * shape[1] > _FAKED_ABOVE_EVENTS else nullcontext():
        with torch.device(device):
            network = Network(architecture, vocabulary, integration, summary_width, kind.outputs)
        return _step_bytes(network, summary_width, shape, device, kind) / 1e6


def _step_bytes(network: Network, summary_width: int, shape: tuple[int, int], device: str, kind: LabelKind) -> int:
    optimiser = optimiser_for(network, 0.0)

    def step(rows: int, events: int) -> Tensor:
        with torch.device(device):
            batch = blank_batch(rows, events, summary_width)
            labels = torch.zeros(rows, dtype=torch.int64 if kind.outputs > 1 else None)
        return train_step(network, optimiser, [(batch, labels)], kind)

    step(1, 1)  # creates Adam's state
    optimiser.zero_grad()
    state: list[Any] = [tensor for moments in optimiser.state.values() for tensor in moments.values()]
    return peak_bytes(lambda: step(*shape), [*network.parameters(), *state])


@cache
@torch.no_grad()
def inference_cost(
    architecture: "Architecture",
    vocabulary: int,
    integration: IntegrationName | None,
    summary_width: int,
    outputs: int,
    events: int,
) -> tuple[float, float]:
    """For one row of `events` events on one CPU thread: the best time in ms, and the peak of its tensors in KB."""
    network = Network(architecture, vocabulary, integration, summary_width, outputs).eval()
    batch, threads, seconds = blank_batch(1, events, summary_width), torch.get_num_threads(), list[float]()
    torch.set_num_threads(1)
    while len(seconds) < _FEWEST_TIMINGS or sum(seconds) < _TIMING_SECONDS:
        started = time.perf_counter()
        network(batch)
        seconds.append(time.perf_counter() - started)
    torch.set_num_threads(threads)
    held = [*network.state_dict().values(), *batch]
    return min(seconds) * 1e3, peak_bytes(lambda: network(batch), held) / 1e3
