"""One trial in Lightning: train, stop early on `tuning`, restore the best epoch."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from cachedsum.base.choices import IntegrationName
from cachedsum.base.errors import DivergedError
from cachedsum.data.label_kinds import LabelKind, Scores
from cachedsum.data.splits import TRAIN, TUNING
from cachedsum.model.batch import Batch
from cachedsum.model.graphs import ReplayedStep
from cachedsum.model.inputs import Inputs
from cachedsum.model.network import Network

if TYPE_CHECKING:
    from cachedsum.config.sweep import Architecture, Training

MAX_GRADIENT_NORM = 1.0
# On a CPU a batch goes through in pieces that stay in the cache. The summed gradient is the whole batch's.
_PIECE_EVENTS = {"cpu": 2_304, "cuda": None}
_PREDICTION_BATCHES = 4
_STEPS_PER_CALL = 16  # Lightning's hooks take a millisecond per call, and a step at N=8 about ten

EpochRecord = dict[str, float | None]
"""An epoch's figures. Its `score` is the best on `tuning` so far, signed so that higher is better."""
Pieces = list[tuple[Batch, Tensor]]


@dataclass(frozen=True)
class TrainedNetwork:
    network: Network
    history: list[EpochRecord]
    best_epoch: int
    """0 if training did not improve on the start that the integration fitted."""
    stopped_on: str
    train_seconds: float
    tuning_prediction: np.ndarray


def tuning_columns(kind: LabelKind, scores: Scores) -> EpochRecord:
    return {f"tuning_{name}": scores[name] for name in (kind.criterion, "loss")}


def optimiser_for(network: Network, learning_rate: float, capturable: bool = False) -> torch.optim.Optimizer:
    return torch.optim.Adam(network.parameters(), lr=learning_rate, fused=True, capturable=capturable)


def train_step(
    network: Network,
    optimiser: torch.optim.Optimizer,
    pieces: Pieces,
    kind: LabelKind,
    sampling_offset: Tensor | float = 0,
) -> Tensor:
    """One update. Returns the batch's summed loss.

    The offset is in the loss alone, so that the network's own outputs suit the cohort and not the sample.
    """
    rows = sum(len(labels) for _, labels in pieces)
    optimiser.zero_grad()
    losses = []
    for batch, labels in pieces:
        loss = kind.loss(network(batch) + sampling_offset, labels)
        (loss / rows).backward()
        losses.append(loss.detach())
    torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], MAX_GRADIENT_NORM, foreach=True)
    optimiser.step()
    return torch.stack(losses).sum()


def training_batches(inputs: Inputs, rows: np.ndarray, batch_size: int) -> Iterator[Pieces]:
    return inputs.batches(rows, batch_size, _PIECE_EVENTS[inputs.device])


@torch.no_grad()
def predict(network: Network, inputs: Inputs, rows: np.ndarray, batch_size: int) -> np.ndarray:
    """The rows' probabilities or values, in float64."""
    size, kind = batch_size * _PREDICTION_BATCHES, inputs.cohort.kind
    batches = training_batches(inputs, rows, size)
    in_order = torch.cat([network(batch) for pieces in batches for batch, _ in pieces]).cpu().numpy()
    outputs = np.empty((len(inputs.lengths), *in_order.shape[1:]))
    outputs[inputs.batch_order(rows, size)] = in_order
    if not np.isfinite(in_order).all():
        raise DivergedError("Training diverged: the predictions are not finite. Lower training.learning_rate.")
    return kind.predict(outputs[rows])


