"""The CUDA path without a card: on tensors that have a device but no values, and on the CPU with a slow attention."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import baselines
from benchmarks.inputs import random_modernbert
from cachedsum.encoder import attention
from cachedsum.encoder.modernbert import PackedModernBert

LENGTHS = [4_000, 2_500, 1_100, 700, 700, 150, 60, 9]
PRODUCTS = {"mm", "addmm", "addmm_", "linear"}


class Traffic(TorchDispatchMode):
    """Counts the operations that start a kernel on the card, and the bytes that they read and write."""

    def __init__(self):
        super().__init__()
        self.calls, self.bytes, self.waits = Counter(), Counter(), []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result, name = operation(*args, **(kwargs or {})), operation.overloadpacket.__name__
        if operation.namespace == "prim" or operation.is_view or name == "_unsafe_view":
            return result
        read, written = ([leaf for leaf in tree_leaves(part) if torch.is_tensor(leaf)] for part in (args, result))
        if len({tensor.is_cuda for tensor in read + written}) > 1 and not (kwargs or {}).get("non_blocking"):
            self.waits.append(name)
        if any(tensor.is_cuda for tensor in written):
            self.calls[name] += 1
            self.bytes[name] += sum(tensor.numel() * tensor.element_size() for tensor in read + written)
        return result


def traffic(layers, lengths, monkeypatch):
    """Of ModernBERT-base with so many layers. Reading a value, which would wait for the card, raises."""
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda *_: (9, 0))
    monkeypatch.setattr("torch.Tensor.pin_memory", lambda tensor: tensor)
    with torch.device("meta"):
        model = transformers.ModernBertModel(transformers.ModernBertConfig(num_hidden_layers=layers)).eval()
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        for module in model.modules():
            for name, weight in module.named_parameters(recurse=False):
                module._parameters[name] = torch.empty(weight.shape, dtype=torch.bfloat16, device="cuda")
        forward = PackedModernBert(model)
        with Traffic() as counted:
            sums = forward([[1] * length for length in lengths])
    assert (sums.shape, sums.dtype, sums.is_cuda) == ((len(lengths), 768), torch.float32, True)
    return counted


def test_a_layer_takes_one_attention_call_and_few_others_and_never_waits(monkeypatch):
    three, six = (traffic(layers, LENGTHS, monkeypatch) for layers in (3, 6))
    assert six.calls["_varlen_attn"] == 6 and not six.waits
    assert six.calls == traffic(6, [sum(LENGTHS)], monkeypatch).calls
    assert (six.calls - three.calls).total() <= 3 * 12

    per_token = {name: size / 3 / sum(LENGTHS) for name, size in (six.bytes - three.bytes).items()}
    between_products = sum(size for name, size in per_token.items() if name not in {*PRODUCTS, "_varlen_attn"})
    assert between_products < 34_000 and sum(per_token.values()) < 64_000


def slow_varlen_attention(query, key, value, bounds, key_bounds, longest, longest_keys, *, window_size):
    """As torch documents it."""
    assert bounds.dtype == torch.int32 and bounds.equal(key_bounds) and longest == longest_keys == bounds.diff().max()
    attended = []
    for first, end in pairwise(bounds.tolist()):
        ahead = torch.arange(end - first) - torch.arange(end - first)[:, None]
        scores = torch.einsum("qhs,khs->hqk", query[first:end], key[first:end]) / query.shape[-1] ** 0.5
        scores = scores.masked_fill((ahead < -window_size[0]) | (ahead > window_size[1]), -torch.inf)
        attended.append(torch.einsum("hqk,khs->qhs", scores.softmax(-1), value[first:end]))
    return torch.cat(attended)


@pytest.mark.parametrize("lengths", [[300, 161, 161, 66, 65, 3], [2, 1]])
def test_the_one_call_gets_the_right_bounds_and_window(monkeypatch, lengths):
    monkeypatch.setattr(attention, "varlen_attn", slow_varlen_attention)
    monkeypatch.setattr(attention.FlashKernels, "suit", lambda like: True)
    model, _ = random_modernbert("cpu", torch.float32, hidden_size=128, num_attention_heads=2, num_hidden_layers=3)
    sequences = [np.random.default_rng(length).integers(999, size=length).tolist() for length in lengths]
    with torch.no_grad():
        means = PackedModernBert(model)(sequences).numpy() / np.array(lengths)[:, None]
    np.testing.assert_allclose(means, baselines.encode(model, sequences, 0), atol=1e-5)
