"""The fast network against PyTorch's own transformer layers."""

import pytest
import torch
from torch import nn
from torch.func import functional_call

from cachedsum.base.matmul import Linear, frozen_attention
from cachedsum.config.sweep import Architecture
from cachedsum.model.batch import Batch
from cachedsum.model.network import Network

ARMS = [None, "film", "token", "direct"]


def network_for(integration, layers=2, seed=0):
    torch.manual_seed(seed)
    return Network(Architecture(width=16, layers=layers), 11, integration, 6).double()


def random_batch():
    lengths = torch.tensor([7, 7, 7, 3, 0])
    has_summary = torch.tensor([True, True, False, False, False])
    return Batch(
        torch.randint(1, 11, (5, 7)), torch.randn(5, 7, 3).double(), lengths, torch.randn(5, 6).double(), has_summary
    )


def plain_logit(network, integration, batch, row):
    """One row, unpadded, with every position of every layer computed."""
    length, summary = batch.lengths[row], batch.summary[row] / 6**0.5
    codes = network.code_embedding.weight[batch.tokens[row, :length]]
    if integration == "film" and batch.has_summary[row]:
        gamma, beta = network.film(summary).chunk(2)
        codes = (1 + gamma) * codes + beta
    events = list(codes + batch.features[row, :length] @ network.feature_embedding.weight.T)
    if integration == "token" and batch.has_summary[row]:
        events[-1] = network.summary_token(summary)
    angles = [back / 10_000 ** (torch.arange(8) / 8) for back in range(length)]
    events = [event + torch.cat([angle.sin(), angle.cos()]) for event, angle in zip(events, angles, strict=True)]
    states = torch.stack([network.class_token, *events])
    plain = nn.TransformerEncoderLayer(16, 2, 64, dropout=0, activation="gelu", norm_first=True).double()
    for layer in network.layers:
        weights = {
            "self_attn.in_proj_weight": torch.cat([layer.query.weight, layer.key.weight, layer.value.weight]),
            "self_attn.in_proj_bias": torch.cat([layer.query.bias, torch.randn(16), layer.value.bias]),
        }
        parts = {"self_attn.out_proj": layer.attention_out, "linear1": layer.expand, "linear2": layer.contract}
        parts |= {"norm1": layer.attention_norm, "norm2": layer.feed_forward_norm}
        weights |= {f"{name}.{key}": weight for name, part in parts.items() for key, weight in part.named_parameters()}
        states = functional_call(plain, weights, states)
    logit = network.head(network.final_norm(states[0]))[0]
    if integration == "direct":
        logit = logit + network.direct[0, 0] + (batch.summary[row] * network.direct[1:, 0]).sum()
    return logit


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("integration", ARMS)
def test_outputs_and_gradients_equal_a_plain_transformers(integration, layers):
    network, batch = network_for(integration, layers), random_batch()
    with torch.no_grad():
        for weight in [*network.parameters(), *network.buffers()]:
            weight += 0.2 * torch.randn_like(weight)
    fast, plain = network(batch), torch.stack([plain_logit(network, integration, batch, row) for row in range(5)])
    torch.testing.assert_close(fast, plain, atol=1e-6, rtol=1e-6)
    gradients = [torch.autograd.grad(logits.square().sum(), list(network.parameters())) for logits in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("integration", ["film", "token"])
def test_arms_start_from_the_baselines_weights(integration):
    baseline, cached, batch = network_for(None), network_for(integration), random_batch()
    assert all(torch.equal(weight, cached.state_dict()[name]) for name, weight in baseline.state_dict().items())
    unchanged = slice(None) if integration == "film" else ~batch.has_summary  # FiLM starts as the identity
    assert torch.equal(baseline(batch)[unchanged], cached(batch)[unchanged])
    assert not torch.equal(baseline.class_token, network_for(None, seed=1).class_token)


@pytest.mark.parametrize(("inputs", "outputs", "bias"), [(128, 512, True), (512, 128, True), (128, 128, False)])
def test_the_fast_linear_layer_equals_pytorchs(inputs, outputs, bias):
    torch.manual_seed(0)
    layer, rows = Linear(inputs, outputs, bias), torch.randn(inputs, 33, 20).permute(2, 1, 0).requires_grad_()
    results = layer(rows), nn.Linear.forward(layer, rows)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(result.sin().sum(), [rows, *layer.parameters()]) for result in results]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_attention_by_plain_products_equals_pytorchs(monkeypatch):
    monkeypatch.setattr("cachedsum.base.matmul._MKL_IS_SLOW", True)
    parts = torch.randn(2, 1_030, 3, 2, 16, generator=torch.Generator().manual_seed(0)).permute(2, 0, 3, 1, 4)
    torch.testing.assert_close(frozen_attention(*parts, None), nn.functional.scaled_dot_product_attention(*parts))
