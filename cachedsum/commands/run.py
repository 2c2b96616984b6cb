"""Running a sweep, or only its summaries."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cachedsum.base.errors import CachedsumError, InputError
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location
from cachedsum.commands.cache import Status, report, status
from cachedsum.commands.steps import Driver
from cachedsum.config.sweep import Sweep
from cachedsum.config.sweep_file import Overrides, SweepSource, load_sweep
from cachedsum.data.cohort import TaskData
from cachedsum.runs import leakage
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.lease import Lease
from cachedsum.runs.ledger import Ledger
from cachedsum.runs.plan import Plan
from cachedsum.runs.study import Study, refuse_job_upload
from cachedsum.runs.trials import Trial, safe_name
from cachedsum.runs.workload import Encoding
from cachedsum.summaries.sources import Encoded, SummarySource

if TYPE_CHECKING:
    from ray.tune import ResultGrid

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class RunResult:
    folder: str
    status: Status
    report: str
    """The path or URI of the report's index.html."""
    result_grid: "ResultGrid | None"
    """Ray Tune's results for the trials of this call (after a search, its finalists), or None if there were none."""


def run_folder(sweep: Sweep, out: Folder | None) -> RunFolder:
    return RunFolder(Location.parse(out or f"runs/{safe_name(sweep.name)}"))


def earlier_run(sweep: Sweep, out: Folder | None) -> tuple[RunFolder, dict[str, Any] | None]:
    """For commands that only look at the run: another sweep's folder is refused only if it was asked for."""
    folder = run_folder(sweep, out)
    return folder, folder.manifest_of(sweep) if out or folder.holds(sweep.name) else None


def run(
    sweep: SweepSource,
    out: Folder | None = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    quiet: bool = False,
) -> RunResult:
    """Prepare, encode, train and report, doing only what is missing in `out` (by default `runs/<name>`).

    Failed trials do not raise; `status.failures` lists them. Bad input raises `InputError`.
    """
    settings, reporter = load_sweep(sweep, overrides), Reporter(quiet)
    folder = run_folder(settings, out)
    refuse_job_upload("--out", folder.root)
    study = Study.open(settings, folder.manifest_of(settings), folder.root)
    with Lease(folder.root) as lease:
        earlier = folder.manifest_of(settings)  # again, as another driver may have had the folder until now
        with Driver(study, reporter, address, folder.root) as driver:
            plan = driver.plan(earlier)
            if objection := plan.leakage_objection:
                raise InputError(objection)
            ledger = Ledger(folder, plan, earlier, lease)
            _introduce(plan, reporter)
            done = ledger.count("done", "pruned")
            reporter.note(f"{len(ledger.rows):,} trials" + (f", {done:,} of them done before." if done else "."))
            result_grid = _complete(driver, plan, ledger)
        report_file = report(str(folder.root))
    return RunResult(str(folder.root), status(str(folder.root)), report_file, result_grid)


def encode(
    sweep: SweepSource,
    out: Folder | None = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    quiet: bool = False,
) -> dict[str, dict[str, Any]]:
    """Fill the cache with the summaries that `run` would need with this `out`, to which nothing is written.

    Returns, per summarizer, its `distinct_texts`, how many were `encoded` now, and their `bytes` in the cache.
    """
    settings, records = load_sweep(sweep, overrides), {}
    folder, earlier = earlier_run(settings, out)
    with Driver(Study.open(settings, earlier, folder.root), Reporter(quiet), address) as driver:
        plan = driver.plan(earlier)
        _introduce(plan, driver.reporter)
        data = driver.load(plan)
        for name, store in plan.stores.items():
            records[name] = driver.compute(name, store, data, plan.possible)
        for name in plan.caches:
            costs: list[dict[str, Any]] = []
            index = driver.encode(name, Encoding.of(plan, name, data, plan.possible), costs.append)
            encoded = sum(cost["encoded"] for cost in costs)
            records[name] = {"distinct_texts": len(index.keys), "encoded": encoded, "bytes": index.stored_bytes}
    return records


