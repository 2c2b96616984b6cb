"""`cachedsum run`: check, prepare, audit, summarise, train, explain, report."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from cachedsum.base.errors import CachedsumError, InputError
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import PathLike
from cachedsum.commands import steps
from cachedsum.commands.explain_run import explain_chosen_models
from cachedsum.commands.report import report
from cachedsum.commands.status import Status, status
from cachedsum.config.sweep_file import Overrides, SweepOrFile, load_sweep
from cachedsum.data.cohort import TaskData
from cachedsum.data.folds import TaskFold
from cachedsum.distributed.cluster import Cluster
from cachedsum.runs.analysis_package import analysis_errors_as_bad_input
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.lease import Lease
from cachedsum.runs.open_sweep import OpenSweep, refuse_job_upload
from cachedsum.runs.plan import Plan
from cachedsum.runs.record import RunRecord
from cachedsum.runs.trials import Trial
from cachedsum.summaries.store import SummaryStore, keys_of

if TYPE_CHECKING:
    from ray.tune import ResultGrid


@dataclass(frozen=True)
class RunResult:
    folder: str
    status: Status
    report: str
    """The path or URI of the report's index.html."""
    result_grid: "ResultGrid | None"
    """Ray Tune's results for the trials of this call (after a search, its finalists), or None if there were none."""


def run(
    sweep: SweepOrFile,
    out: PathLike | None = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    quiet: bool = False,
) -> RunResult:
    """Prepare, encode, train and report, doing only what is missing in `out` (by default `runs/<name>`).

    Failed trials do not raise; `status.failures` lists them. Bad input raises `InputError`.
    """
    loaded, reporter = load_sweep(sweep, overrides), Reporter(quiet)
    folder = RunFolder.of(loaded, out)
    refuse_job_upload("--out", folder.root)
    opened = OpenSweep.open(loaded, folder.manifest_of(loaded), folder.root)

    with Lease(folder.root) as lease:
        earlier = folder.manifest_of(loaded)  # again, as another driver may have had the folder until now
        with Cluster.for_sweep(opened, address, reporter, folder.root) as cluster:
            precision = steps.choose_precision(opened, earlier, cluster)
            cohorts = steps.prepare(opened, cluster)
            plan = Plan(opened, cohorts, steps.audit(opened, cohorts, cluster), precision)
            if objection := plan.leakage_objection:
                raise InputError(objection)
            steps.introduce(plan, reporter)

            record = RunRecord(folder, plan, earlier, lease)
            done, to_do = record.count("done", "pruned"), record.count("pending", "failed")
            reporter.note(f"{done + to_do:,} trials" + (f", {done:,} of them done before." if done else "."))
            result_grid = None
            if to_do:
                result_grid = _summarise_and_train(record, cluster)
            else:
                record.begin()
        with analysis_errors_as_bad_input():
            explain_chosen_models(record)
        report_file = report(str(folder.root))
    _check_winners(record)
    return RunResult(str(folder.root), status(str(folder.root)), report_file, result_grid)


def _summarise_and_train(record: RunRecord, cluster: Cluster) -> "ResultGrid | None":
    """First any searches, which add their winners to the trials, and then the trials."""
    workers, timed = cluster.start(), cluster.reporter.timed
    from cachedsum.distributed.tuning import TrialRunner

    hardware, result_grid = str(workers.hardware), None  # now, as the cluster may be out of reach at the end
    record.begin()
    try:
        if searches := [search for search in record.plan.searches if not search.is_over(record.outcomes)]:
            from cachedsum.distributed.searching import run_search

            candidates = [trial for search in searches for trial in search.candidates()]
            runner = TrialRunner(workers, record, *_summarise(candidates, record, cluster))
            for search in searches:
                with timed("search"):
                    result_grid = run_search(search, runner)
                if "pending" in map(record.status_of, search.trial_ids):
                    raise KeyboardInterrupt  # which Tune had caught
            del runner
        if trials := record.with_status("pending"):
            runner = TrialRunner(workers, record, *_summarise(trials, record, cluster))
            with timed("train"):
                result_grid = runner.run_trials(trials)
    finally:
        record.finish(cluster.reporter.seconds, hardware)
    if record.with_status("pending"):
        raise KeyboardInterrupt
    return result_grid


def _summarise(
    trials: list[Trial], record: RunRecord, cluster: Cluster
) -> tuple[dict[TaskFold, TaskData], dict[str, SummaryStore]]:
    """Returns all that these trials read: each task's events, and where each summarizer's summaries are."""
    plan, stores = record.plan, {}
    data = steps.load_events(plan, cluster)
    for name, store in plan.stores.items():
        if not (needs := plan.needs(name, trials)):
            continue
        stores[name] = store = steps.encode_texts(store, data, needs, cluster, partial(record.add_encoding, name))
        steps.compute_summaries(store, data, needs, plan, cluster)
        if store.encoded:  # the report's totals are the whole plan's, also when only some of it is left to do
            all_needs, found = plan.needs(name, plan.possible_trials), len(store.encoded.keys)
            texts = found if needs == all_needs else len(keys_of(store.passages(data, all_needs)))
            record.set_cache_size(name, texts, round(store.encoded.stored_bytes * texts / max(found, 1)))
    steps.compute_tables(
        map(plan.history_table, {trial.task_fold for trial in trials if not trial.has_network}), plan, cluster
    )
    trials_read_text = any(store.summarizer.reads_text and not store.summarizer.is_stored for store in stores.values())
    if not trials_read_text:  # half of the data is then not needed
        data = {task: replace(events, raw_events=None) for task, events in data.items()}
    return data, stores


def _check_winners(record: RunRecord) -> None:
    for search in record.plan.searches:
        if set(map(record.status_of, search.trial_ids)) == {"pruned"}:
            raise CachedsumError(
                f"The {search.arm} search on {search.task} has no winner, as every trial diverged or was pruned. "
                "Lower search.learning_rate, or raise search.trials."
            )
