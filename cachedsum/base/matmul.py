"""Matrix products that use all of an x86 CPU.

PyTorch sends float32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, which PyTorch also
ships, picks its kernels by what the processor can do, and is twice as fast there.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cachedsum.base.machine import cpu_has_bfloat16

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# Below this many multiplications, oneDNN's cost per call outweighs its speed.
_SMALLEST_PRODUCT = 4_000_000
# PyTorch's fused attention multiplies through MKL too. Where that is slow, plain products win on long sequences.
_MKL_IS_SLOW = torch.backends.cpu.get_cpu_capability() == "AVX512" and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
_LONG_SEQUENCE = {torch.float32: 1_024, torch.bfloat16: 192}
_QUERIES_AT_ONCE = 256


def _suits_onednn(weight: Tensor) -> bool:
    is_native = weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and cpu_has_bfloat16())
    return _HAS_ONEDNN and weight.is_cpu and is_native


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ weight.T + bias"""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        rows, weight = context.saved_tensors
        flat_rows, flat = rows.flatten(0, -2), gradient.flatten(0, -2).contiguous()
        # oneDNN copies its first factor into row order, so the narrower one goes there.
        if weight.shape[0] > weight.shape[1]:
            of_weight = _product(flat_rows.T, flat.T).T
        else:
            of_weight = _product(flat.T, flat_rows.T)
        return (
            _product(flat, weight.T).view(rows.shape) if context.needs_input_grad[0] else None,
            of_weight,
            flat.sum(0) if context.needs_input_grad[2] else None,
        )


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _suits_onednn(weight) and rows.numel() * len(weight) >= _SMALLEST_PRODUCT and not torch.compiler.is_exporting():
        return _Linear.apply(rows, weight, bias)
    return functional.linear(rows, weight, bias)


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


def frozen_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For inference. One kernel serves every size, so that a row's result does not depend on its batch."""
    return _product(rows, weight, bias) if _suits_onednn(weight) else functional.linear(rows, weight, bias)


def frozen_residual(states: Tensor, rows: Tensor, layer: nn.Linear) -> Tensor:
    """Adds layer(rows) to the states, in place."""
    if states.is_cpu or layer.bias is not None:
        return states.add_(frozen_linear(rows, layer.weight, layer.bias))
    return states.addmm_(rows, layer.weight.T)


def frozen_gated_gelu(rows: Tensor, layer: nn.Linear) -> Tensor:
    """GELU of the first half of layer(rows), times the second half."""
    if not _suits_onednn(layer.weight) or layer.bias is not None:
        signal, gate = layer(rows).chunk(2, dim=-1)
        return functional.gelu(signal) * gate
    of_signal, of_gate = layer.weight.chunk(2)
    signal = torch.ops.mkldnn._linear_pointwise(rows, of_signal, None, "gelu", [], "none")
    return torch.ops.mkldnn._linear_pointwise.binary(rows, signal, of_gate, None, "mul")


def frozen_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """`scaled_dot_product_attention` on [sequences, heads, length, size], for inference."""
    if not (mask is None and _MKL_IS_SLOW and _suits_onednn(query) and query.shape[2] >= _LONG_SEQUENCE[key.dtype]):
        return functional.scaled_dot_product_attention(query, key, value, mask)
    attended = []
    for queries, keys, values in zip(*(part.flatten(0, 1) for part in (query, key, value)), strict=True):
        keys, values = keys.contiguous(), values.T.contiguous()
        for block in (queries * queries.shape[1] ** -0.5).split(_QUERIES_AT_ONCE):
            scores = _product(block, keys)
            attended.append(_product(torch.softmax(scores, -1, out=scores), values))
    return torch.cat(attended).view(query.shape)
