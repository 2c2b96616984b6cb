"""The prediction network: a small pre-norm transformer over recent events, read out at a class token.

What is unusual about it:
- Events come newest first, so position 0 is always the latest event and padding is at the far end.
- Only the class token's output is used, so the last layer computes nothing else. Its key and value projections are
  folded into that one query, which is exact.
- Keys have no bias, because the softmax cancels it.

Shapes: B rows, T events, D width, H heads.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cachedsum.base.choices import Integration
from cachedsum.base.matmul import Linear

if TYPE_CHECKING:
    from cachedsum.config.sweep import Architecture

EVENT_FEATURES = 3
"""Scaled time since the previous event, scaled value (0 if there is none), and whether there is a value."""


class Batch(NamedTuple):
    tokens: Tensor
    """[B, T]"""
    features: Tensor
    """[B, T, EVENT_FEATURES]"""
    lengths: Tensor | None
    """[B]; None if no row is padded."""
    summary: Tensor | None = None
    """[B, summary width], standardised."""
    has_summary: Tensor | None = None
    """[B] bool; false where the summary's window is empty."""


def blank_batch(rows: int, events: int, summary_width: int) -> Batch:
    tokens, features = torch.zeros(rows, events, dtype=torch.int32), torch.zeros(rows, events, EVENT_FEATURES)
    return Batch(tokens, features, None, torch.zeros(rows, summary_width), torch.ones(rows, dtype=torch.bool))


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
    direct: Tensor

    def __init__(
        self,
        settings: "Architecture",
        vocabulary: int,
        integration: Integration | None = None,
        summary_width: int = 0,
        outputs: int = 1,
    ) -> None:
        super().__init__()
        width, self.integration = settings.width, integration
        self.code_embedding = nn.Embedding(vocabulary, width)
        self.feature_embedding = nn.Linear(EVENT_FEATURES, width, bias=False)
        self.class_token = nn.Parameter(torch.randn(width))
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.final_norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, outputs)
        # Made last, so that for one seed every arm draws the same initial values for the weights above.
        if integration == "film":
            self.film = Linear(summary_width, 2 * width)  # gives gamma - 1 and beta, so zero is the identity
            nn.init.zeros_(self.film.weight)
            nn.init.zeros_(self.film.bias)
        elif integration == "token":
            self.summary_token = Linear(summary_width, width)
        elif integration == "direct":
            # Row 0 is the intercept. Training sets these before its first step, and the tail then corrects them.
            self.register_buffer("direct", torch.zeros(1 + summary_width, outputs))
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)

    def forward(self, batch: Batch) -> Tensor:
        """[B], or [B, classes] for a multiclass label."""
        states = self.embed(batch)
        mask = None
        if batch.lengths is not None:
            mask = torch.arange(states.shape[1], device=states.device) <= batch.lengths[:, None, None]
        *inner, last = self.layers
        for layer in inner:
            states = layer(states, mask)
        assert isinstance(last, Layer)
        outputs = self.head(self.final_norm(last.read_out(states, mask)))
        if self.integration == "direct":
            assert batch.summary is not None
            outputs = outputs + torch.addmm(self.direct[0], batch.summary, self.direct[1:])
        return outputs if self.head.out_features > 1 else outputs[:, 0]

    def embed(self, batch: Batch) -> Tensor:
        """[B, 1 + T, D]: the class token, then the events."""
        codes = self.code_embedding(batch.tokens)
        if self.integration == "film":
            summary, present = _summary_of(batch)
            scale, shift = (self.film(summary) * present)[:, None].chunk(2, dim=-1)
            codes = torch.addcmul(shift, codes, 1 + scale)  # the paper's equations 1-3
        events = codes + self.feature_embedding(batch.features)
        if self.integration == "token":
            summary, present = _summary_of(batch)
            # A row that has a summary has a full tail, so its oldest event is the last.
            events[:, -1] = torch.where(present, self.summary_token(summary), events[:, -1])
        events = events + _positions(events.shape[1], events.shape[2], events.device)
        return torch.cat([self.class_token.expand(len(events), 1, -1), events], dim=1)


def _summary_of(batch: Batch) -> tuple[Tensor, Tensor]:
    """The summary at about unit length, and [B, 1] flags for whether there is one.

    Adam moves every weight by about the learning rate. Without the division, one step would move a projection of
    768 correlated inputs by nearly 1, and FiLM would drown the tail in noise.
    """
    assert batch.summary is not None and batch.has_summary is not None
    return batch.summary / math.sqrt(batch.summary.shape[1]), batch.has_summary[:, None]


def _positions(events: int, width: int, device: torch.device) -> Tensor:
    """[T, D] sinusoids. Having no weights, they are the same for every N."""
    frequency = 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    angle = torch.arange(events, device=device)[:, None] * frequency
    return torch.cat([angle.sin(), angle.cos()], dim=1)
