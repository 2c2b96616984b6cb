"""The memory of one training step, measured apart from whatever else shares the process or the GPU."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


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
