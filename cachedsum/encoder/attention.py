"""The kernels that have to know where each sequence of a packed batch begins: attention, and its tokens' sum."""

from itertools import accumulate, groupby
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn

from cachedsum.base.matmul import frozen_attention

_BLOCK = 32


class Kernels(Protocol):
    def __init__(self, lengths: list[int], reach: int, like: Tensor) -> None:
        """In a local layer, a token attends to those at most `reach` away. `like` gives the device and the type."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, is_local: bool) -> Tensor:
        """Three times [tokens, heads, size] to [tokens, width]."""

    def sums(self, states: Tensor) -> Tensor:
        """[tokens, width] to [sequences, width]."""


def to_device(numbers: Tensor, device: torch.device) -> Tensor:
    """A copy from ordinary memory would wait until the card has finished the batch before."""
    return numbers.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else numbers


class FlashKernels:
    """One call for all sequences, whatever their lengths. It needs half precision, and an Ampere card or later."""

    def __init__(self, lengths: list[int], reach: int, like: Tensor) -> None:
        self._bounds = to_device(torch.tensor([0, *accumulate(lengths)], dtype=torch.int32), like.device)
        self._longest, self._reach = max(lengths), reach

    @staticmethod
    def suit(like: Tensor) -> bool:
        return like.is_cuda and like.dtype != torch.float32 and torch.cuda.get_device_capability() >= (8, 0)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, is_local: bool) -> Tensor:
        # Without a window, torch 2.14 on an H100 would turn to cuDNN, which builds a plan for every shape.
        reach = self._reach if is_local else self._longest
        attended = varlen_attn(
            query, key, value, self._bounds, self._bounds, self._longest, self._longest, window_size=(reach, reach)
        )
        assert isinstance(attended, Tensor)
        return attended.flatten(1)

    def sums(self, states: Tensor) -> Tensor:
        # Checking the lengths would wait for the card.
        return torch.segment_reduce(states, "sum", lengths=self._bounds.diff(), unsafe=True)


class BlockKernels:
    """Adjacent sequences of one length go together. In a local layer, blocks of queries attend to the keys in reach."""

    def __init__(self, lengths: list[int], reach: int, like: Tensor) -> None:
        self._runs = [(length, len(list(run))) for length, run in groupby(lengths)]
        self._sizes, self._reach = [length * count for length, count in self._runs], reach
        self._masks = {length: self._local_mask(length, like) for length, _ in self._runs}

    def _by_run(self, packed: Tensor) -> list[Tensor]:
        """Each is [sequences, length, ...]."""
        runs = zip(self._runs, packed.split(self._sizes), strict=True)
        return [run.unflatten(0, (count, length)) for (length, count), run in runs]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, is_local: bool) -> Tensor:
        attended = []
        for run in zip(*map(self._by_run, (query, key, value)), strict=True):
            mask = self._masks[run[0].shape[1]] if is_local else None
            if mask is None or mask.dim() == 2:
                queries, keys, values = (part.transpose(1, 2) for part in run)
                attended.append(frozen_attention(queries, keys, values, mask).transpose(1, 2).flatten(2).flatten(0, 1))
            else:
                attended += [self._in_blocks(sequence, mask) for sequence in zip(*run, strict=True)]
        return torch.cat(attended) if len(attended) > 1 else attended[0]

    def sums(self, states: Tensor) -> Tensor:
        return torch.cat([run.sum(1) for run in self._by_run(states)])

    def _local_mask(self, length: int, like: Tensor) -> Tensor | None:
        """Additive. None if every token reaches all; [length, length] if short; else [blocks, 1, block, keys]."""
        reach, device = self._reach, like.device
        if length <= reach + 1:
            return None
        if length <= 2 * reach + _BLOCK:
            key = torch.arange(length, device=device)
            query = key[:, None]
        else:
            first = torch.arange(0, length, _BLOCK, device=device)[:, None, None, None]
            query = first + torch.arange(_BLOCK, device=device)[:, None]
            key = first - reach + torch.arange(_BLOCK + 2 * reach, device=device)
        # Queries past the end are discarded, but may keep their padding keys so that no row is empty.
        allowed = ((query - key).abs() <= reach) & (key >= 0) & ((key < length) | (query >= length))
        return like.new_zeros(allowed.shape).masked_fill_(~allowed, -torch.inf)

    def _in_blocks(self, sequence: tuple[Tensor, ...], mask: Tensor) -> Tensor:
        query, key, value = sequence
        reach, length, missing = self._reach, len(query), len(mask) * _BLOCK - len(query)
        query = functional.pad(query, (0, 0, 0, 0, 0, missing)).unflatten(0, (-1, _BLOCK)).transpose(1, 2)
        key, value = (
            functional.pad(part, (0, 0, 0, 0, reach, reach + missing)).unfold(0, _BLOCK + 2 * reach, _BLOCK).mT
            for part in (key, value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, mask)
        return attended.transpose(1, 2).flatten(2).flatten(0, 1)[:length]
