"""ModernBERT's forward pass without padding, and with local attention that costs only its window.

The library gives each local layer a dense L x L mask. Here sequences lie end to end in one [tokens, width] matrix.
CPUs and GPUs take the same steps, with the kernels that `attention` and `matmul` have for each.
"""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cachedsum.base.matmul import frozen_gated_gelu, frozen_linear, frozen_residual
from cachedsum.encoder.attention import BlockKernels, FlashKernels, Kernels, to_device
from cachedsum.encoder.pooling import Token

# Matrix products of a few rows take another kernel, whose rounding would make a vector depend on its batch.
MIN_ROWS = 16
# On a CPU, the feed-forward layers work on this many rows at a time, which stay in the cache.
_CPU_ROWS = 1024


class PackedModernBert:
    def __init__(self, model: Any, token: Token = "mean") -> None:
        self._model, self._config, self._token = model, model.config, token
        self._heads = model.config.num_attention_heads
        self._like = model.final_norm.weight
        self._kernels: type[Kernels] = FlashKernels if FlashKernels.suit(self._like) else BlockKernels
        self._projections = [
            (self._paired(layer.attn.Wqkv.weight), self._paired(layer.attn.Wqkv.bias)) for layer in model.layers
        ]

    def _paired(self, weight: Any) -> Any:
        """In float32, puts the two numbers that a rotation mixes side by side, as one complex one. No score changes."""
        if weight is None or weight.dtype != torch.float32:
            return weight
        parts = weight.detach().unflatten(0, (3, self._heads, 2, -1))
        return torch.cat([parts[:2].transpose(2, 3).flatten(0, 3), parts[2].flatten(0, 2)])

    @staticmethod
    def supports(config: Any) -> bool:
        if config.model_type != "modernbert" or config.hidden_activation != "gelu":
            return False
        return all(config.rope_parameters[kind].get("rope_type", "default") == "default" for kind in config.layer_types)

    def __call__(self, sequences: list[list[int]]) -> Tensor:
        """Each sequence's pooled vector times its length, in float32. Those of equal length should be adjacent."""
        model, device, wanted = self._model, self._like.device, len(sequences)
        if (filler := MIN_ROWS - sum(map(len, sequences))) > 0:
            sequences = [*sequences, [0] * filler]
        lengths = list(map(len, sequences))
        numbers = np.fromiter(chain(*sequences), np.int64), np.concatenate(list(map(np.arange, lengths)))
        tokens, position = to_device(torch.from_numpy(np.stack(numbers)), device)
        rotations = {kind: self._rotation(kind, position) for kind in set(self._config.layer_types)}
        kernels = self._kernels(lengths, self._config.sliding_window, self._like)

        hidden = model.embeddings(tokens.unsqueeze(0)).squeeze(0)
        for layer, projection, kind in zip(model.layers, self._projections, self._config.layer_types, strict=True):
            projected = frozen_linear(layer.attn_norm(hidden), *projection).view(len(hidden), 3, self._heads, -1)
            query, key = _rotate(projected.narrow(1, 0, 2), rotations[kind]).unbind(1)
            attended = kernels.attend(query, key, projected.select(1, 2), is_local=kind == "sliding_attention")
            hidden = frozen_residual(hidden, attended, layer.attn.Wo)
            for rows in hidden.tensor_split(max(len(hidden) // _CPU_ROWS, 1) if hidden.is_cpu else 1):
                frozen_residual(rows, frozen_gated_gelu(layer.mlp_norm(rows), layer.mlp.Wi), layer.mlp.Wo)
        if self._token != "mean":
            ends = np.cumsum(lengths)
            chosen = ends - (lengths if self._token == "cls" else 1)
            places, sizes = to_device(torch.from_numpy(np.stack([chosen, lengths])[:, :wanted].copy()), device)
            return model.final_norm(hidden[places]).float() * sizes[:, None]
        return kernels.sums(model.final_norm(hidden).float()).narrow(0, 0, wanted)

    def _rotation(self, kind: str, position: Tensor) -> tuple[Tensor, ...]:
        size = self._config.hidden_size // self._heads
        theta = self._config.rope_parameters[kind]["rope_theta"]
        frequency = 1.0 / theta ** (torch.arange(0, size, 2, device=position.device, dtype=torch.float32) / size)
        angle = position.view(-1, 1, 1, 1) * frequency
        if self._like.dtype == torch.float32:
            return (torch.complex(angle.cos(), angle.sin()),)
        return angle.cos().tile(2).to(self._like.dtype), angle.sin().to(self._like.dtype)


def _rotate(heads: Tensor, rotation: tuple[Tensor, ...]) -> Tensor:
    """The rotary position embedding. Half precision has no complex numbers, and a detour through float32 is slow."""
    if heads.dtype == torch.float32:
        torch.view_as_complex(heads.unflatten(-1, (-1, 2))).mul_(rotation[0])
        return heads
    cosine, sine = rotation
    rotated = heads * cosine
    (first, second), (new_first, new_second) = heads.chunk(2, -1), rotated.chunk(2, -1)
    new_first.addcmul_(second, sine, value=-1)
    new_second.addcmul_(first, sine)
    return rotated
