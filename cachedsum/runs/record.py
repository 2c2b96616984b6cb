"""The driver's record of a run: `run.json` and `results.parquet`, kept up to date as work finishes."""

import platform
import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, cast

from cachedsum.base.hashing import METHOD_VERSION
from cachedsum.encoder.pooling import MEAN
from cachedsum.runs.folder import FORMAT_VERSION, RunFolder, results_table
from cachedsum.runs.lease import Lease
from cachedsum.runs.outcome import PENDING, Outcome, TrialStatus
from cachedsum.runs.plan import Plan
from cachedsum.runs.trials import Trial

if TYPE_CHECKING:
    from analysis import manifest

_LIBRARIES = "cachedsum ray torch lightning transformers pyarrow numpy scipy optuna lightgbm"
_COSTS = ("distinct_texts", "bytes", "encoded", "tokens", "actor_seconds")
_SAVE_INTERVAL_SECONDS, _MOST_TIME_SAVING = 5, 0.02  # a save writes every trial, so a large run saves less often


class RunRecord:
    def __init__(self, folder: RunFolder, plan: Plan, earlier: "manifest.Manifest | None", lease: Lease) -> None:
        self.folder, self.plan, self._lease = folder, plan, lease
        searched = [trial_id for search in plan.searches for trial_id in search.trial_ids]
        self.outcomes = folder.outcomes([*searched, *(trial.trial_id for trial in plan.trials)])
        self._manifest = _manifest(plan, earlier)
        self._next_save, self._has_news = time.monotonic() + _SAVE_INTERVAL_SECONDS, False
        self.trials = plan.trials
        """Those that are scored on `held_out`. A search adds its finalists when it ends."""
        self._running = [search for search in plan.searches if not search.is_over(self.outcomes)]
        self._add_finalists()

    def _add_finalists(self) -> None:
        plan, known = self.plan, {trial.trial_id for trial in self.trials}
        taken = {trial.trial_id for trial in plan.trials}
        self.trials = plan.trials + [
            trial for search in plan.searches for trial in search.finalists(self.outcomes, taken)
        ]
        if new := taken - known:
            self.outcomes |= self.folder.outcomes(new)

    def status_of(self, trial_id: str) -> TrialStatus:
        return self.outcomes.get(trial_id, PENDING).status

    def with_status(self, *statuses: TrialStatus) -> list[Trial]:
        return [trial for trial in self.trials if self.status_of(trial.trial_id) in statuses]

    def count(self, *statuses: TrialStatus) -> int:
        """Search trials included."""
        searched = [trial_id for search in self.plan.searches for trial_id in search.trial_ids]
        return len(self.with_status(*statuses)) + sum(self.status_of(trial_id) in statuses for trial_id in searched)

    def begin(self) -> None:
        """Write the plan, in which trials that failed before are pending again."""
        self._lease.check()
        self.folder.write_manifest(self._manifest)  # first, as it marks the folder as this sweep's
        for trial_id in [trial_id for trial_id in self.outcomes if self.status_of(trial_id) == "failed"]:
            self.folder.trial_file(trial_id, "failure.json").delete()
            del self.outcomes[trial_id]
        for task, cohort in self.plan.cohorts.items():
            self.folder.write_task(cohort, self.plan.described[task])
            self.folder.write_attributes(cohort, self.plan.attribute_table(task))
            if self.plan.opened.tasks[task].own_splits:
                self.folder.write_splits(self.plan.whole_cohorts[task], cohort.fingerprint)
        self._save()

    def add_outcome(self, trial_id: str, outcome: Outcome) -> None:
        self.outcomes[trial_id], self._has_news = outcome, True
        if outcome.status == "failed" or outcome.point:  # workers record the others
            self.folder.record(trial_id, outcome)
        if outcome.point and (ended := [search for search in self._running if search.is_over(self.outcomes)]):
            self._running = [search for search in self._running if not any(search is over for over in ended)]
            self._add_finalists()

    def add_encoding(self, summarizer: str, texts: int, tokens: int, seconds: float) -> None:
        entry, self._has_news = self._manifest["summarizers"][summarizer], True
        entry["encoded"] = entry.get("encoded", 0) + texts
        entry["tokens"] = entry.get("tokens", 0) + tokens
        entry["actor_seconds"] = entry.get("actor_seconds", 0) + seconds
        self.save_now_and_then()

    def set_cache_size(self, summarizer: str, texts: int, stored_bytes: int) -> None:
        self._manifest["summarizers"][summarizer] |= {"distinct_texts": texts, "bytes": stored_bytes}
        self.add_encoding(summarizer, 0, 0, 0)  # so that the report has a cost even if all was cached

    def save_now_and_then(self) -> None:
        self._lease.check()
        if self._has_news and time.monotonic() > self._next_save:
            self._save()

    def finish(self, seconds: Mapping[str, float], hardware: str) -> None:
        """Also after an interruption, when workers may have stored results that the driver has not heard of."""
        self.outcomes |= self.folder.outcomes(trial.trial_id for trial in self.with_status("pending", "failed"))
        for step, spent in seconds.items():
            self._manifest["seconds"][step] = self._manifest["seconds"].get(step, 0.0) + spent
        self._manifest |= {"hardware": hardware, "versions": _versions()}
        self._save()

    def _save(self) -> None:
        started = time.monotonic()
        self._lease.check()
        self.folder.write_manifest(self._manifest)
        rows = [row for search in self.plan.searches for row in search.rows(self.outcomes)]
        self.folder.write_results(results_table(rows + [trial.row() for trial in self.trials], self.outcomes))
        pause = max(_SAVE_INTERVAL_SECONDS, (time.monotonic() - started) / _MOST_TIME_SAVING)
        self._next_save, self._has_news = time.monotonic() + pause, False


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES.split()}


