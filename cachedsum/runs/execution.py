"""Running one trial on a worker, from shared arrays to the files in the run folder."""

import json

import safetensors.torch
import torch

from cachedsum.data.cohort import TaskData
from cachedsum.data.splits import HELD_OUT, TUNING
from cachedsum.model import metrics, training
from cachedsum.model.inputs import Inputs, Summaries
from cachedsum.runs.folder import FORMAT_VERSION, Outcome, RunFolder, predictions_table
from cachedsum.runs.trials import Trial
from cachedsum.summaries.cache import CacheIndex
from cachedsum.summaries.summarizers import summarize

# Trials that differ only in integration or seed run one after another, so a worker keeps its last summaries.
_last_summaries: dict[object, Summaries] = {}


def load_summaries(trial: Trial, kind: str, data: TaskData, cache: CacheIndex, session: str) -> Summaries:
    """`session` is unique to one call of `run`, within which a name stands for one summarizer."""
    assert trial.window
    key = session, trial.task, trial.summarizer, trial.window
    if key not in _last_summaries:
        _last_summaries.clear()
        _last_summaries[key] = Summaries.standardised(*summarize(kind, data, trial.window, cache), data.cohort.split)
    return _last_summaries[key]


def run_trial(
    trial: Trial,
    data: TaskData,
    summaries: Summaries | None,
    folder: RunFolder,
    device: str,
    listener: training.Listener,
    cuda_graphs: bool,
) -> Outcome:
    cohort = data.cohort
    inputs = Inputs(data, trial.events_read, summaries, device)
    fitted = training.fit(inputs, trial.model, trial.training, trial.integration, trial.seed, listener, cuda_graphs)
    shape = min(trial.training.batch_size, len(cohort.label)), inputs.width
    best = fitted.history[fitted.best_epoch - 1]
    outcome: Outcome = {
        "status": "done",
        **metrics.score(cohort.label[cohort.rows(HELD_OUT)], fitted.held_out_probability),
        "tuning_auroc": best["tuning_auroc"],
        "tuning_loss": best["tuning_loss"],
        "epochs": len(fitted.history),
        "best_epoch": fitted.best_epoch,
        "stopped_on": fitted.stopped_on,
        "train_seconds": fitted.train_seconds,
        "peak_memory_mb": training.step_memory_mb(
            trial.model, cohort.vocabulary_size, trial.integration, inputs.summary_width, shape, device
        ),
        "device": torch.cuda.get_device_name() if device == "cuda" else "cpu",
    }

    weights = {name: weight.cpu() for name, weight in fitted.network.state_dict().items()}
    if summaries:
        weights |= {"summary_mean": torch.tensor(summaries.mean), "summary_spread": torch.tensor(summaries.spread)}
    about = {"format_version": str(FORMAT_VERSION), "model": json.dumps(trial.model.model_dump())}
    folder.trial_file(trial.trial_id, "weights.safetensors").write_bytes(safetensors.torch.save(weights, about))
    for file, split, probability in [
        (folder.trial_file(trial.trial_id, "tuning.parquet"), TUNING, fitted.tuning_probability),
        (folder.predictions_file(trial.trial_id), HELD_OUT, fitted.held_out_probability),
    ]:
        file.write_table(predictions_table(cohort, cohort.rows(split), probability))
    folder.record(trial.trial_id, outcome | {"history": fitted.history, "threads": torch.get_num_threads()})
    return outcome
