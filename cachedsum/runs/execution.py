"""Running one trial on a worker, from shared arrays to the files in the run folder."""

import json
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch

from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.splits import HELD_OUT, TUNING
from cachedsum.model import training
from cachedsum.model.inference import inference_cost
from cachedsum.model.inputs import Inputs, Summaries
from cachedsum.runs.folder import FORMAT_VERSION, Outcome, RunFolder, predictions_table
from cachedsum.runs.trials import Trial
from cachedsum.summaries.computed import State
from cachedsum.summaries.sources import SummarySource
from cachedsum.tabular.controls import fit_control

# Trials that differ only in integration or settings run one after another, so a worker keeps its last summaries.
_last_summaries: dict[object, tuple[Summaries, State]] = {}


@dataclass(frozen=True)
class Execution:
    trial: Trial
    data: TaskData
    source: SummarySource | None
    folder: RunFolder
    device: str
    listener: training.Listener
    cuda_graphs: bool
    session: str
    """Unique to one call of `run`, within which a name stands for one summarizer."""

    def run(self) -> Outcome:
        """A search trial never sees `held_out`, and stores nothing."""
        trial, cohort = self.trial, self.data.cohort
        if not trial.has_network:
            return self._run_control()
        summaries, state = self._summaries()
        inputs = Inputs(self.data, trial.events_read, summaries, self.device)
        settings = trial.model, trial.training, trial.integration, trial.seed
        fitted = training.fit(inputs, *settings, self.listener, self.cuda_graphs)
        outcome = _tuning_outcome(cohort, fitted.tuning_prediction) | {
            "epochs": len(fitted.history),
            "best_epoch": fitted.best_epoch,
            "stopped_on": fitted.stopped_on,
            "train_seconds": fitted.train_seconds,
            "device": torch.cuda.get_device_name() if self.device == "cuda" else "cpu",
        }
        if trial.stage == "search":
            return outcome
        held_out = training.predict(fitted.network, inputs, cohort.rows(HELD_OUT), trial.training.batch_size)
        shape = min(trial.training.batch_size, len(cohort.label)), inputs.width
        network = trial.model, cohort.vocabulary_size, trial.integration, inputs.summary_width
        outcome["peak_memory_mb"] = training.step_memory_mb(*network, shape, self.device, cohort.kind)
        outcome |= inference_cost(*network, cohort.kind.outputs, inputs.width)

        weights = {name: weight.cpu() for name, weight in fitted.network.state_dict().items()}
        if summaries:
            weights |= {"summary_mean": torch.tensor(summaries.mean), "summary_spread": torch.tensor(summaries.spread)}
            outcome["reads_summary"] = bool(summaries.present.any())
        about = {"format_version": str(FORMAT_VERSION), "model": json.dumps(trial.model.model_dump())}
        self.folder.trial_file(trial.trial_id, "weights.safetensors").write_bytes(
            safetensors.torch.save(weights, about)
        )
        if state:
            outcome["summarizer_file"] = self.folder.write_summarizer(state)
        return self._store(outcome | {"history": fitted.history}, fitted.tuning_prediction, held_out)

    def _summaries(self) -> tuple[Summaries | None, State]:
        trial, source, cohort = self.trial, self.source, self.data.cohort
        if source is None or trial.window is None:
            return None, {}
        key = self.session, trial.task, trial.summarizer, trial.window, trial.seed * source.depends_on_seed
        if key not in _last_summaries:
            _last_summaries.clear()
            vectors, state = source.load(self.data, trial.window, trial.seed)
            _last_summaries[key] = Summaries.standardised(vectors, cohort.has_window(trial.window), cohort.split), state
        summaries, state = _last_summaries[key]
        return summaries.shuffled(cohort, trial.seed) if trial.arm == "shuffled" else summaries, state

    def _run_control(self) -> Outcome:
        started, cohort = time.perf_counter(), self.data.cohort
        prediction = fit_control(self.trial.arm, self.data, self.trial.seed, self.listener.on_step)
        tuning, held_out = prediction[cohort.rows(TUNING)], prediction[cohort.rows(HELD_OUT)]
        cost = {"train_seconds": time.perf_counter() - started, "device": "cpu", "history": []}
        return self._store(_tuning_outcome(cohort, tuning) | cost, tuning, held_out)

    def _store(self, outcome: Outcome, tuning: np.ndarray, held_out: np.ndarray) -> Outcome:
        trial_id, cohort = self.trial.trial_id, self.data.cohort
        outcome |= cohort.kind.score(cohort.label[cohort.rows(HELD_OUT)], held_out)
        for file, split, prediction in [
            (self.folder.trial_file(trial_id, "tuning.parquet"), TUNING, tuning),
            (self.folder.predictions_file(trial_id), HELD_OUT, held_out),
        ]:
            file.write_table(predictions_table(cohort, cohort.rows(split), prediction))
        self.folder.record(trial_id, outcome | {"threads": torch.get_num_threads()})
        return outcome


def _tuning_outcome(cohort: Cohort, prediction: np.ndarray) -> dict[str, Any]:
    scores = cohort.kind.score(cohort.label[cohort.rows(TUNING)], prediction)
    return {"status": "done", **training.tuning_columns(cohort.kind, scores)}
