"""The steps that `run`, `plan` and `encode` share. Ray is started only when a step has work for it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.prepared import PreparedTask
from cachedsum.errors import DamagedFileError
from cachedsum.progress import Reporter
from cachedsum.runs.study import Plan, Study
from cachedsum.runs.trials import Trial
from cachedsum.runs.workload import Encoding
from cachedsum.storage import Location
from cachedsum.summaries.cache import CacheIndex
from cachedsum.summaries.language_model import is_folder

if TYPE_CHECKING:
    from cachedsum.distributed.hardware import Hardware


class Driver(ExitStack):
    def __init__(self, study: Study, reporter: Reporter, address: str | None, out: Location | None = None) -> None:
        super().__init__()
        self.study, self.reporter, self._address, self._out = study, reporter, address, out
        self.resources = study.sweep.resources
        self.seconds: dict[str, float] = {}

    @cached_property
    def hardware(self) -> "Hardware":
        """Starts or joins Ray, and checks that the sweep can run there."""
        from cachedsum.distributed import session, workers

        is_private = self.enter_context(session.ray_session(self._address))
        hardware = workers.find_hardware(self.resources, is_private, self.reporter)
        models = {settings.model for settings in self.study.sweep.summarizers.values() if is_folder(settings.model)}
        read = {"`data`": self.study.dataset.shards[0].file}
        read |= {f"The model {Location(model).name}": Location(model) for model in models}
        written = {"`cache`": self.study.cache} | ({"--out": self._out} if self._out else {})
        workers.check_paths(read, written, hardware)
        return hardware

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[stage] = self.seconds.get(stage, 0.0) + time.monotonic() - started

    def plan(self, earlier: dict[str, Any] | None) -> Plan:
        """`earlier` is the run's manifest, whose precision is kept."""
        precision = self.resources.precision
        if precision == "auto":
            precision = earlier["precision"] if earlier else self.hardware.best_precision()
        self._prepare()
        return Plan.of(self.study, {name: self._cohort(task) for name, task in self.study.tasks.items()}, precision)

    def load(self, plan: Plan, trials: list[Trial]) -> dict[str, TaskData]:
        """The events of the tasks that these trials belong to."""
        data = {}
        for name in dict.fromkeys(trial.task for trial in trials):
            task, cohort = self.study.tasks[name], plan.cohorts[name]
            try:
                events = task.load_events(cohort)
            except DamagedFileError:
                self._prepare_again(task)
                events = task.load_events(cohort)
            data[name] = TaskData(cohort, events, plan.described[name].texts)
        return data

    def encode(self, name: str, encoding: Encoding, on_cost: Callable[[dict[str, Any]], None]) -> CacheIndex:
        """Encode what the cache lacks. Returns where all the needed vectors are."""
        keys = encoding.keys
        index = encoding.cache.index(keys, verify=True)
        if not (missing := encoding.without(index.keys)):
            self.reporter.note(f"Encoding {name}: all {len(keys):,} texts are in the cache.")
            return index
        from cachedsum.distributed import stages

        hardware = self.hardware
        with (
            self.timed("encode"),
            closing(stages.encode(name, encoding.cache, missing, hardware, self.reporter)) as costs,
        ):
            for cost in costs:
                on_cost(cost)
        index = encoding.cache.index(keys)
        if len(index.keys) < len(keys):
            raise DamagedFileError(f"Summaries vanished from {encoding.cache.root} during the run. Run it again.")
        return index

    def _prepare(self) -> None:
        tasks = list(self.study.tasks.values())
        if missing := set().union(*(task.missing_shards() for task in tasks)):
            from cachedsum.distributed import stages

            hardware = self.hardware
            with self.timed("prepare"):
                stages.prepare(tasks, missing, hardware, self.reporter)

    def _prepare_again(self, task: PreparedTask) -> None:
        self.reporter.note(f"The cache's prepared data for {task.name} is damaged, and is made again.")
        task.folder.delete()
        self._prepare()

    def _cohort(self, task: PreparedTask) -> Cohort:
        try:
            return task.load_cohort()
        except DamagedFileError:
            self._prepare_again(task)
            return task.load_cohort()
