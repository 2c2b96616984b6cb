"""How much of a network's output comes from each event of the tail, and from each dimension of the summary.

The events and the summary are shown to the network one after another, in one order and in its reverse, and each gets
the mean of the two changes that it makes: an estimate of its Shapley value. The summary's share is divided among its
dimensions by integrated gradients. Shapes: B rows, T events, W dimensions.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cachedsum.model.batch import Batch
from cachedsum.model.network import Network

_GRADIENTS = 6


class Attribution(NamedTuple):
    """`base + events.sum(1) + (slopes * summary).sum(1)` is the output.

    For classes, that is the most probable one's logit less the mean of all.
    """

    base: np.ndarray
    """[B]: with no event, and the mean summary."""
    events: np.ndarray
    slopes: np.ndarray


@torch.no_grad()
def attribute(network: Network, batch: Batch, reads_tail: bool, shift: Tensor, factor: float) -> Attribution:
    """`factor` and `shift` are a recalibration's, which can change the most probable class."""
    assert batch.lengths is not None and batch.summary is not None and batch.has_summary is not None
    summary, (rows, size) = batch.summary, batch.tokens.shape
    position = torch.arange(size).expand(rows, size)
    is_real = position < batch.lengths[:, None]
    is_fixed = is_real & (not reads_tail)
    if network.integration.replaces_oldest_event:
        is_fixed |= (position == batch.lengths[:, None] - 1) & batch.has_summary[:, None]

    def outputs(summary: Tensor, is_shown: Tensor | bool) -> Tensor:
        return network(batch._replace(summary=summary), is_real & is_shown | is_fixed).view(rows, -1) * factor + shift

    whole = outputs(summary, True)
    direction = torch.ones_like(whole)
    if (classes := whole.shape[1]) > 1:
        direction = torch.eye(classes)[whole.argmax(1)] - 1 / classes

    def output(summary: Tensor, is_shown: Tensor | bool) -> Tensor:
        return (outputs(summary, is_shown) * direction).sum(1)

    newest_first = torch.stack([output(0 * summary, position < shown) for shown in range(size + 1)], 1).double()
    oldest_first = torch.stack([output(summary, position >= hidden) for hidden in range(size + 1)], 1).double()
    of_summary = (oldest_first[:, -1] - newest_first[:, 0] + oldest_first[:, 0] - newest_first[:, -1]) / 2

    slopes = torch.zeros_like(summary, dtype=torch.float64)
    for node, weight in zip(*np.polynomial.legendre.leggauss(_GRADIENTS), strict=True):
        with torch.enable_grad():
            between = (summary * float(node + 1) / 2).requires_grad_()
            total = (output(between, False) + output(between, True)).sum() + 0 * between.sum()
            slopes += torch.autograd.grad(total, between)[0] * weight / 4
    # What the quadrature misses is spread along the summary.
    missed = of_summary - (slopes * summary).sum(1)
    slopes += summary * (missed / summary.square().sum(1).clamp(min=1e-12))[:, None]
    events = (newest_first.diff() - oldest_first.diff()) / 2
    return Attribution(newest_first[:, 0].numpy(), events.numpy(), slopes.numpy())