def _summarizer_entry(plan: Plan, name: str, before: "manifest.Summarizer") -> "manifest.Summarizer":
    """The costs that were recorded before are kept, if it is the same summarizer."""
    summarizer = plan.stores[name].summarizer
    entry: manifest.Summarizer = {"kind": summarizer.settings.kind, "values": summarizer.settings.values}
    if summarizer.settings.free_text:
        entry["free_text"] = True
    if parts := plan.opened.sweep.parts_of(name):
        local = {"model", "revision", "folder", "parts", "integration"}
        entry["parts"] = {part: settings.model_dump(exclude=local) for part, settings in parts.items()}
    if model := summarizer.language_model:
        entry |= {"model": model.name, "revision": model.revision, "precision": model.precision}
        requested = next(settings.revision for settings in (summarizer.settings, *parts.values()) if settings.model)
        entry |= {"requested_revision": requested}
        if model.pooling != MEAN:
            entry["pooling"] = model.pooling
    else:
        entry |= {"about": summarizer.about}
    if all(before.get(key) == value for key, value in entry.items()):
        entry = cast("manifest.Summarizer", {key: cost for key, cost in before.items() if key in _COSTS}) | entry
    windows = {need._replace(seed=0) for need in plan.needs(name, plan.possible_trials)}
    return entry | {"key": summarizer.key, "windows": plan.count_summaries(windows)}


def _manifest(plan: Plan, earlier: "manifest.Manifest | None") -> "manifest.Manifest":
    opened, summarizers = plan.opened, earlier["summarizers"] if earlier else {}
    return {
        "format_version": FORMAT_VERSION,
        "method_version": METHOD_VERSION,
        "sweep": opened.sweep.model_dump(),
        "dataset": opened.dataset.about(),
        "synthetic": opened.is_synthetic,
        "splits": opened.describe_splits(),
        "tasks": {task: plan.describe(task) for task in opened.labels},
        "precision": plan.precision,
        "searches": [
            {"task": search.task.task, "arm": search.arm, "space": search.described_space}
            for search in plan.searches
            if not search.task.fold
        ],
        "summarizers": {name: _summarizer_entry(plan, name, summarizers.get(name, {})) for name in plan.stores},
        "seconds": earlier["seconds"] if earlier else {},
        "hardware": earlier["hardware"] if earlier else None,
        "versions": earlier["versions"] if earlier else _versions(),
    }
