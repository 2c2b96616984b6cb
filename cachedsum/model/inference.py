"""What one prediction costs."""

import time
from functools import cache
from typing import TYPE_CHECKING

import torch

from cachedsum.base.choices import Integration
from cachedsum.model.memory import peak_bytes
from cachedsum.model.network import Network, blank_batch

if TYPE_CHECKING:
    from cachedsum.config.sweep import Architecture

_TIMING_SECONDS, _FEWEST_TIMINGS = 0.03, 3


@cache
@torch.no_grad()
def inference_cost(
    architecture: "Architecture",
    vocabulary: int,
    integration: Integration | None,
    summary_width: int,
    outputs: int,
    events: int,
) -> dict[str, float]:
    """For one row of `events` events on one CPU thread: the best time, and the peak of weights and activations."""
    network = Network(architecture, vocabulary, integration, summary_width, outputs).eval()
    batch, threads, seconds = blank_batch(1, events, summary_width), torch.get_num_threads(), list[float]()
    torch.set_num_threads(1)
    while len(seconds) < _FEWEST_TIMINGS or sum(seconds) < _TIMING_SECONDS:
        started = time.perf_counter()
        network(batch)
        seconds.append(time.perf_counter() - started)
    torch.set_num_threads(threads)
    held = [*network.state_dict().values(), *batch]
    return {"inference_ms": min(seconds) * 1e3, "inference_kb": peak_bytes(lambda: network(batch), held) / 1e3}
