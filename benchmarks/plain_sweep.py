"""The baseline for a whole sweep: the library's encoder and a plain network, under a default Tuner.

    python -m benchmarks.plain_sweep SWEEP_FILE

It is handed cachedsum's preparation of the data, and of the texts.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from ray import tune

import cachedsum
from benchmarks import baselines
from benchmarks.inputs import PaperSettings
from benchmarks.measuring import CORES
from cachedsum.data.folds import TaskFold
from cachedsum.data.windows import Window
from cachedsum.distributed.session import ray_session
from cachedsum.encoder.encoder import Encoder
from cachedsum.encoder.language_model import LanguageModel, resolve_revision
from cachedsum.runs.trials import Identities, plan_trials
from tests.helpers import prepare

BATCH_TOKENS = 2_048


def _summaries(encoder, data, window: Window):
    windows = zip(*data.cohort.locate(window), strict=True)
    texts = [[data.descriptions[code] for code in data.events.code[start:stop]] or [""] for start, stop in windows]
    return baselines.encode(encoder.model, [pieces[0] for pieces in encoder.splitter.split(texts)], BATCH_TOKENS)


def _trainable(config, data, summaries):
    trial = config["trial"]
    settings = PaperSettings(**trial.model.model_dump(), **trial.training.model_dump())
    model = baselines.fit(
        data, trial.events_read, settings, "cpu", trial.integration, summaries.get(trial.window), trial.seed
    )
    tune.report(model.scores)


def main(sweep_file):
    sweep = cachedsum.load_sweep(sweep_file)
    [(task, labels)], [(name, summarizer)] = sweep.tasks.items(), sweep.summarizers.items()
    trials = plan_trials(sweep, Identities({TaskFold(task): ""}, {(TaskFold(task), name): ""}))
    torch.set_num_threads(CORES)
    with tempfile.TemporaryDirectory() as scratch:
        data = prepare(Path(sweep.data), scratch, labels=labels.labels)
        model = LanguageModel(summarizer.model, resolve_revision(summarizer.model, None), "float32")
        encoder = Encoder.load(model, "cpu")
        summaries = {
            window: _summaries(encoder, data, window) for window in {trial.window for trial in trials} if window
        }
        with ray_session():
            results = tune.Tuner(
                tune.with_parameters(_trainable, data=data, summaries=summaries),
                param_space={"trial": tune.grid_search(trials)},
                run_config=tune.RunConfig(storage_path=scratch, verbose=0),
            ).fit()
    assert not results.errors and np.isfinite([result.metrics["loss"] for result in results]).all()


if __name__ == "__main__":
    main(sys.argv[1])
