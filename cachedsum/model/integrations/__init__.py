"""The ways in which a summary reaches the network, one to a file. Shapes: B rows, T events, D width."""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from cachedsum.base.choices import IntegrationName
from cachedsum.base.parts import find_part
from cachedsum.model.batch import Batch

if TYPE_CHECKING:
    from cachedsum.model.inputs import Inputs


class Integration:
    """It changes nothing, as suits a network without a summary. Each way overrides the steps that it acts on."""

    replaces_oldest_event = False

    def add_weights(self, network: Any, width: int, summary_width: int) -> None:
        """They are put on the network, which trains and stores them."""

    def fit_start(self, network: Any, inputs: "Inputs") -> bool:
        """Set weights before the first step. True if that start is a model in itself, which training has to beat."""
        return False

    def change_codes(self, network: Any, codes: Tensor, batch: Batch) -> Tensor:
        """[B, T, D] embeddings of the codes alone."""
        return codes

    def change_events(self, network: Any, events: Tensor, batch: Batch) -> Tensor:
        """[B, T, D], with values and time gaps."""
        return events

    def change_outputs(self, network: Any, outputs: Tensor, batch: Batch) -> Tensor:
        """[B, outputs]"""
        return outputs


def integration_named(name: IntegrationName | None) -> Integration:
    return find_part(__name__, name)() if name else Integration()
