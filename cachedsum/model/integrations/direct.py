"""A ridge model of the summary gives the prediction, and the network learns to correct it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cachedsum.data.splits import TRAIN, TUNING
from cachedsum.model.batch import Batch
from cachedsum.model.inputs import Inputs
from cachedsum.model.integrations import Integration
from cachedsum.tabular import linear


class Direct(Integration):
    def add_weights(self, network: Any, width: int, summary_width: int) -> None:
        network.register_buffer("direct", torch.zeros(1 + summary_width, network.head.out_features))  # row 0: intercept
        nn.init.zeros_(network.head.weight)
        nn.init.zeros_(network.head.bias)

    def fit_start(self, network: Any, inputs: Inputs) -> bool:
        """With the penalty that is best on `tuning`."""
        assert inputs.summaries
        cohort, vectors = inputs.cohort, inputs.summaries.vectors
        train, tuning, targets = cohort.rows(TRAIN), cohort.rows(TUNING), cohort.kind.targets(cohort.label)

        def tuning_loss(weights: np.ndarray) -> float:
            return linear.mean_loss(cohort.kind, linear.outputs_of(weights, vectors[tuning]), targets[tuning])

        path = list(linear.ridge_path(vectors[train], targets[train], cohort.kind))
        for weights in path:
            weights[0] -= cohort.sampling_offset
        best = min(path, key=tuning_loss)
        network.direct.copy_(torch.from_numpy(best))
        return True

    def change_outputs(self, network: Any, outputs: Tensor, batch: Batch) -> Tensor:
        assert batch.summary is not None
        return outputs + torch.addmm(network.direct[0], batch.summary, network.direct[1:])
