"""A network that hands a summary's scores on as they are, so that a control without one is served like any model."""

import numpy as np
import safetensors.torch
import torch

from cachedsum.config.sweep import Architecture
from cachedsum.model.network import Network
from cachedsum.summaries.kinds.learned import members_of
from cachedsum.summaries.summarizer import State
from cachedsum.tabular import ensemble
from cachedsum.tabular.features import WindowFeatures

ARCHITECTURE = Architecture(width=2, layers=1, heads=1)
_SPREAD = 64.0  # so that no score reaches the limit of a standardised summary


def pass_through_weights(state: State, vocabulary: int) -> bytes:
    features, [model] = WindowFeatures.from_state(state), members_of(state)
    # A row without a summary is given the mean, which therefore is the score of an empty history.
    [mean] = ensemble.apply(model, features.empty_rows(1), features)
    network = Network(ARCHITECTURE, vocabulary, "direct", len(mean), len(mean))
    weights = {name: torch.zeros_like(weight) for name, weight in network.state_dict().items()}
    arrays = {"summary_mean": mean, "summary_spread": np.full(len(mean), _SPREAD)}
    arrays["direct"] = np.vstack([mean - state["sampling_offset"], _SPREAD * np.eye(len(mean))])
    return safetensors.torch.save(weights | {name: torch.tensor(array).float() for name, array in arrays.items()})
