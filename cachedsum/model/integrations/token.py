"""A projection of the summary takes the place of the tail's oldest event."""

from typing import Any

import torch
from torch import Tensor

from cachedsum.base.matmul import Linear
from cachedsum.model.batch import Batch
from cachedsum.model.integrations import Integration


class Token(Integration):
    replaces_oldest_event = True

    def add_weights(self, network: Any, width: int, summary_width: int) -> None:
        network.summary_token = Linear(summary_width, width)

    def change_events(self, network: Any, events: Tensor, batch: Batch) -> Tensor:
        summary, has_summary = batch.small_summary()
        oldest = events.shape[1] - 1 if batch.lengths is None else batch.lengths[:, None] - 1
        is_replaced = has_summary & (torch.arange(events.shape[1], device=events.device) == oldest)
        return torch.where(is_replaced[..., None], network.summary_token(summary)[:, None], events)
