"""The steps that `run`, `plan` and `encode` share. Ray is started only when a step has work for it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from cachedsum.base.errors import DamagedFileError
from cachedsum.base.hashing import digest
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location
from cachedsum.data.audit import checks
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.prepared import PreparedTask
from cachedsum.encoder.language_model import is_folder
from cachedsum.runs import leakage
from cachedsum.runs.plan import Plan
from cachedsum.runs.study import Study
from cachedsum.runs.trials import Trial
from cachedsum.runs.workload import Encoding, computations
from cachedsum.summaries.cache import CacheIndex
from cachedsum.summaries.computed import VectorStore, is_sound

if TYPE_CHECKING:
    from cachedsum.distributed.hardware import Hardware

T = TypeVar("T")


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
        models = {own.model for own in self.study.sweep.summarizers.values() if own.model and is_folder(own.model)}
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
        self.prepare()
        cohorts = {name: self._repairing(task, task.load_cohort) for name, task in self.study.tasks.items()}
        described = {name: self.study.glossary.describe(cohort.codes) for name, cohort in cohorts.items()}
        audits = {name: self._audit(self.study.tasks[name], cohort) for name, cohort in cohorts.items()}
        return Plan(self.study, cohorts, described, audits, precision)

    def load(self, plan: Plan) -> dict[str, TaskData]:
        sweep = self.study.sweep
        raw = bool(self.study.computed or sweep.controls.of_history()) or any(
            own.values for own in sweep.summarizers.values()
        )
        return {
            name: self._repairing(task, partial(task.load_data, plan.cohorts[name], plan.described[name].texts, raw))
            for name, task in self.study.tasks.items()
        }

    def compute(self, name: str, store: VectorStore, data: dict[str, TaskData], trials: list[Trial]) -> dict[str, Any]:
        """Compute what the cache lacks of one summarizer's vectors for these trials. Returns the counts."""
        needed = computations(store, data, (trial for trial in trials if trial.summarizer == name))
        if missing := [trial for file, trial in needed.items() if not is_sound(file)]:
            from cachedsum.distributed import stages

            hardware = self.hardware
            with self.timed("encode"):
                stages.compute(name, store, missing, data, hardware, self.reporter)

        def summaries(trials: Iterable[Trial]) -> int:
            return sum(int(data[own.task].cohort.has_window(own.window).sum()) for own in trials if own.window)

        size = sum(file.info().size for file in needed)
        return {"distinct_texts": summaries(needed.values()), "encoded": summaries(missing), "bytes": size}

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

    def _audit(self, task: PreparedTask, cohort: Cohort) -> dict[str, Any]:
        sweep = self.study.sweep
        reach, tails = leakage.reach_of(sweep), sorted(sweep.tails)
        file = task.folder / f"audit-{digest(checks.VERSION, cohort.fingerprint, reach, tails)}.json"
        try:
            audit = file.read_json()
        except (FileNotFoundError, ValueError):
            with self.timed("audit"):
                data = self._repairing(task, partial(task.load_data, cohort, [], raw=True))
                file.write_json(audit := checks.audit(data, reach, tails))
        return leakage.with_acceptance(audit, sweep.accept_leakage.get(task.name, []))

    def prepare(self) -> None:
        if unextracted := [task for task in self.study.aces_tasks if task.missing_shards()]:
            from cachedsum.distributed import stages

            hardware = self.hardware
            with self.timed("prepare"):
                stages.extract(unextracted, hardware, self.reporter)
        tasks = list(self.study.tasks.values())
        if missing := set().union(*(task.missing_shards() for task in tasks)):
            from cachedsum.distributed import stages

            hardware = self.hardware
            with self.timed("prepare"):
                stages.prepare(tasks, missing, hardware, self.reporter)

    def _repairing(self, task: PreparedTask, load: Callable[[], T]) -> T:
        try:
            return load()
        except DamagedFileError:
            self.reporter.note(f"The cache's prepared data for {task.name} is damaged, and is made again.")
            task.folder.delete()
            self.prepare()
            return load()