class _Module(LightningModule):
    """Lightning is handed step numbers only: the batches are slices of tensors that are on the device already."""

    def __init__(
        self, network: Network, inputs: Inputs, settings: "Training", seed: int, listener: "Listener", cuda_graphs: bool
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self._inputs, self._settings, self._listener = network, inputs, settings, listener
        self._train_rows, self._tuning_rows = inputs.cohort.rows(TRAIN), inputs.cohort.rows(TUNING)
        self._shuffler = np.random.default_rng(seed)
        self.history: list[EpochRecord] = []
        self.seconds = 0.0
        self._kind = inputs.cohort.kind
        self._best_score = -np.inf
        self._cuda_graphs = cuda_graphs
        self._replayed: ReplayedStep | None = None

    def _step(self, pieces: Pieces) -> Tensor:
        return train_step(self.network, self._optimiser, pieces, self._kind, self._inputs.sampling_offset)

    def _fixed_step(self, rows: Tensor) -> Tensor:
        return self._step([self._inputs.batch_of_fixed_shape(rows)])

    def _steps(self, order: np.ndarray) -> Iterator[Tensor]:
        """Each item takes one step, and is its loss."""
        if self._replayed:
            return map(self._replayed, torch.from_numpy(order).to(self.device).split(self._settings.batch_size))
        return map(self._step, training_batches(self._inputs, order, self._settings.batch_size))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings, is_captured = self._settings, self._cuda_graphs and self._inputs.device == "cuda"
        self._optimiser = optimiser_for(self.network, settings.learning_rate, is_captured)
        if self._cuda_graphs:
            self._replayed = ReplayedStep(self._fixed_step, self._optimiser, settings.batch_size)
        return self._optimiser

    def release_graph(self) -> None:
        if self._replayed:
            self._replayed.release()

    def train_dataloader(self) -> range:
        return range(0, len(self._train_rows), self._settings.batch_size * _STEPS_PER_CALL)

    def on_train_epoch_start(self) -> None:
        self._epoch_started = time.perf_counter()
        self._losses = self._steps(self._shuffler.permutation(self._train_rows))
        self._loss = torch.zeros((), device=self.device)

    def training_step(self, step: int) -> None:
        for loss in islice(self._losses, _STEPS_PER_CALL):
            self._loss += loss
            self._listener.on_step()

    def on_train_start(self) -> None:
        started = time.perf_counter()
        if self.network.integration.fit_start(self.network, self._inputs):
            self._validate(0)
            self.seconds += time.perf_counter() - started

    def _validate(self, epoch: int) -> tuple[float, EpochRecord]:
        prediction = predict(self.network.eval(), self._inputs, self._tuning_rows, self._settings.batch_size)
        self.network.train()
        scores = self._kind.score(self._inputs.cohort.label[self._tuning_rows], prediction)
        self.stopped_on, score = self._kind.stopping_score(scores)
        if score > self._best_score:  # kept in memory: docs/development.md says why not by ModelCheckpoint
            self._best_score, self.best_epoch, self.best_prediction = score, epoch, prediction
            self.best_weights = {name: weight.clone() for name, weight in self.network.state_dict().items()}
        return score, tuning_columns(self._kind, scores) | {"score": self._best_score}

    def on_train_epoch_end(self) -> None:
        score, record = self._validate(self.current_epoch + 1)
        record = {"epoch": self.current_epoch + 1, "train_loss": self._loss.item() / len(self._train_rows)} | record
        self.trainer.callback_metrics["score"] = torch.tensor(score, dtype=torch.float64)
        record["seconds"] = seconds = time.perf_counter() - self._epoch_started
        self.history.append(record)
        self.seconds += seconds
        self._listener.on_epoch(record)


@dataclass(frozen=True)
class Listener:
    on_epoch: Callable[[EpochRecord], None] = lambda record: None
    on_step: Callable[[], None] = lambda: None


def fit(
    inputs: Inputs,
    architecture: "Architecture",
    settings: "Training",
    integration: IntegrationName | None,
    seed: int,
    listener: Listener | None = None,
    cuda_graphs: bool = False,
) -> TrainedNetwork:
    torch.manual_seed(seed)
    cohort, has_age = inputs.cohort, bool(inputs.summaries and inputs.summaries.has_age)
    sizes = inputs.summary_width, cohort.kind.outputs
    network = Network(architecture, cohort.vocabulary_size, integration, *sizes, has_age)
    torch.manual_seed(seed)  # so that dropout does not depend on how many weights were drawn
    trial = _Module(network, inputs, settings, seed, listener or Listener(), cuda_graphs)
    with _quiet_lightning(), flushed_denormals(), ExitStack() as at_the_end:
        at_the_end.callback(trial.release_graph)
        Trainer(
            accelerator=inputs.device,
            devices=1,
            max_epochs=settings.max_epochs,
            callbacks=[EarlyStopping("score", mode="max", patience=settings.patience, check_on_train_epoch_end=True)],
            plugins=[LightningEnvironment()],  # else a SLURM or MPI allocation is taken for distributed training
            barebones=True,
        ).fit(trial)
    network.load_state_dict(trial.best_weights)
    network.to(inputs.device).eval()
    return TrainedNetwork(
        network, trial.history, trial.best_epoch, trial.stopped_on, trial.seconds, trial.best_prediction
    )


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        yield


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Adam's moments for rare codes decay into denormal numbers, on which many CPUs are very slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
