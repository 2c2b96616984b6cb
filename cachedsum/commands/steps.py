"""The steps that `run`, `plan`, `encode` and `init` share. Each starts Ray only if it has work for it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cachedsum.base.choices import Precision
from cachedsum.base.errors import DamagedFileError
from cachedsum.base.hashing import digest
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import PathLike
from cachedsum.config.sweep import Sweep
from cachedsum.data.aces import AcesTask
from cachedsum.data.audit import checks
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.folds import TaskFold
from cachedsum.data.prepared import PreparedTask, prepare_shard
from cachedsum.distributed.cluster import Cluster
from cachedsum.runs import leakage
from cachedsum.runs.advice import too_small_to_test
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.open_sweep import OpenSweep
from cachedsum.runs.plan import UNDESCRIBED, Plan
from cachedsum.summaries.store import Need, SummaryStore, is_sound, keys_of, not_yet_encoded
from cachedsum.summaries.stored_table import StoredTable, compute_shard

if TYPE_CHECKING:
    from analysis.manifest import Manifest


_LABELS_PER_STALL = 10_000


def earlier_run(sweep: Sweep, out: PathLike | None) -> tuple[RunFolder, "Manifest | None"]:
    """For commands that only look at the run: another sweep's folder is refused only if it was asked for."""
    folder = RunFolder.of(sweep, out)
    manifest = folder.manifest_of(sweep) if out else folder.manifest()
    return folder, manifest if manifest and manifest["sweep"]["name"] == sweep.name else None


def choose_precision(opened: OpenSweep, earlier: "Manifest | None", cluster: Cluster) -> Precision:
    """A run keeps its first choice."""
    if (wanted := opened.sweep.resources.precision) != "auto":
        return wanted
    return earlier["precision"] if earlier else cluster.start().hardware.best_precision


def prepare(opened: OpenSweep, cluster: Cluster) -> dict[TaskFold, Cohort]:
    """Cut each shard down to the histories that the tasks need, in the cache."""
    _fill_cache(opened, cluster)
    return {name: _repairing(opened, cluster, task, task.load_cohort) for name, task in opened.tasks.items()}


def _fill_cache(opened: OpenSweep, cluster: Cluster) -> None:
    shards = opened.dataset.shards
    if unextracted := [(task, shard) for task in opened.aces_tasks for shard in task.missing_shards()]:
        workers = cluster.start()
        opened.aces_tasks[0].folder.parent.keep_from_uploads()
        jobs = [partial(extract_labels, opened.aces_tasks.index(task), shard) for task, shard in unextracted]
        with cluster.reporter.timed("prepare"):
            workers.run_jobs(
                "Running ACES on shards", jobs, [shards[shard].size for _, shard in unextracted], opened.aces_tasks
            )
    tasks = list(opened.tasks.values())
    if missing := sorted(set().union(*(task.missing_shards() for task in tasks))):
        workers = cluster.start()
        tasks[0].folder.parent.keep_from_uploads()
        jobs = [partial(prepare_shard, shard_number=shard) for shard in missing]
        with cluster.reporter.timed("prepare"):
            workers.run_jobs("Preparing shards", jobs, [shards[shard].size for shard in missing], tasks)


def extract_labels(task: int, shard: int, tasks: list[AcesTask]) -> None:
    tasks[task].extract(shard)


def _repairing[T](opened: OpenSweep, cluster: Cluster, task: PreparedTask, load: Callable[[], T]) -> T:
    try:
        return load()
    except DamagedFileError:
        cluster.reporter.note(f"The cache's prepared data for {task.name} is damaged, and is made again.")
        task.folder.delete()
        _fill_cache(opened, cluster)
        return load()


def audit(opened: OpenSweep, cohorts: dict[TaskFold, Cohort], cluster: Cluster) -> dict[str, dict[str, Any]]:
    """Look for leakage in each task, unless the cache has the answer."""
    audits, tails = {}, sorted(opened.sweep.tails)
    for name in opened.labels:
        task, cohort = opened.tasks[opened.first_fold(name)], cohorts[opened.first_fold(name)]
        file = task.folder / f"audit-{digest(checks.VERSION, cohort.fingerprint, opened.reach, tails)}.json"
        try:
            found = file.read_json()
        except (FileNotFoundError, ValueError):
            with cluster.reporter.timed("audit"):
                check = partial(checks.audit, task.histories(cohort, []), opened.reach, tails)
                file.write_json(found := _repairing(opened, cluster, task, check))
        audits[name] = leakage.with_acceptance(found, opened.sweep.accept_leakage.get(name, []))
    return audits


