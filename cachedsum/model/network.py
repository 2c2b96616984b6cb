"""The prediction network: a small pre-norm transformer over recent events, read out at a class token.

What is unusual about it:
- Events come newest first, so position 0 is always the latest event and padding is at the far end.
- Only the class token's output is used, so the last layer computes nothing else. Its key and value projections are
  folded into that one query, which is exact.
- Keys have no bias, because the softmax cancels it.
- How the summary gets in is left to one of the `integrations`.

Shapes: B rows, T events, D width, H heads.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from cachedsum.base.choices import IntegrationName
from cachedsum.base.matmul import Linear
from cachedsum.model.batch import EVENT_FEATURES, Batch
from cachedsum.model.integrations import integration_named

if TYPE_CHECKING:
    from cachedsum.config.sweep import Architecture


class Layer(nn.Module):
    def __init__(self, settings: "Architecture") -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = Linear(width, width)
        self.key = Linear(width, width, bias=False)
        self.value = Linear(width, width)
        self.attention_out = Linear(width, width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.expand = Linear(width, 4 * width)
        self.contract = Linear(4 * width, width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, states: Tensor, mask: Tensor | None) -> Tensor:
        """[B, 1 + T, D] to the same. `mask` is [B, 1, 1 + T], true where there is no padding."""
        normed = self.attention_norm(states)
        query, key, value = (
            projection(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, None if mask is None else mask[:, None])
        return self._finish(states, attended.transpose(1, 2).flatten(2))

    def read_out(self, states: Tensor, mask: Tensor | None) -> Tensor:
        """`forward(states, mask)[:, 0]`, at a small part of its cost."""
        width, norm = states.shape[-1], self.attention_norm
        # The norm's scale and shift are folded in as well. Its shift moves all scores alike, so it drops out of them.
        plain = functional.layer_norm(states, (width,), eps=norm.eps)
        first = states[:, 0]
        query = self.query(norm(first)).unflatten(-1, (self.heads, -1))
        probe = torch.einsum("bhs,hsd->bhd", query, self.key.weight.unflatten(0, (self.heads, -1)))
        probe = probe * (norm.weight / math.sqrt(width / self.heads))
        scores = probe @ plain.transpose(1, 2)  # [B, H, 1 + T]
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf)
        mixed = torch.addcmul(norm.bias, scores.softmax(-1) @ plain, norm.weight)  # [B, H, D]
        attended = torch.einsum("bhd,hsd->bhs", mixed, self.value.weight.unflatten(0, (self.heads, -1)))
        return self._finish(first, attended.flatten(1) + self.value.bias)

    def _finish(self, states: Tensor, attended: Tensor) -> Tensor:
        states = states + self.dropout(self.attention_out(attended))
        return states + self.dropout(self.contract(functional.gelu(self.expand(self.feed_forward_norm(states)))))


class Network(nn.Module):
    def __init__(
        self,
        settings: "Architecture",
        vocabulary: int,
        integration: IntegrationName | None = None,
        summary_width: int = 0,
        outputs: int = 1,
        has_age: bool = False,
    ) -> None:
        super().__init__()
        width, self.integration = settings.width, integration_named(integration)
        self.code_embedding = nn.Embedding(vocabulary, width)
        self.feature_embedding = nn.Linear(EVENT_FEATURES, width, bias=False)
        self.class_token = nn.Parameter(torch.randn(width))
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.final_norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, outputs)
        # Made last, so that for one seed every arm draws the same initial values for the weights above.
        self.integration.add_weights(self, width, summary_width)
        # So that attention can weigh the tail by how much of it a scheduled summary lacks.
        self.age_embedding = nn.Parameter(torch.randn(width)) if has_age else None

    @classmethod
    def from_weights(
        cls, weights: Mapping[str, Tensor], settings: "Architecture", integration: IntegrationName | None
    ) -> "Network":
        """From a trial's file, which also holds the summary's scaling."""
        sizes = len(weights.get("summary_mean", [0])), len(weights["head.bias"])
        network = cls(settings, len(weights["code_embedding.weight"]), integration, *sizes, "age_embedding" in weights)
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
        return network.eval()

    def forward(self, batch: Batch, is_visible: Tensor | None = None) -> Tensor:
        """[B], or [B, classes] for a multiclass label. An explanation hides events by `is_visible`, [B, T]."""
        states = self.embed(batch)
        mask = None
        if is_visible is not None:
            mask = functional.pad(is_visible, (1, 0), value=True)[:, None]
        elif batch.lengths is not None:
            mask = torch.arange(states.shape[1], device=states.device) <= batch.lengths[:, None, None]
        *inner, last = self.layers
        for layer in inner:
            states = layer(states, mask)
        assert isinstance(last, Layer)
        outputs = self.head(self.final_norm(last.read_out(states, mask)))
        outputs = self.integration.change_outputs(self, outputs, batch)
        return outputs if self.head.out_features > 1 else outputs[:, 0]

    def embed(self, batch: Batch) -> Tensor:
        """[B, 1 + T, D]: the class token, then the events."""
        codes = self.integration.change_codes(self, self.code_embedding(batch.tokens), batch)
        events = self.integration.change_events(self, codes + self.feature_embedding(batch.features), batch)
        events = events + _positions(events.shape[1], events.shape[2], events.device)
        class_token = self.class_token.expand(len(events), 1, -1)
        if self.age_embedding is not None and batch.summary is not None:
            class_token = class_token + batch.summary[:, -1, None, None] * self.age_embedding
        return torch.cat([class_token, events], dim=1)


def _positions(events: int, width: int, device: torch.device) -> Tensor:
    """[T, D] sinusoids. Having no weights, they are the same for every N."""
    frequency = 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    angle = torch.arange(events, device=device)[:, None] * frequency
    return torch.cat([angle.sin(), angle.cos()], dim=1)
