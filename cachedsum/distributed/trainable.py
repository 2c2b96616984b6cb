"""What Ray Tune runs on a worker."""

import time
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from cachedsum.base.errors import DivergedError, explain, messages_withheld
from cachedsum.config.sweep import Resources
from cachedsum.data.cohort import TaskData
from cachedsum.data.folds import TaskFold
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.outcome import Outcome
from cachedsum.runs.trials import Trial
from cachedsum.summaries.store import SummaryStore
from cachedsum.summaries.stored_table import StoredTable

WORST_SCORE = -1e30

_SIGNS_OF_LIFE_PER_STALL = 5
_REPORT_INTERVAL_SECONDS = 1


@dataclass(frozen=True)
class Shared:
    """What every trial is given. The large parts stay in the object store, one copy per node."""

    data: dict[TaskFold, "ray.ObjectRef[TaskData]"]
    stores: dict[str, "ray.ObjectRef[SummaryStore]"]
    history_tables: dict[TaskFold, StoredTable]
    folder: RunFolder
    device: str
    resources: Resources
    call_id: str


class _Reports:
    """Tune makes a trial wait for the driver at each report, so quick epochs go together unless ASHA has to see each.

    Every report has the `epoch` and the `score`, without which Tune would end a search.
    """

    def __init__(self, stall_minutes: float, interval: float) -> None:
        self._silence, self._interval = stall_minutes * 60 / _SIGNS_OF_LIFE_PER_STALL, interval
        self._epochs: list[dict[str, Any]] = []
        self._latest = {"epoch": 0, "score": WORST_SCORE}
        self._sent_at = time.monotonic()

    def on_epoch(self, record: dict[str, Any]) -> None:
        self._epochs.append(record)
        self._latest = record
        if time.monotonic() - self._sent_at >= self._interval:
            self.send({})

    def on_step(self) -> None:
        if time.monotonic() - self._sent_at > self._silence:  # so that a long epoch is not taken for a hang
            self.send({})

    def send(self, metrics: dict[str, Any]) -> None:
        tune.report(self._latest | metrics | {"new_epochs": self._epochs})
        self._epochs, self._sent_at = [], time.monotonic()


def trainable(config: dict[str, Any], shared: Shared) -> None:
    trial = Trial.from_row(config)
    reports = _Reports(shared.resources.stall_minutes, 0 if trial.stage == "search" else _REPORT_INTERVAL_SECONDS)
    try:
        with messages_withheld():
            # A worker can be lost after it has stored its result, and before Tune has heard of it.
            outcome = shared.folder.finished(trial.trial_id) or _train(trial, shared, reports)
    except Exception as error:
        if not (message := explain(error)):
            raise  # Tune tries again in a new process
        if isinstance(error, OSError):  # storage has failed, and would fail every other trial after its training
            return reports.send({"stop_run": message})
        is_bad_draw = isinstance(error, DivergedError) and trial.stage == "search"
        return reports.send({"status": "pruned" if is_bad_draw else "failed", "error": message, "score": WORST_SCORE})
    reports.send(outcome.columns())


def _train(trial: Trial, shared: Shared, reports: _Reports) -> Outcome:
    import torch  # here, since the driver imports this file too

    from cachedsum.model.training import Listener
    from cachedsum.runs.run_trial import TrialRun

    torch.set_num_threads(shared.resources.cpus_per_trial)
    data = ray.get(shared.data[trial.task_fold])
    store = ray.get(shared.stores[trial.summarizer]) if trial.summarizer else None
    listener = Listener(reports.on_epoch, reports.on_step)
    cuda_graphs = shared.resources.cuda_graphs and shared.device == "cuda"
    try:
        inputs = trial, data, store, shared.history_tables[trial.task_fold]
        return TrialRun(*inputs, shared.folder, shared.device, listener, cuda_graphs, shared.call_id).run()
    finally:
        torch.cuda.empty_cache()
