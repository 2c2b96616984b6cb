"""ModernBERT's forward pass without padding, and with local attention that costs only its window.

The library gives each local layer a dense L x L mask. Here a sequence is cut into blocks of queries, and each block
attends to the few keys within reach. Sequences lie end to end in one [tokens, width] matrix.
"""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cachedsum.base.matmul import frozen_attention, frozen_gated_gelu, frozen_linear, frozen_residual

_BLOCK = 32
# Matrix products of a few rows take another kernel, whose rounding would make a vector depend on its batch.
MIN_ROWS = 16
# On a CPU, the feed-forward layers work on this many rows at a time, which stay in the cache.
_CPU_ROWS = 1024


class PackedModernBert:
    def __init__(self, model: Any) -> None:
        self._model, self._config = model, model.config
        self._heads = model.config.num_attention_heads
        self._reach = model.config.sliding_window
        self._projections = [
            (self._paired(layer.attn.Wqkv.weight), self._paired(layer.attn.Wqkv.bias)) for layer in model.layers
        ]

    def _paired(self, weight: Any) -> Any:
        """Puts the two numbers that a rotation mixes side by side, as one complex number. No score changes."""
        if weight is None:
            return None
        parts = weight.detach().unflatten(0, (3, self._heads, 2, -1))
        return torch.cat([parts[:2].transpose(2, 3).flatten(0, 3), parts[2].flatten(0, 2)])

    @staticmethod
    def supports(config: Any) -> bool:
        if config.model_type != "modernbert" or config.hidden_activation != "gelu":
            return False
        return all(config.rope_parameters[kind].get("rope_type", "default") == "default" for kind in config.layer_types)

    def __call__(self, sequences: list[list[int]]) -> Tensor:
        """The float32 sum of each sequence's last hidden states. Sequences of equal length should be adjacent."""
        model, device = self._model, self._model.device
        runs = [(length, len(list(run))) for length, run in groupby(map(len, sequences))]
        tokens = [token for sequence in sequences for token in sequence]
        filler = max(MIN_ROWS - len(tokens), 0)
        sizes = [length * count for length, count in runs] + [filler]
        position = torch.cat([torch.arange(length).repeat(count) for length, count in [*runs, (filler, 1)]]).to(device)
        rotations = {kind: self._rotation(kind, position) for kind in set(self._config.layer_types)}
        masks = {length: self._local_mask(length) for length, _ in runs}

        hidden = model.embeddings(torch.tensor([tokens + [0] * filler], device=device))[0]
        for layer, projection, kind in zip(model.layers, self._projections, self._config.layer_types, strict=True):
            projected = frozen_linear(layer.attn_norm(hidden), *projection).view(len(hidden), 3, self._heads, -1)
            _rotate(projected[:, :2], rotations[kind])
            attended = []
            for (length, count), run in zip(runs, projected.split(sizes), strict=False):
                mask = masks[length] if kind == "sliding_attention" else None
                attended.append(self._attend(run.view(count, length, *run.shape[1:]), mask))
            if filler:
                attended.append(hidden.new_zeros(filler, hidden.shape[1]))
            hidden = frozen_residual(hidden, torch.cat(attended) if len(attended) > 1 else attended[0], layer.attn.Wo)
            for rows in hidden.tensor_split(max(len(hidden) // _CPU_ROWS, 1) if device.type == "cpu" else 1):
                gated = frozen_gated_gelu(layer.mlp_norm(rows), layer.mlp.Wi)
                rows += frozen_linear(gated, layer.mlp.Wo.weight, layer.mlp.Wo.bias)
        states = model.final_norm(hidden).float().split(sizes)
        sums = [run.view(count, length, -1).sum(1) for (length, count), run in zip(runs, states, strict=False)]
        return torch.cat(sums)

    def _rotation(self, kind: str, position: Tensor) -> Tensor:
        size = self._config.hidden_size // self._heads
        theta = self._config.rope_parameters[kind]["rope_theta"]
        frequency = 1.0 / theta ** (torch.arange(0, size, 2, device=position.device, dtype=torch.float32) / size)
        angle = position[:, None, None, None] * frequency
        return torch.complex(angle.cos(), angle.sin())

    def _local_mask(self, length: int) -> Tensor | None:
        """Additive. None if every token reaches all; [length, length] if short; else [blocks, 1, block, keys]."""
        reach, device = self._reach, self._model.device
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
        return torch.zeros(allowed.shape, dtype=self._model.dtype, device=device).masked_fill_(~allowed, -torch.inf)

    def _attend(self, run: Tensor, mask: Tensor | None) -> Tensor:
        """[sequences, length, 3, heads, size] to [sequences * length, width]."""
        count, length = run.shape[:2]
        if mask is None or mask.dim() == 2:
            query, key, value = run.permute(2, 0, 3, 1, 4)
            return frozen_attention(query, key, value, mask).transpose(1, 2).reshape(count * length, -1)
        reach, padded_length = self._reach, len(mask) * _BLOCK
        results = []
        for sequence in run:
            padded = functional.pad(sequence, (0, 0, 0, 0, 0, 0, reach, reach + padded_length - length))
            query = padded[reach : reach + padded_length, 0].unflatten(0, (-1, _BLOCK)).transpose(1, 2)
            key, value = padded[:, 1:].unfold(0, _BLOCK + 2 * reach, _BLOCK).permute(1, 0, 2, 4, 3)
            attended = functional.scaled_dot_product_attention(query, key, value, mask)
            results.append(attended.transpose(1, 2).reshape(padded_length, -1)[:length])
        return torch.cat(results) if count > 1 else results[0]


def _rotate(heads: Tensor, rotation: Tensor) -> None:
    """Apply the rotary position embedding in place, computing in float32."""
    exact = heads.float()
    torch.view_as_complex(exact.unflatten(-1, (-1, 2))).mul_(rotation)
    if exact is not heads:
        heads.copy_(exact)
