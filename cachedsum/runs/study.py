"""A sweep with its inputs opened and checked: the quick part of planning, which needs no Ray."""

from dataclasses import dataclass
from typing import Any

from cachedsum.choices import Precision
from cachedsum.config import Sweep
from cachedsum.data import synthetic
from cachedsum.data.cohort import Cohort
from cachedsum.data.descriptions import Described, Glossary
from cachedsum.data.excerpt import Depth
from cachedsum.data.labels import read_labels
from cachedsum.data.meds import Dataset
from cachedsum.data.prepared import PreparedTask
from cachedsum.data.splits import Splits, find_splits
from cachedsum.errors import InputError
from cachedsum.hashing import digest
from cachedsum.runs.trials import Trial, plan_trials
from cachedsum.storage import Location
from cachedsum.summaries.cache import SummaryCache
from cachedsum.summaries.language_model import LanguageModel, is_folder, resolve_revision
from cachedsum.sweep_file import default_cache

# Excerpts are at least as deep as the paper's grid needs, so that most sweeps on a task share them.
_USUAL_DEPTH = Depth(first=512, last=768)


@dataclass(frozen=True)
class Study:
    sweep: Sweep
    dataset: Dataset
    cache: Location
    splits: Splits
    tasks: dict[str, PreparedTask]
    glossary: Glossary
    revisions: dict[str, str]
    """Each summarizer's model revision."""

    @classmethod
    def open(cls, sweep: Sweep, earlier: dict[str, Any] | None = None, out: Location | None = None) -> "Study":
        """`earlier` is the run's manifest, if it has one; the model revisions in it are kept."""
        cache = Location.parse(sweep.cache) if sweep.cache else default_cache(out)
        refuse_job_upload("`cache`", cache)
        if cache.is_file():
            raise InputError(f"`cache`: {cache} is a file. Give a folder.")
        if sweep.data:
            root, sources = Location.parse(sweep.data), {name: Location.parse(at) for name, at in sweep.tasks.items()}
        else:
            assert sweep.synthetic
            root = synthetic.synthetic_cohort(cache, sweep.synthetic.subjects)
            sources = {synthetic.TASK: root / "labels" / synthetic.TASK}
        refuse_job_upload("`data`", root)
        dataset = Dataset.open(root)
        splits = find_splits(dataset, Location.parse(sweep.splits) if sweep.splits else None)
        tasks = {
            name: PreparedTask(name, dataset, read_labels(name, source), splits, _depth(sweep), cache)
            for name, source in sources.items()
        }
        glossary = Glossary.load(dataset, [Location.parse(source) for source in sweep.descriptions])
        return cls(sweep, dataset, cache, splits, tasks, glossary, _pin_revisions(sweep, earlier))

    @property
    def is_synthetic(self) -> bool:
        return not self.sweep.data


@dataclass(frozen=True)
class Plan:
    """A study whose data is prepared and whose models are pinned, so that its trials have their ids."""

    study: Study
    cohorts: dict[str, Cohort]
    described: dict[str, Described]
    precision: Precision
    caches: dict[str, SummaryCache]
    """By summarizer."""
    trials: list[Trial]

    @classmethod
    def of(cls, study: Study, cohorts: dict[str, Cohort], precision: Precision) -> "Plan":
        summarizers = study.sweep.summarizers
        described = {task: study.glossary.describe(cohort.codes) for task, cohort in cohorts.items()}
        caches = {
            name: SummaryCache(study.cache, LanguageModel(settings.model, study.revisions[name], precision))
            for name, settings in summarizers.items()
        }
        summaries = {
            (task, name): digest(settings.kind, caches[name].model.key, described[task].texts)
            for task in cohorts
            for name, settings in summarizers.items()
        }
        trials = plan_trials(study.sweep, {task: cohort.fingerprint for task, cohort in cohorts.items()}, summaries)
        return cls(study, cohorts, described, precision, caches, trials)

    def describe_tasks(self) -> dict[str, dict[str, Any]]:
        return {
            task: {
                "fingerprint": cohort.fingerprint,
                "splits": cohort.statistics(),
                "codes": len(cohort.codes),
                "events": int(cohort.event_counts.sum()),
                "description_coverage": self.described[task].coverage(cohort.event_counts),
            }
            for task, cohort in self.cohorts.items()
        }


def refuse_job_upload(what: str, location: Location) -> None:
    """Each node unpacks its own copy of a job's --working-dir, and Ray deletes it some time after the job."""
    if location.is_local and "/runtime_resources/working_dir_files/" in location.path:
        raise InputError(
            f"{what} ({location}) is inside the temporary copy that Ray makes of a job's working directory. "
            "Keep patient data and results out of it: give an S3 URI, or an absolute path on a shared mount."
        )


def _depth(sweep: Sweep) -> Depth:
    summarised = max(sweep.grid.S) if sweep.summarizers else 0
    last = max([max(sweep.grid.N) + summarised, *(n + s for n, s in sweep.oracle_cells)])
    first = summarised if "distant" in sweep.grid.source else 0
    return Depth(max(first, _USUAL_DEPTH.first), max(last, _USUAL_DEPTH.last))


def _pin_revisions(sweep: Sweep, earlier: dict[str, Any] | None) -> dict[str, str]:
    # A folder is hashed anew each time, as its files can change under the same name.
    pinned = {
        (entry["model"], entry["requested_revision"]): entry["revision"]
        for entry in (earlier["summarizers"].values() if earlier else ())
        if not is_folder(entry["model"])
    }
    revisions = {}
    for name, settings in sweep.summarizers.items():
        wanted = settings.model, settings.revision
        revisions[name] = pinned[wanted] = pinned.get(wanted) or resolve_revision(*wanted)
    return revisions