def introduce(plan: Plan, reporter: Reporter) -> None:
    """Tell the user what the data is like."""
    if plan.opened.is_synthetic:
        reporter.note("The data is SYNTHETIC, with a signal planted in each history. It says nothing about patients.")
    reporter.note(f"Splits: {plan.opened.describe_splits()}.")
    for task in plan.opened.labels:
        about, cohort = plan.describe(task), plan.cohorts[plan.opened.first_fold(task)]
        sizes = ", ".join(f"{split['labels']:,} {name}" for name, split in about["splits"].items())
        described = 1 - about["description_coverage"][UNDESCRIBED]
        share = f"{described:.1%} of the events have a description" if described > 0 else "No code has a description"
        sizes += " in the first fold" if "folds" in about else ""
        reporter.note(f"Task {task} ({cohort.kind.name}): labels {sizes}. {share}.")
        if warning := too_small_to_test(task, about):
            reporter.note(warning)
        if sampled := about["splits"]["train"].get("sampled_labels"):
            reporter.note(f"Task {task} trains on a sample of {sampled:,} labels, and is scored on all.")
        if delays := ", ".join(f"{pattern} by {duration}" for pattern, duration in cohort.delays.items()):
            reporter.note(f"Task {task} delays {delays}.")
        if cohort.kind.unlearned_classes:
            reporter.note(f"Task {task}: some rows are of classes that train lacks, which no model can predict.")
        for name, consequence in [("tuning", "trials stop early on loss"), ("held_out", "AUROC will be null")]:
            if not about["splits"][name]["labels_vary"] and cohort.kind.criterion == "auroc":
                reporter.note(f"Task {task}: {name} holds one class only, so {consequence}.")
        for finding in about["audit"]["findings"]:
            reporter.note(f"Task {task}. {leakage.describe(finding)}")


def load_events(plan: Plan, cluster: Cluster) -> dict[TaskFold, TaskData]:
    """The tails, and the windows of the summarizers that need them. Times and raw values would double the memory."""
    opened = plan.opened
    raw = any(summarizer.is_stored or summarizer.reads_text for summarizer in opened.summarizers_of_events.values())
    return {
        name: _repairing(opened, cluster, task, partial(plan.histories[name].load, opened.depth_in_memory, raw))
        for name, task in opened.tasks.items()
    }


def compute_tables(tables: Iterable[StoredTable], plan: Plan, cluster: Cluster) -> None:
    """Choose each table's columns, then fill it shard by shard, where the cache lacks that."""
    present = {table: table.folder.files(".npz") for table in set(tables)}
    if unchosen := [table.choose_columns for table, files in present.items() if table.columns_file not in files]:
        workers = cluster.start()
        with cluster.reporter.timed("encode"):
            workers.run_jobs("Choosing statistics", unchosen, [1] * len(unchosen), plan.histories)
    jobs, sizes = [], []
    for task, cohort in plan.cohorts.items():
        of_task = [table for table in present if table.task == task]
        for shard in cohort.rows_by_shard() if of_task else ():
            if missing := [table for table in of_task if table.shard_file(shard) not in present[table]]:
                jobs.append(partial(compute_shard, missing, shard))
                sizes.append(plan.opened.dataset.shards[shard].size * len(missing))
    if jobs:
        workers = cluster.start()
        with cluster.reporter.timed("encode"):
            workers.run_jobs("Computing statistics of shards", jobs, sizes, plan.histories, patience=len(present))


def encode_texts(
    store: SummaryStore,
    data: dict[TaskFold, TaskData],
    needs: list[Need],
    cluster: Cluster,
    on_cost: Callable[[int, int, float], None],
) -> SummaryStore:
    """Run the summarizer's language model, if it has one, on the texts that the cache lacks."""
    if not (cache := store.texts):
        return store
    passages = store.passages(data, needs)
    keys = keys_of(passages)
    index = cache.index(keys, verify=True)
    if missing := not_yet_encoded(passages, index.keys):
        workers = cluster.start()
        store.begin()
        with cluster.reporter.timed("encode"):
            workers.encode(store, missing, on_cost)
        if len((index := cache.index(keys)).keys) < len(keys):
            raise DamagedFileError(f"Summaries vanished from {cache.root} during the run. Run it again.")
    else:
        cluster.reporter.note(f"Encoding {store.summarizer.name}: all {len(keys):,} texts are in the cache.")
    return replace(store, encoded=index)


def compute_summaries(
    store: SummaryStore, data: dict[TaskFold, TaskData], needs: list[Need], plan: Plan, cluster: Cluster
) -> list[Need]:
    """Fit the summarizer, if its summaries are stored, where the cache lacks them. Returns what was made."""
    if missing := [need for file, need in store.files(data, needs).items() if not is_sound(file)]:
        workers, tables = cluster.start(), [store.table(plan.histories, need) for need in missing]
        store.begin()
        compute_tables(filter(None, tables), plan, cluster)
        jobs = [partial(store.compute, need, table) for need, table in zip(missing, tables, strict=True)]
        sizes = [len(data[need.task].cohort.label) for need in missing]
        # A fit shows no progress until it ends, so a large one is given longer before it counts as stalled.
        patience, cpus = max(max(sizes) / _LABELS_PER_STALL, 1), workers.hardware.wanted.cpus_per_trial
        with cluster.reporter.timed("encode"):
            workers.run_jobs(f"Computing {store.summarizer.name}", jobs, sizes, data, patience, num_cpus=cpus)
    return missing
