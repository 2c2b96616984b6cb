"""A sweep with its inputs opened and checked: the quick part of planning, which needs no Ray."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cachedsum.base.durations import duration_microseconds
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.config.sweep import SummarizerSettings, Sweep, Task
from cachedsum.config.sweep_file import default_cache
from cachedsum.data import aces, synthetic
from cachedsum.data.code_rules import CodeRules, billing_delays
from cachedsum.data.descriptions import Glossary
from cachedsum.data.labels import LabelFormat, Labels, read_labels
from cachedsum.data.meds import Dataset
from cachedsum.data.prepared import PreparedTask
from cachedsum.data.splits import Splits, find_splits
from cachedsum.data.windows import ENDLESS, USUAL_DEPTH, Depth
from cachedsum.encoder.language_model import is_folder, resolve_revision
from cachedsum.runs.leakage import reach_of
from cachedsum.summaries import named_classes
from cachedsum.summaries.computed import Computed
from cachedsum.summaries.custom import Custom
from cachedsum.summaries.learned import Learned
from cachedsum.summaries.stats import Stats


@dataclass(frozen=True)
class Study:
    sweep: Sweep
    dataset: Dataset
    cache: Location
    splits: Splits
    task_settings: dict[str, Task]
    sources: dict[str, Labels | aces.AcesTask]
    glossary: Glossary
    revisions: dict[str, str]
    """Of the summarizers that have a language model."""
    computed: dict[str, Computed]
    """The other summarizers."""
    trained_delays: tuple[tuple[str, str], ...] = ()
    """When a bundle is applied: the delays that its model was trained with."""

    @classmethod
    def open(cls, sweep: Sweep, earlier: dict[str, Any] | None = None, out: Location | None = None) -> "Study":
        """`earlier` is the run's manifest, if it has one; the model revisions in it are kept."""
        cache = Location.parse(sweep.cache) if sweep.cache else default_cache(out)
        refuse_job_upload("`cache`", cache)
        if cache.is_file():
            raise InputError(f"`cache`: {cache} is a file. Give a folder.")
        if sweep.data:
            root, tasks = Location.parse(sweep.data), sweep.tasks
        else:
            assert sweep.synthetic
            root = synthetic.synthetic_cohort(cache, sweep.synthetic.subjects)
            tasks = {synthetic.TASK: Task(labels=str(root / "labels" / synthetic.TASK))}
        if unknown := sweep.accept_leakage.keys() - tasks.keys():
            raise InputError(f"`accept_leakage`: there is no task `{min(unknown)}`. Give one of {', '.join(tasks)}.")
        refuse_job_upload("`data`", root)
        dataset = Dataset.open(root)
        splits = find_splits(dataset, Location.parse(sweep.splits) if sweep.splits else None)
        sources = {name: _open_labels(name, task, dataset, cache) for name, task in tasks.items()}
        glossary = Glossary.load(dataset, [Location.parse(source) for source in sweep.descriptions])
        computed = {
            name: computed_summarizer(name, own)
            for name, own in sweep.summarizers.items()
            if not own.has_language_model
        }
        for summarizer in computed.values():
            if isinstance(summarizer, Custom):
                summarizer.check()
                named_classes.remember(summarizer.key)
        return cls(sweep, dataset, cache, splits, tasks, sources, glossary, _pin_revisions(sweep, earlier), computed)

    @property
    def is_synthetic(self) -> bool:
        return not self.sweep.data

    @property
    def aces_tasks(self) -> list[aces.AcesTask]:
        return [source for source in self.sources.values() if isinstance(source, aces.AcesTask)]

    @cached_property
    def tasks(self) -> dict[str, PreparedTask]:
        """Needs the labels of `aces_tasks` to have been extracted."""
        sweep, tasks = self.sweep, {}
        place = self.splits, _depth(sweep), self.cache
        with_text = any(own.values or own.kind == "custom" for own in sweep.summarizers.values())
        for name, source in self.sources.items():
            task = self.task_settings[name]
            if isinstance(source, aces.AcesTask):
                source = read_labels(f"`tasks.{name}` ({task.labels})", source.folder, LabelFormat(task.kind))
            # Of two delays for one pattern, the longer comes last and so stays.
            delays = sorted([*sweep.delay.items(), *task.delay.items()], key=lambda own: duration_microseconds(own[1]))
            unasked = billing_delays(dict(delays)) if sweep.delay_billing else self.trained_delays
            rules = CodeRules((*sweep.exclude, *task.exclude), tuple(dict(delays).items()), unasked)
            tasks[name] = PreparedTask(name, self.dataset, source, *place, rules, with_text, sweep.min_subjects)
        return tasks


def refuse_job_upload(what: str, location: Location) -> None:
    """Each node unpacks its own copy of a job's --working-dir, and Ray deletes it some time after the job."""
    if location.is_local and "/runtime_resources/working_dir_files/" in location.path:
        raise InputError(
            f"{what} ({location}) is inside the temporary copy that Ray makes of a job's working directory. "
            "Keep patient data and results out of it: give an S3 URI, or an absolute path on a shared mount."
        )


def _open_labels(name: str, task: Task, dataset: Dataset, cache: Location) -> Labels | aces.AcesTask:
    what = f"`tasks.{name}`"
    if aces.is_task_file(task.labels):
        return aces.AcesTask.open(what, task.labels, task.predicates, dataset, cache)
    if task.predicates:
        raise InputError(f"{what}: `predicates` is for ACES task files, and {task.labels} is not one. Remove it.")
    form = LabelFormat(task.kind, task.column, subjects=dataset.subject_map())
    return read_labels(what, Location.parse(task.labels), form)


def computed_summarizer(name: str, settings: SummarizerSettings) -> Computed:
    if settings.class_path:
        return Custom.find(f"`summarizers.{name}`", settings.class_path, settings.folder, settings.options)
    return Stats() if settings.kind == "stats" else Learned()


def _depth(sweep: Sweep) -> Depth:
    reach = reach_of(sweep)
    if reach.last == ENDLESS:
        return Depth(0, ENDLESS)
    # One more at the recent end, from which the audit sees whether a tail is cut inside a tie.
    return Depth(max(USUAL_DEPTH.first, reach.first), max(USUAL_DEPTH.last, reach.last, max(sweep.tails) + 1))


def _pin_revisions(sweep: Sweep, earlier: dict[str, Any] | None) -> dict[str, str]:
    # A folder is hashed anew each time, as its files can change under the same name.
    pinned = {
        (entry["model"], entry["requested_revision"]): entry["revision"]
        for entry in (earlier["summarizers"].values() if earlier else ())
        if "model" in entry and not is_folder(entry["model"])
    }
    revisions = {}
    for name, settings in sweep.summarizers.items():
        if settings.model:
            wanted = settings.model, settings.revision
            revisions[name] = pinned[wanted] = pinned.get(wanted) or resolve_revision(*wanted)
    return revisions
