"""What the network reads. Shapes: B rows, T events, newest first."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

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

    def small_summary(self) -> tuple[Tensor, Tensor]:
        """The summary at about unit length, and [B, 1] flags for whether there is one.

        Adam moves every weight by about the learning rate. Without the division, one step would move a projection of
        768 correlated inputs by nearly 1, and FiLM would drown the tail in noise.
        """
        assert self.summary is not None and self.has_summary is not None
        return self.summary / math.sqrt(self.summary.shape[1]), self.has_summary[:, None]


def blank_batch(rows: int, events: int, summary_width: int) -> Batch:
    tokens, features = torch.zeros(rows, events, dtype=torch.int32), torch.zeros(rows, events, EVENT_FEATURES)
    return Batch(tokens, features, None, torch.zeros(rows, summary_width), torch.ones(rows, dtype=torch.bool))
