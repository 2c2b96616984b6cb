"""A sweep whose data, labels and summarizers have been opened and checked. That is quick, and needs no Ray."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from cachedsum.base.durations import duration_microseconds
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.config.sweep import Sweep, TaskSettings
from cachedsum.config.sweep_file import default_cache
from cachedsum.data import aces, synthetic
from cachedsum.data.attributes import Attributes
from cachedsum.data.audit.sample import Reach
from cachedsum.data.code_rules import CodeRules, billing_delays
from cachedsum.data.descriptions import Glossary
from cachedsum.data.folds import TaskFold, draw_folds
from cachedsum.data.labels import LabelFormat, Labels, read_labels
from cachedsum.data.meds import Dataset
from cachedsum.data.prepared import PreparedTask
from cachedsum.data.splits import Splits, find_splits
from cachedsum.data.windows import ENDLESS, USUAL_DEPTH, WHOLE, Depth
from cachedsum.encoder.language_model import LanguageModel, is_folder, resolve_pooling, resolve_revision
from cachedsum.encoder.pooling import MEAN
from cachedsum.runs.cells import cached_cells, oracle_cells
from cachedsum.summaries.from_table import FromTable
from cachedsum.summaries.joined import any_summarizer
from cachedsum.summaries.summarizer import Summarizer

if TYPE_CHECKING:
    from analysis.manifest import Manifest


@dataclass(frozen=True)
class OpenSweep:
    sweep: Sweep
    dataset: Dataset
    cache: Location
    splits: Splits
    task_settings: dict[str, TaskSettings]
    labels: dict[str, Labels | aces.AcesTask]
    glossary: Glossary
    summarizers: dict[str, Summarizer]
    """Their language models get their precision in the `Plan`, since it can depend on the hardware."""

    @classmethod
    def open(cls, sweep: Sweep, earlier: "Manifest | None" = None, out: Location | None = None) -> Self:
        """`earlier` is the run's manifest, if it has one; its models' revisions and poolings are kept."""
        cache = Location.parse(sweep.cache) if sweep.cache else default_cache(out)
        refuse_job_upload("`cache`", cache)
        if cache.is_file():
            raise InputError(f"`cache`: {cache} is a file. Give a folder.")
        if sweep.data:
            root, tasks = Location.parse(sweep.data), sweep.tasks
        else:
            assert sweep.synthetic
            root = synthetic.synthetic_cohort(cache, sweep.synthetic.subjects)
            tasks = {synthetic.TASK: TaskSettings(labels=str(root / "labels" / synthetic.TASK))}
        if unknown := sweep.accept_leakage.keys() - tasks.keys():
            raise InputError(f"`accept_leakage`: there is no task `{min(unknown)}`. Give one of {', '.join(tasks)}.")
        refuse_job_upload("`data`", root)
        dataset = Dataset.open(root)
        splits = find_splits(dataset, Location.parse(sweep.splits) if sweep.splits else None)
        labels = {name: _open_labels(name, task, dataset, cache) for name, task in tasks.items()}
        glossary = Glossary.load(dataset, [Location.parse(source) for source in sweep.descriptions], sweep.refine)
        return cls(sweep, dataset, cache, splits, tasks, labels, glossary, _open_summarizers(sweep, earlier))

    @property
    def is_synthetic(self) -> bool:
        return not self.sweep.data

    @property
    def aces_tasks(self) -> list[aces.AcesTask]:
        return [labels for labels in self.labels.values() if isinstance(labels, aces.AcesTask)]

    @cached_property
    def refresh_periods(self) -> tuple[int, ...]:
        of_parts = (period for summarizer in self.summarizers.values() for period in summarizer.refresh_periods)
        return tuple(sorted({*of_parts, *(cell.refresh for cell in cached_cells(self.sweep))} - {0}))

    def _ends_read(self, summarizers: Collection[str]) -> Depth:
        """What the networks and these summarizers read of a history."""
        sweep = self.sweep
        if any(sweep.summarizers[name].parts for name in summarizers):
            return WHOLE
        lag = max((lag or 0 for _, lag in sweep.controls.variations()), default=0)
        windows = [cell.window for cell in cached_cells(sweep) if cell.window and cell.summarizer in summarizers]
        last = [*sweep.tails, *(cell.events_read for cell in oracle_cells(sweep))]
        last += [window.tail + lag + window.most_events for window in windows if window.source == "recent"]
        first = max((window.size for window in windows if window.source == "distant"), default=0)
        return Depth(first, min(max(last), ENDLESS))

    @cached_property
    def reach(self) -> Reach:
        """What any model of the sweep reads of a history."""
        summarizers, ends = self.summarizers.values(), self._ends_read(self.summarizers)
        dates = any(summarizer.reads_dates for summarizer in summarizers)
        if self.sweep.controls.history_models() or self.refresh_periods or ends.last == ENDLESS:
            return Reach(ENDLESS, dates=dates)
        return Reach(ends.last, ends.first, any(summarizer.reads_background for summarizer in summarizers), dates)

    @property
    def depth(self) -> Depth:
        """What is prepared."""
        if self.reach.last == ENDLESS:
            return WHOLE
        # One more than the longest tail, from which the audit sees whether a tail is cut inside a tie.
        last = max(USUAL_DEPTH.last, self.reach.last, max(self.sweep.tails) + 1)
        return Depth(max(USUAL_DEPTH.first, self.reach.first), last)

    @property
    def summarizers_of_events(self) -> dict[str, Summarizer]:
        """Those that need their windows in memory. The others read a table, which is made shard by shard."""
        return {name: found for name, found in self.summarizers.items() if not isinstance(found, FromTable)}

    @property
    def depth_in_memory(self) -> Depth:
        ends = self._ends_read(self.summarizers_of_events)
        if any(summarizer.settings.values for summarizer in self.summarizers.values()):  # for their categories
            return Depth(max(ends.first, USUAL_DEPTH.first), max(ends.last, USUAL_DEPTH.last))
        return ends

    @cached_property
    def label_rows(self) -> dict[str, Labels]:
        """Needs the labels of `aces_tasks` to have been extracted, as all that follows does."""
        rows = {}
        for name, labels in self.labels.items():
            task = self.task_settings[name]
            if isinstance(labels, aces.AcesTask):
                labels = read_labels(f"`tasks.{name}` ({task.labels})", labels.folder, LabelFormat(task.kind))
            rows[name] = labels
        return rows

    @cached_property
    def attributes(self) -> dict[str, Attributes]:
        sweep, attributes = self.sweep, {}
        file = Location.parse(sweep.attributes) if sweep.attributes else None
        for name, labels in self.label_rows.items():
            scores = [*sweep.scores, *self.task_settings[name].scores]
            attributes[name] = Attributes.read(file, self.dataset, labels, scores, sweep.subgroups, sweep.split_by)
        return attributes

    def _own_splits(self, task: str) -> dict[TaskFold, Splits | None]:
        groups = self.attributes[task].groups
        if self.sweep.folds:
            folds = draw_folds(self.label_rows[task], self.splits, groups, self.sweep.folds)
            return {TaskFold(task, number): splits for number, splits in enumerate(folds)}
        return {TaskFold(task): groups and replace(self.splits, groups=groups)}

    @cached_property
    def tasks(self) -> dict[TaskFold, PreparedTask]:
        sweep, tasks = self.sweep, dict[TaskFold, PreparedTask]()
        with_text = any(summarizer.reads_text for summarizer in self.summarizers.values())
        for name, labels in self.label_rows.items():
            task = self.task_settings[name]
            # Of two delays for one pattern, the longer comes last and so stays.
            delays = dict(
                sorted([*sweep.delay.items(), *task.delay.items()], key=lambda rule: duration_microseconds(rule[1]))
            )
            billing = billing_delays(delays) if sweep.delay_billing else ()
            rules = CodeRules((*sweep.exclude, *task.exclude), tuple(delays.items()), billing, tuple(sweep.refine))
            options = rules, with_text, sweep.min_subjects, self.refresh_periods
            prepared = PreparedTask(name, self.dataset, labels, self.splits, self.depth, self.cache, *options)
            tasks |= {fold: replace(prepared, own_splits=splits) for fold, splits in self._own_splits(name).items()}
        return tasks

    def first_fold(self, task: str) -> TaskFold:
        """It stands for its task in the audit, and gives the model that is exported."""
        return TaskFold(task, 0 if self.sweep.folds else None)

    def describe_splits(self) -> str:
        return next(iter(self.tasks.values())).division.describe()


def refuse_job_upload(what: str, location: Location) -> None:
    """Each node unpacks its own copy of a job's --working-dir, and Ray deletes it some time after the job."""
    if location.is_local and "/runtime_resources/working_dir_files/" in location.path:
        raise InputError(
            f"{what} ({location}) is inside the temporary copy that Ray makes of a job's working directory. "
            "Keep patient data and results out of it: give an S3 URI, or an absolute path on a shared mount."
        )


