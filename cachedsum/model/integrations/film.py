"""The summary scales and shifts each code's embedding: the paper's equations 1-3."""

from typing import Any

import torch
from torch import Tensor, nn

from cachedsum.base.matmul import Linear
from cachedsum.model.batch import Batch
from cachedsum.model.integrations import Integration


class Film(Integration):
    def add_weights(self, network: Any, width: int, summary_width: int) -> None:
        network.film = Linear(summary_width, 2 * width)  # gives gamma - 1 and beta, so zero is the identity
        nn.init.zeros_(network.film.weight)
        nn.init.zeros_(network.film.bias)

    def change_codes(self, network: Any, codes: Tensor, batch: Batch) -> Tensor:
        summary, has_summary = batch.small_summary()
        scale, shift = (network.film(summary) * has_summary)[:, None].chunk(2, dim=-1)
        return torch.addcmul(shift, codes, 1 + scale)
