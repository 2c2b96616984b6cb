"""The step of `run` that works out what each task's chosen model goes by, for the report."""

import numpy as np

from cachedsum.bundle.summaries import summaries_of
from cachedsum.commands.trial_bundle import trial_bundle
from cachedsum.data.splits import TUNING
from cachedsum.data.windows import WHOLE
from cachedsum.runs.analysis_package import analysis
from cachedsum.runs.record import RunRecord
from cachedsum.summaries.cache import TextCache

_MOST_ROWS, _FEWEST_ROWS = 200, 20
_EVENTS_READ = 1_000_000  # a row of N events is read 2 N times


def explain_chosen_models(record: RunRecord) -> None:
    plan, folder, results = record.plan, record.folder, analysis.load(str(record.folder.root))
    for task in results.tasks:
        choice, file = analysis.chosen(results, task), folder.root / results.task_file(task, analysis.reasons.FILE)
        if not choice or (file.is_file() and file.read_json()["trial_id"] == choice.trial_id):
            continue
        trial = next(trial for trial in record.trials if trial.trial_id == choice.trial_id)
        bundle = trial_bundle(results, folder, trial, folder.outcomes([trial.trial_id])[trial.trial_id], folder.root)
        histories, summarizer, encoded = plan.histories[trial.task_fold], bundle.summarizer, None
        if summarizer and not summarizer.can_be_restored(bundle.state):
            continue
        count = min(max(_EVENTS_READ // (2 * trial.events_read**2), _FEWEST_ROWS), _MOST_ROWS)
        rows = np.sort(np.random.default_rng(0).permutation(histories.cohort.rows(TUNING))[:count])
        data = histories.take(rows).load(WHOLE)
        if summarizer and summarizer.language_model and bundle.encodes:
            keys = summarizer.passages(data.at_refreshes(bundle.refresh), [bundle.window], bundle.state).keys
            encoded = TextCache(plan.opened.cache, summarizer.language_model).index(keys)
            if not encoded.holds(keys).all():  # the cache was emptied after the trial
                continue
        from cachedsum.bundle.reasons import overall  # which needs torch

        file.write_json(overall(bundle, data, summaries_of(bundle, data, encoded)))