def _open_labels(name: str, task: TaskSettings, dataset: Dataset, cache: Location) -> Labels | aces.AcesTask:
    what = f"`tasks.{name}`"
    if aces.is_task_file(task.labels):
        return aces.AcesTask.open(what, task.labels, task.predicates, dataset, cache)
    if task.predicates:
        raise InputError(f"{what}: `predicates` is for ACES task files, and {task.labels} is not one. Remove it.")
    form = LabelFormat(task.kind, task.column, subjects=dataset.subject_map())
    return read_labels(what, Location.parse(task.labels), form)


def _open_summarizers(sweep: Sweep, earlier: "Manifest | None") -> dict[str, Summarizer]:
    entries = [entry for entry in (earlier["summarizers"].values() if earlier else ()) if "model" in entry]
    # A folder is hashed anew each time, as its files can change under the same name.
    pinned = {
        (entry["model"], entry["requested_revision"]): entry["revision"]
        for entry in entries
        if not is_folder(entry["model"])
    }
    with_mean = {entry["revision"] for entry in entries if entry.get("pooling", MEAN) == MEAN}
    summarizers = {}
    for name in sweep.tried_summarizers:
        settings, parts, model = sweep.summarizers[name], sweep.parts_of(name), None
        if wanted := next(((each.model, each.revision) for each in (settings, *parts.values()) if each.model), None):
            revision = pinned[wanted] = pinned.get(wanted) or resolve_revision(*wanted)
            pooling = MEAN if revision in with_mean else resolve_pooling(wanted[0], revision)
            model = LanguageModel(wanted[0], revision, "float32", pooling)
        summarizers[name] = any_summarizer(name, settings, model, parts)
        summarizers[name].check()
    return summarizers
