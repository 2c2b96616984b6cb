"""`cachedsum encode`: the steps of `run` up to the summaries."""

from cachedsum.base.progress import Reporter
from cachedsum.base.storage import PathLike
from cachedsum.commands import steps
from cachedsum.config.sweep_file import Overrides, SweepOrFile, load_sweep
from cachedsum.data.cohort import TaskData
from cachedsum.data.folds import TaskFold
from cachedsum.distributed.cluster import Cluster
from cachedsum.runs.open_sweep import OpenSweep
from cachedsum.runs.plan import Plan


def encode(
    sweep: SweepOrFile,
    out: PathLike | None = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    quiet: bool = False,
) -> dict[str, dict[str, int]]:
    """Fill the cache with the summaries that `run` would need with this `out`, to which nothing is written.

    Returns, per summarizer, its `distinct_texts`, how many were `encoded` now, and their `bytes` in the cache.
    """
    loaded, reporter = load_sweep(sweep, overrides), Reporter(quiet)
    folder, earlier = steps.earlier_run(loaded, out)
    opened = OpenSweep.open(loaded, earlier, folder.root)
    with Cluster.for_sweep(opened, address, reporter) as cluster:
        precision = steps.choose_precision(opened, earlier, cluster)
        cohorts = steps.prepare(opened, cluster)
        plan = Plan(opened, cohorts, steps.audit(opened, cohorts, cluster), precision)
        steps.introduce(plan, reporter)
        data = steps.load_events(plan, cluster)
        return {name: _summarise(name, plan, data, cluster) for name in plan.stores}


def _summarise(name: str, plan: Plan, data: dict[TaskFold, TaskData], cluster: Cluster) -> dict[str, int]:
    needs, encoded = plan.needs(name, plan.possible_trials), list[int]()
    store = steps.encode_texts(plan.stores[name], data, needs, cluster, lambda texts, *_: encoded.append(texts))
    computed, files = steps.compute_summaries(store, data, needs, plan, cluster), store.files(data, needs)
    if store.encoded:
        return {"distinct_texts": len(store.encoded.keys), "encoded": sum(encoded), "bytes": store.encoded.stored_bytes}
    size = sum(file.info().size for file in files)
    return {
        "distinct_texts": plan.count_summaries(files.values()),
        "encoded": plan.count_summaries(computed),
        "bytes": size,
    }
