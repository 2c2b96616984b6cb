"""Running one trial on a worker, from shared arrays to the files in the run folder."""

import json
import math
import time
from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch
import torch

from cachedsum.config.sweep import SummarizerSettings
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.predictions import predictions_table
from cachedsum.data.splits import HELD_OUT, TRAIN, TUNING
from cachedsum.model import measuring, training
from cachedsum.model.inputs import Inputs, Summaries
from cachedsum.runs import controls
from cachedsum.runs.analysis_package import analysis
from cachedsum.runs.costs import daily_work
from cachedsum.runs.folder import FORMAT_VERSION, RunFolder
from cachedsum.runs.outcome import Outcome
from cachedsum.runs.trials import Trial
from cachedsum.summaries.joined import Joined
from cachedsum.summaries.store import SummaryStore
from cachedsum.summaries.stored_table import StoredTable
from cachedsum.summaries.summarizer import State, make_summarizer

# Trials that differ only in integration or settings often follow each other, so a worker keeps its last summaries.
_last_summaries: dict[object, tuple[State, Summaries]] = {}


@dataclass(frozen=True)
class TrialRun:
    trial: Trial
    data: TaskData
    store: SummaryStore | None
    history_table: StoredTable
    folder: RunFolder
    device: str
    listener: training.Listener
    cuda_graphs: bool
    call_id: str
    """Unique to one call of `run`, within which a name stands for one summarizer."""

    def run(self) -> Outcome:
        """A search trial never sees `held_out`, and stores nothing."""
        trial, cohort = self.trial, self.data.cohort
        if not trial.has_network:
            return self._run_history_model()
        state, summaries = self._summaries()
        is_live = bool(self.store and self.store.summarizer.is_live)
        is_followed = bool(self.store and self.store.summarizer.can_follow) and not trial.refresh
        data = self.data.without_repeats() if is_followed else self.data
        inputs = Inputs(data, trial.events_read, summaries, self.device)
        trained = training.fit(
            inputs, trial.model, trial.training, trial.integration, trial.seed, self.listener, self.cuda_graphs
        )
        outcome = replace(
            self._scored_on_tuning(trained.tuning_prediction),
            epochs=len(trained.history),
            best_epoch=trained.best_epoch,
            stopped_on=trained.stopped_on,
            train_seconds=trained.train_seconds,
            device=torch.cuda.get_device_name() if self.device == "cuda" else "cpu",
            history=trained.history,
        )
        if trial.stage == "search":
            return outcome

        held_out = training.predict(trained.network, inputs, cohort.rows(HELD_OUT), trial.training.batch_size)
        network = trial.model, cohort.vocabulary_size, trial.integration, inputs.summary_width
        shape = min(trial.training.batch_size, len(cohort.label)), inputs.width
        memory = measuring.step_memory_mb(*network, shape, self.device, cohort.kind)
        milliseconds, kilobytes = measuring.inference_cost(*network, cohort.kind.outputs, inputs.width)
        outcome = replace(outcome, peak_memory_mb=memory, inference_ms=milliseconds, inference_kb=kilobytes)

        if self.store:
            outcome = outcome.with_scores(daily_work(cohort, trial.need(self.store), is_live))
        if trial.refresh:
            outcome = replace(outcome, oldest_summary_hours=_oldest_summary_hours(trial, cohort))

        weights = {name: weight.cpu() for name, weight in trained.network.state_dict().items()}
        if summaries:
            weights |= {"summary_mean": torch.tensor(summaries.mean), "summary_spread": torch.tensor(summaries.spread)}
            outcome = replace(outcome, reads_summary=bool(summaries.present.any()))
        about = {"format_version": str(FORMAT_VERSION), "model": json.dumps(trial.model.model_dump())}
        self.folder.trial_file(trial.trial_id, "weights.safetensors").write_bytes(
            safetensors.torch.save(weights, about)
        )
        if state and self.store:
            outcome = replace(outcome, summarizer_file=self.folder.write_summarizer(self.store.summarizer, state))
        return self._finish(outcome, trained.tuning_prediction, held_out)

    def _summaries(self) -> tuple[State, Summaries | None]:
        trial, cohort = self.trial, self.data.cohort
        if self.store is None:
            return {}, None
        need = trial.need(self.store)
        key = self.call_id, trial.summarizer, need
        if key not in _last_summaries:
            _last_summaries.clear()
            state, vectors = self.store.read(need, self.data)
            summarised, summary_of_row = cohort.at_refreshes(need.refresh)
            present = summarised.has_window(need.window)[summary_of_row]
            if need.refresh:
                vectors = np.column_stack([vectors[summary_of_row], cohort.summary_age(need.refresh)])
            summaries = Summaries.standardised(vectors, present, cohort.split)
            _last_summaries[key] = state, replace(summaries, has_age=bool(need.refresh))
        state, summaries = _last_summaries[key]
        if trial.left_out and isinstance(self.store.summarizer, Joined):
            of_parts = self.store.summarizer.dimensions(state)
            is_left_out = of_parts.get(trial.left_out, ~np.any(list(of_parts.values()), axis=0))
            summaries = replace(summaries, vectors=summaries.vectors * ~is_left_out)
        return state, trial.variation.change_summaries(summaries, cohort, trial.seed)

    def _run_history_model(self) -> Outcome:
        started, cohort = time.perf_counter(), self.data.cohort
        table = self.history_table.open(cohort)
        model = controls.history_model(self.trial.arm)
        state, prediction = model.predict(table, self.trial.seed, self.listener.on_step)
        tuning, held_out = prediction[cohort.rows(TUNING)], prediction[cohort.rows(HELD_OUT)]
        seconds = time.perf_counter() - started
        outcome = replace(self._scored_on_tuning(tuning), train_seconds=seconds, device="cpu", history=[])
        summarizer = make_summarizer(self.trial.arm, SummarizerSettings(kind="learned"))
        outcome = replace(outcome, summarizer_file=self.folder.write_summarizer(summarizer, state))
        return self._finish(outcome, tuning, held_out)

    def _scored_on_tuning(self, prediction: np.ndarray) -> Outcome:
        cohort = self.data.cohort
        scores = cohort.kind.score(cohort.label[cohort.rows(TUNING)], prediction)
        return Outcome("done").with_scores(training.tuning_columns(cohort.kind, scores))

    def _finish(self, outcome: Outcome, tuning: np.ndarray, held_out: np.ndarray) -> Outcome:
        trial_id, cohort = self.trial.trial_id, self.data.cohort
        outcome = outcome.with_scores(cohort.kind.score(cohort.label[cohort.rows(HELD_OUT)], held_out))
        threshold = 0.5
        if cohort.kind.name == "binary":
            threshold = analysis.thresholds.choose_threshold(cohort.label[cohort.rows(TUNING)], tuning)
        for file, split, prediction in [
            (self.folder.trial_file(trial_id, "tuning.parquet"), TUNING, tuning),
            (self.folder.predictions_file(trial_id), HELD_OUT, held_out),
        ]:
            file.write_table(predictions_table(cohort, cohort.rows(split), prediction, threshold))
        self.folder.record(trial_id, replace(outcome, threads=torch.get_num_threads()))
        return outcome


def _oldest_summary_hours(trial: Trial, cohort: Cohort) -> float:
    """Twice the oldest in `train`, as labels on the hour never see a period's end. Labels at refreshes give 0."""
    oldest = cohort.summary_age(trial.refresh)[cohort.rows(TRAIN)].max()
    return min(math.ceil(2 * oldest), trial.refresh_hours or 0)
