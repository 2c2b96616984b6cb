"""The driver's record of a run: `run.json` and `results.parquet`, kept up to date as work finishes."""

import platform
import time
from importlib.metadata import version
from typing import Any

import numpy as np

from cachedsum.base.hashing import METHOD_VERSION
from cachedsum.runs.folder import Outcome, RunFolder, results_table
from cachedsum.runs.lease import Lease
from cachedsum.runs.plan import Plan
from cachedsum.runs.trials import Trial

_LIBRARIES = (
    "cachedsum",
    "ray",
    "torch",
    "lightning",
    "transformers",
    "pyarrow",
    "numpy",
    "scipy",
    "optuna",
    "lightgbm",
)
_SAVE_INTERVAL_SECONDS = 5
_ADDING_UP = ("encoded", "tokens", "actor_seconds")


class Ledger:
    def __init__(self, folder: RunFolder, plan: Plan, earlier: dict[str, Any] | None, lease: Lease) -> None:
        self.folder, self._plan, self._lease = folder, plan, lease
        searched = [trial_id for search in plan.searches for trial_id in search.trial_ids]
        self.outcomes = folder.outcomes([*searched, *(trial.trial_id for trial in plan.trials)])
        self._manifest = _manifest(plan, earlier or {})
        self._saved_at, self._has_news = time.monotonic(), False
        self.trials: list[Trial] = []
        """Those that are scored on `held_out`. A search adds its finalists when it ends."""
        self._replan()

    def _replan(self) -> None:
        plan, known = self._plan, {trial.trial_id for trial in self.trials or self._plan.trials}
        taken = {trial.trial_id for trial in plan.trials}
        self.trials = plan.trials + [own for search in plan.searches for own in search.finalists(self.outcomes, taken)]
        if new := taken - known:
            self.outcomes |= self.folder.outcomes(new)
        self.rows = [row for search in plan.searches for row in search.rows(self.outcomes)]
        self.rows += [{"trial_id": trial.trial_id, **trial.axes()} for trial in self.trials]

    def status_of(self, trial_id: str) -> str:
        return self.outcomes.get(trial_id, {}).get("status", "pending")

    def with_status(self, *statuses: str) -> list[Trial]:
        return [trial for trial in self.trials if self.status_of(trial.trial_id) in statuses]

    def count(self, *statuses: str) -> int:
        """Search trials included."""
        return sum(self.status_of(row["trial_id"]) in statuses for row in self.rows)

    def begin(self) -> None:
        """Write the plan, in which trials that failed before are pending again."""
        self._lease.check()
        self.folder.write_manifest(self._manifest)  # first, as it marks the folder as this sweep's
        for trial_id in [own for own in self.outcomes if self.status_of(own) == "failed"]:
            self.folder.trial_file(trial_id, "failure.json").delete()
            del self.outcomes[trial_id]
        for task, cohort in self._plan.cohorts.items():
            self.folder.write_task(cohort, self._plan.described[task])
        self._save()

    def add_outcome(self, trial_id: str, outcome: Outcome) -> None:
        self.outcomes[trial_id], self._has_news = outcome, True
        if outcome["status"] == "failed" or "point" in outcome:  # workers record the others
            self.folder.record(trial_id, outcome)
        if "point" in outcome:
            self._replan()

    def add_encoding(self, summarizer: str, record: dict[str, Any]) -> None:
        """The cost of more encoding, or the summaries' totals."""
        entry = self._manifest["summarizers"][summarizer]
        entry |= record | {key: entry.get(key, 0) + record.get(key, 0) for key in _ADDING_UP}
        self._has_news = True
        self.save_now_and_then()

    def save_now_and_then(self) -> None:
        self._lease.check()
        if self._has_news and time.monotonic() - self._saved_at > _SAVE_INTERVAL_SECONDS:
            self._save()

    def finish(self, seconds: dict[str, float], hardware: str) -> None:
        """Also after an interruption, when workers may have stored results that the driver has not heard of."""
        self.outcomes |= self.folder.outcomes(trial.trial_id for trial in self.with_status("pending", "failed"))
        for stage, spent in seconds.items():
            self._manifest["seconds"][stage] = self._manifest["seconds"].get(stage, 0.0) + spent
        self._manifest |= {"hardware": hardware, "versions": _versions()}
        self._save()

    def _save(self) -> None:
        self._lease.check()
        self.folder.write_manifest(self._manifest)
        self.folder.write_results(results_table(self.rows, self.outcomes))
        self._saved_at, self._has_news = time.monotonic(), False


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}


def _manifest(plan: Plan, earlier: dict[str, Any]) -> dict[str, Any]:
    study, summarizers = plan.study, {}
    for name, settings in study.sweep.summarizers.items():
        entry: dict[str, Any] = {"kind": settings.kind, "values": settings.values}
        if name in plan.caches:
            model = plan.caches[name].model
            entry |= {"model": model.name, "revision": model.revision}
            entry |= {"requested_revision": settings.revision, "precision": model.precision}
            keys = {"key": model.key}
        else:
            entry |= {"about": study.computed[name].about, "key": study.computed[name].key}
            keys = {}
        before = earlier.get("summarizers", {}).get(name, {})
        windows = {(trial.task, trial.window) for trial in plan.possible if trial.summarizer == name}
        count = sum(np.count_nonzero(plan.cohorts[task].has_window(window)) for task, window in windows if window)
        summarizers[name] = (before if entry.items() <= before.items() else {}) | entry | keys | {"windows": int(count)}
    return {
        "method_version": METHOD_VERSION,
        "sweep": study.sweep.model_dump(),
        "dataset": study.dataset.about(),
        "synthetic": study.is_synthetic,
        "splits": study.splits.describe(),
        "tasks": plan.describe_tasks(),
        "precision": plan.precision,
        "searches": [
            {"task": search.task, "arm": search.arm, "space": search.described_space} for search in plan.searches
        ],
        "summarizers": summarizers,
        "seconds": earlier.get("seconds", {}),
        "hardware": earlier.get("hardware"),
        "versions": earlier.get("versions") or _versions(),
    }
