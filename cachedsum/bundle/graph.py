"""A trained network as an ONNX graph for one row."""

import logging
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cachedsum.base.choices import IntegrationName
from cachedsum.config.sweep import Architecture
from cachedsum.model.batch import Batch, blank_batch
from cachedsum.model.inputs import SUMMARY_LIMIT
from cachedsum.model.network import Network

_INPUTS = ["tokens", "features", "length", "summary", "has_summary"]


class _Served(nn.Module):
    """Takes the summary as the summarizer gives it."""

    def __init__(self, network: Network, mean: Tensor, spread: Tensor, reads_tail: bool) -> None:
        super().__init__()
        self.network, self.mean, self.spread = network, nn.Buffer(mean), nn.Buffer(spread)
        self._reads_tail = reads_tail

    def forward(self, tokens: Tensor, features: Tensor, length: Tensor, summary: Tensor, has_summary: Tensor) -> Tensor:
        summary = ((summary - self.mean) / self.spread).clamp(-SUMMARY_LIMIT, SUMMARY_LIMIT) * has_summary[:, None]
        if not self._reads_tail:  # one blank event, as in training
            tokens, features, length = 0 * tokens, 0 * features, 0 * length + 1
        return self.network(Batch(tokens, features, length, summary, has_summary))


def to_onnx(
    weights: Mapping[str, Tensor],
    settings: Architecture,
    integration: IntegrationName | None,
    events: int,
    reads_tail: bool,
) -> bytes:
    mean, spread = weights.get("summary_mean", torch.zeros(1)), weights.get("summary_spread", torch.ones(1))
    network = Network.from_weights(weights, settings, integration)
    example = blank_batch(1, events, len(mean))._replace(lengths=torch.tensor([events]))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        served = _Served(network, mean, spread, reads_tail).eval()
        program = torch.onnx.export(
            served, tuple(example), input_names=_INPUTS, output_names=["outputs"], dynamo=True, verbose=False
        )
    assert program
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    return model.SerializeToString()
