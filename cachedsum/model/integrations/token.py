"""A projection of the summary takes the place of the tail's oldest event."""

from typing import Any

import torch
from torch import Tensor

from cachedsum.base.matmul import Linear
from cachedsum.model.batch import Batch
from cachedsum.model.integrations import Integration


class Token(Integration):
    def add_weights(self, network: Any, width: int, summary_width: int) -> None:
        network.summary_token = Linear(summary_width, width)

    def change_events(self, network: Any, events: Tensor, batch: Batch) -> Tensor:
        summary, has_summary = batch.small_summary()
        # A row that has a summary has a full tail, so its oldest event is the last.
        events[:, -1] = torch.where(has_summary, network.summary_token(summary), events[:, -1])
        return events
