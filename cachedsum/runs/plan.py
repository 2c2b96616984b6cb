"""A sweep whose data is prepared and audited, so that its trials have their ids."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from cachedsum.base.choices import ALL, Precision
from cachedsum.base.hashing import digest
from cachedsum.data.cohort import Cohort
from cachedsum.data.descriptions import Described
from cachedsum.data.folds import TaskFold
from cachedsum.data.histories import Histories
from cachedsum.data.sampling import sample_train
from cachedsum.data.splits import SPLITS, TRAIN
from cachedsum.data.windows import Window
from cachedsum.runs import leakage
from cachedsum.runs.open_sweep import OpenSweep
from cachedsum.runs.search import Search, plan_searches
from cachedsum.runs.trials import Identities, Trial, plan_trials
from cachedsum.summaries.store import Need, SummaryStore
from cachedsum.summaries.stored_table import StoredTable
from cachedsum.tabular.features import WindowFeatures

if TYPE_CHECKING:
    from analysis import manifest

UNDESCRIBED = "own words"
"""The source of a description that is only the code's own words."""

_UNDESCRIBED_SHOWN = 8


@dataclass(frozen=True)
class Plan:
    opened: OpenSweep
    whole_cohorts: dict[TaskFold, Cohort]
    audits: dict[str, dict[str, Any]]
    precision: Precision

    @cached_property
    def cohorts(self) -> dict[TaskFold, Cohort]:
        """The rows that trials learn from and are scored on."""
        if not self.opened.sweep.sample_labels:
            return self.whole_cohorts
        return {task: sample_train(cohort) for task, cohort in self.whole_cohorts.items()}

    @cached_property
    def histories(self) -> dict[TaskFold, Histories]:
        tasks = self.opened.tasks
        return {
            task: tasks[task].histories(cohort, self.described[task].texts) for task, cohort in self.cohorts.items()
        }

    def history_table(self, task: TaskFold) -> StoredTable:
        """What the controls without a network read."""
        return StoredTable.of(task, self.histories[task], WindowFeatures, Window(0, ALL, "recent"))

    @cached_property
    def described(self) -> dict[TaskFold, Described]:
        codes = {fold.task: cohort.codes for fold, cohort in self.cohorts.items()}  # the same in every fold
        described = {task: self.opened.glossary.describe(of_task) for task, of_task in codes.items()}
        return {fold: described[fold.task] for fold in self.cohorts}

    @cached_property
    def stores(self) -> dict[str, SummaryStore]:
        return {
            name: SummaryStore(summarizer.at_precision(self.precision), self.opened.cache)
            for name, summarizer in self.opened.summarizers.items()
        }

    @cached_property
    def identities(self) -> Identities:
        summaries = {
            (task, name): store.summarizer.identity(cohort, self.described[task].texts)
            for task, cohort in self.cohorts.items()
            for name, store in self.stores.items()
        }
        return Identities({task: cohort.fingerprint for task, cohort in self.cohorts.items()}, summaries)

    @cached_property
    def trials(self) -> list[Trial]:
        """Those that are known beforehand."""
        return plan_trials(self.opened.sweep, self.identities)

    @cached_property
    def searches(self) -> list[Search]:
        return plan_searches(self.opened.sweep, self.identities)

    @cached_property
    def possible_trials(self) -> list[Trial]:
        """Together they need every summary that the sweep can need, but for a winner's other seeds."""
        return self.trials + [trial for search in self.searches for trial in search.candidates()]

    def needs(self, summarizer: str, trials: Iterable[Trial]) -> list[Need]:
        store = self.stores[summarizer]
        return list(dict.fromkeys(trial.need(store) for trial in trials if trial.summarizer == summarizer))

    def count_summaries(self, needs: Iterable[Need]) -> int:
        return sum(
            int(self.cohorts[need.task].at_refreshes(need.refresh)[0].has_window(need.window).sum()) for need in needs
        )

    @property
    def leakage_objection(self) -> str | None:
        tasks = {
            name: (self.whole_cohorts[self.opened.first_fold(name)], labels)
            for name, labels in self.opened.label_rows.items()
        }
        return leakage.objection(self.opened.sweep, self.audits, tasks)

    def describe(self, task: str) -> "manifest.Task":
        """Under cross-validation, its first fold, with every fold's own record."""
        folds = [self._describe_fold(fold) for fold in self.cohorts if fold.task == task]
        return folds[0] if len(folds) == 1 else folds[0] | {"folds": folds}

    def attribute_table(self, task: TaskFold) -> pa.Table | None:
        """For every label row of the three splits."""
        cohort, labels = self.whole_cohorts[task], self.opened.label_rows[task.task]
        rows = np.flatnonzero(np.isin(labels.subject_id, cohort.subject_id))
        if not (columns := self.opened.attributes[task.task].of_rows(rows, cohort.subject_id)):
            return None
        keys = {"subject_id": cohort.subject_id, "split": pa.array(SPLITS).take(cohort.split)}
        return pa.table(keys | columns)

    def _describe_fold(self, task: TaskFold) -> "manifest.Task":
        cohort, described = self.cohorts[task], self.described[task]
        splits = cast("dict[str, manifest.Split]", self.whole_cohorts[task].statistics())
        if (sampled := len(cohort.rows(TRAIN))) < splits["train"]["labels"]:
            splits["train"]["sampled_labels"] = sampled
        for name, counts in zip(SPLITS, cohort.split_counts, strict=True):
            splits[name]["described"] = 1 - described.coverage(counts)[UNDESCRIBED]
            splits[name]["known"] = float(counts[cohort.is_known].sum() / max(counts.sum(), 1))
        undescribed = (np.array(described.sources) == UNDESCRIBED) & cohort.can_be_named
        commonest = np.argsort(-cohort.split_counts[TRAIN], kind="stable")
        return {
            "fingerprint": cohort.fingerprint,
            "subjects_key": digest(np.unique(self.opened.label_rows[task.task].subject_id)),
            "label": cast("manifest.Label", cohort.kind.to_json()),
            "splits": splits,
            "codes": len(cohort.codes),
            "events": int(cohort.event_counts.sum()),
            "description_coverage": described.coverage(cohort.event_counts),
            "undescribed_codes": [cohort.codes[at] for at in commonest[undescribed[commonest]][:_UNDESCRIBED_SHOWN]],
            "exclude": list(self.opened.tasks[task].rules.exclude),
            "delay": cohort.delays,
            "audit": cast("manifest.Audit", self.audits[task.task]),
        }
