"""A study whose data is prepared and whose models are pinned, so that its trials have their ids."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cachedsum.base.choices import Precision
from cachedsum.base.hashing import digest
from cachedsum.data.cohort import Cohort
from cachedsum.data.descriptions import Described
from cachedsum.data.splits import SPLITS, TRAIN
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.runs import leakage
from cachedsum.runs.search import SEED, Search, plan_searches
from cachedsum.runs.study import Study
from cachedsum.runs.trials import Identities, Trial, plan_trials
from cachedsum.summaries.cache import SummaryCache
from cachedsum.summaries.computed import VectorStore

_UNDESCRIBED_SHOWN = 8


@dataclass(frozen=True)
class Plan:
    study: Study
    cohorts: dict[str, Cohort]
    described: dict[str, Described]
    audits: dict[str, dict[str, Any]]
    precision: Precision

    @cached_property
    def caches(self) -> dict[str, SummaryCache]:
        """Of the summarizers that have a language model."""
        return {
            name: SummaryCache(self.study.cache, LanguageModel(own.model, self.study.revisions[name], self.precision))
            for name, own in self.study.sweep.summarizers.items()
            if own.model
        }

    @cached_property
    def stores(self) -> dict[str, VectorStore]:
        """Of the other summarizers."""
        return {name: VectorStore(self.study.cache, computed) for name, computed in self.study.computed.items()}

    @cached_property
    def identities(self) -> Identities:
        summaries = {}
        for task, cohort in self.cohorts.items():
            texts = self.described[task].texts
            for name, own in self.study.sweep.summarizers.items():
                if name in self.stores:
                    summaries[task, name] = digest(
                        self.stores[name].summarizer.key, *self.stores[name].inputs(cohort, texts)
                    )
                else:
                    summaries[task, name] = digest(
                        own.kind, self.caches[name].model.key, texts, *[cohort.text_fingerprint] * own.values
                    )
        return Identities({task: cohort.fingerprint for task, cohort in self.cohorts.items()}, summaries)

    @cached_property
    def trials(self) -> list[Trial]:
        """Those that are known beforehand."""
        return plan_trials(self.study.sweep, self.identities)

    @cached_property
    def searches(self) -> list[Search]:
        return plan_searches(self.study.sweep, self.identities)

    def candidates(self, search: Search) -> list[Trial]:
        """One trial for each design that the search can draw, with the sweep's own settings."""
        sweep = self.study.sweep
        cells = sweep.cached_cells() if search.arm == "cached" else [{"arm": "baseline", "N": n} for n in sweep.tails]
        return list(self.identities.trials(search.task, (cell | sweep.settings() for cell in cells), [SEED], set()))

    @cached_property
    def possible(self) -> list[Trial]:
        """Trials that together need every summary that the sweep can need, but for a winner's other seeds."""
        return self.trials + [trial for search in self.searches for trial in self.candidates(search)]

    @property
    def leakage_objection(self) -> str | None:
        tasks = {name: (cohort, self.study.tasks[name].labels) for name, cohort in self.cohorts.items()}
        return leakage.objection(self.study.sweep, self.audits, tasks)

    def describe_tasks(self) -> dict[str, dict[str, Any]]:
        return {task: self._describe(task, cohort) for task, cohort in self.cohorts.items()}

    def _describe(self, task: str, cohort: Cohort) -> dict[str, Any]:
        described, splits, rules = self.described[task], cohort.statistics(), self.study.tasks[task].rules
        for name, counts in zip(SPLITS, cohort.split_counts, strict=True):
            splits[name]["described"] = 1 - described.coverage(counts)["own words"]
            splits[name]["known"] = float(counts[cohort.is_known].sum() / max(counts.sum(), 1))
        undescribed = (np.array(described.sources) == "own words") & cohort.can_be_named
        commonest = np.argsort(-cohort.split_counts[TRAIN], kind="stable")
        return {
            "fingerprint": cohort.fingerprint,
            "label": cohort.kind.to_json(),
            "splits": splits,
            "codes": len(cohort.codes),
            "events": int(cohort.event_counts.sum()),
            "description_coverage": described.coverage(cohort.event_counts),
            "undescribed_codes": [cohort.codes[at] for at in commonest[undescribed[commonest]][:_UNDESCRIBED_SHOWN]],
            "exclude": list(rules.exclude),
            "delay": cohort.delays,
            "audit": self.audits[task],
        }