def _sources_for(
    trials: list[Trial], driver: Driver, plan: Plan, data: dict[str, TaskData], ledger: Ledger
) -> dict[str, SummarySource]:
    sources: dict[str, SummarySource] = {}
    for name in dict.fromkeys(trial.summarizer for trial in trials if trial.summarizer):
        if name in plan.stores:
            driver.compute(name, plan.stores[name], data, trials)
            sources[name] = plan.stores[name]
            continue
        encoding, settings = Encoding.of(plan, name, data, trials), plan.study.sweep.summarizers[name]
        index = driver.encode(name, encoding, partial(ledger.add_encoding, name))
        sources[name] = Encoded(settings.kind, settings.values, index)
        # The report's totals are the whole plan's, also when only some of it is left to do.
        texts = len((encoding if trials == plan.possible else Encoding.of(plan, name, data, plan.possible)).keys)
        size = round(index.stored_bytes * texts / max(len(index.keys), 1))
        ledger.add_encoding(name, {"distinct_texts": texts, "bytes": size})
    return sources


def _complete(driver: Driver, plan: Plan, ledger: Ledger) -> "ResultGrid | None":
    if not ledger.count("pending", "failed"):
        ledger.begin()
        _check_winners(plan, ledger)
        return None
    from cachedsum.distributed.tuning import Tuning

    def tuning_for(trials: list[Trial]) -> Tuning:
        data = driver.load(plan)
        sources = _sources_for(trials, driver, plan, data, ledger)
        with_values = any(isinstance(own, Encoded) and own.with_values for own in sources.values())
        if not with_values and all(trial.has_network for trial in trials):  # half of the data is then not needed
            data = {task: replace(own, raw_events=None) for task, own in data.items()}
        return Tuning.of(plan, data, sources, ledger, driver.hardware, driver.reporter)

    described, result_grid = str(driver.hardware), None  # now, as the cluster may be out of reach at the end
    ledger.begin()
    try:
        if searches := [own for own in plan.searches if len(own.spent(ledger.outcomes)) < len(own.trial_ids)]:
            from cachedsum.distributed.searching import run_search

            tuning = tuning_for([trial for search in searches for trial in plan.candidates(search)])
            for search in searches:
                with driver.timed("search"):
                    result_grid = run_search(search, tuning)
                if "pending" in map(ledger.status_of, search.trial_ids):
                    raise KeyboardInterrupt  # which Tune had caught
            del tuning
        if trials := ledger.with_status("pending"):
            tuning = tuning_for(trials)
            with driver.timed("train"):
                result_grid = tuning.run_trials(trials)
    finally:
        ledger.finish(driver.seconds, described)
    if ledger.with_status("pending"):
        raise KeyboardInterrupt
    _check_winners(plan, ledger)
    return result_grid


def _check_winners(plan: Plan, ledger: Ledger) -> None:
    for search in plan.searches:
        if set(map(ledger.status_of, search.trial_ids)) == {"pruned"}:
            raise CachedsumError(
                f"The {search.arm} search on {search.task} has no winner, as every trial diverged or was pruned. "
                "Lower search.learning_rate, or raise search.trials."
            )


def _introduce(plan: Plan, reporter: Reporter) -> None:
    if plan.study.is_synthetic:
        reporter.note("The data is SYNTHETIC, with a signal planted in each history. It says nothing about patients.")
    reporter.note(f"Splits: {plan.study.splits.describe()}.")
    for task, about in plan.describe_tasks().items():
        splits, kind = about["splits"], about["label"]["kind"]
        sizes = ", ".join(f"{split['labels']:,} {name}" for name, split in splits.items())
        shares = ", ".join(f"{share:.1%} {source}" for source, share in about["description_coverage"].items() if share)
        reporter.note(f"Task {task} ({kind}): labels {sizes}. Events described by: {shares}.")
        if delays := ", ".join(f"{pattern} by {duration}" for pattern, duration in about["delay"].items()):
            reporter.note(f"Task {task}: delayed are {delays}.")
        if plan.cohorts[task].kind.unlearned_classes:
            reporter.note(f"Task {task}: some rows are of classes that train lacks, which no model can predict.")
        for name, consequence in [("tuning", "trials stop early on loss"), ("held_out", "AUROC will be null")]:
            if not splits[name]["labels_vary"] and plan.cohorts[task].kind.criterion == "auroc":
                reporter.note(f"Task {task}: {name} holds one class only, so {consequence}.")
        for finding in about["audit"]["findings"]:
            reporter.note(f"Task {task}. {leakage.describe(finding)}")
