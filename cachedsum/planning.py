"""Checking a sweep, and estimating what running it would cost."""

from collections import Counter
from typing import Any

import numpy as np

from cachedsum.data.cohort import TaskData
from cachedsum.driver import Driver
from cachedsum.pipeline import Folder, earlier_run
from cachedsum.progress import Reporter, format_duration
from cachedsum.runs import workload
from cachedsum.runs.study import Plan, Study
from cachedsum.runs.trials import Trial
from cachedsum.summaries.passages import Passages
from cachedsum.sweep_file import Overrides, SweepSource, load_sweep

_LONG_ENCODING_SECONDS = 3_600
_START_UP_SECONDS = 10
_TRIAL_OVERHEAD_SECONDS = 0.2


def plan(
    sweep: SweepSource,
    out: Folder | None = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Check the sweep and its data, and say what `run` would do. The result is what `plan --json` prints.

    It prepares the data, which `run` then finds in the cache, and writes nothing to `out`.
    """
    settings = load_sweep(sweep, overrides)
    folder, earlier = earlier_run(settings, out)
    with Driver(Study.open(settings, earlier, folder.root), Reporter(quiet), address) as driver:
        hardware, device = str(driver.hardware), driver.hardware.device
        planned = driver.plan(earlier)
        outcomes = folder.outcomes(trial.trial_id for trial in planned.trials) if earlier else {}
        to_run = [trial for trial in planned.trials if outcomes.get(trial.trial_id, {}).get("status") != "done"]
        data = driver.load(planned, planned.trials)
        summarizers = {name: _plan_encoding(driver, planned, name, data, to_run) for name in settings.summarizers}
        train_seconds = _training_seconds(driver, planned, to_run, data)
    return {
        "name": settings.name,
        "synthetic": planned.study.is_synthetic,
        "splits": planned.study.splits.describe(),
        "tasks": planned.describe_tasks(),
        "trials": len(planned.trials),
        "trials_by_arm": dict(Counter(trial.arm for trial in planned.trials)),
        "trials_done": len(planned.trials) - len(to_run),
        "summarizers": summarizers,
        "hardware": hardware,
        "device": device,
        "estimated_training_seconds": train_seconds,
        "warnings": [
            _too_long(name, entry)
            for name, entry in summarizers.items()
            if entry["estimated_seconds"] > _LONG_ENCODING_SECONDS
        ],
    }


def _too_long(name: str, entry: dict[str, Any]) -> str:
    cheaper = "`kind: pooled` encodes each description only once and is far cheaper" if entry["kind"] == "text" else ""
    return (
        f"Encoding `{name}` would take about {format_duration(entry['estimated_seconds'])} on this hardware. "
        f"{cheaper or 'A smaller model is cheaper'}; or run on more GPUs."
    )


def _probe(driver: Driver, name: str, *arguments: Any) -> float:
    from cachedsum.distributed import workers

    def on_worker(*arguments: Any) -> float:
        from cachedsum.runs import probes  # keeps torch off the driver

        return getattr(probes, name)(*arguments)

    return workers.call(driver.hardware, on_worker, *arguments, driver.hardware.device)


def _plan_encoding(
    driver: Driver, planned: Plan, name: str, data: dict[str, TaskData], to_run: list[Trial]
) -> dict[str, Any]:
    encoding = workload.Encoding.of(planned, name, data, planned.trials)
    model, keys = encoding.cache.model, encoding.keys
    cached = encoding.cache.index(keys).keys
    missing: list[Passages] = workload.Encoding.of(planned, name, data, to_run).without(cached)
    seconds = _probe(driver, "encoding_seconds", model, missing) if missing else 0.0
    return {
        "kind": planned.study.sweep.summarizers[name].kind,
        "model": model.name,
        "revision": model.revision,
        "precision": model.precision,
        "distinct_texts": len(keys),
        "cached_texts": len(cached),
        "estimated_seconds": seconds and _START_UP_SECONDS + seconds / driver.hardware.encoders(),
    }


def _training_seconds(driver: Driver, planned: Plan, trials: list[Trial], data: dict[str, TaskData]) -> float:
    """Times an epoch of the cheapest and of the dearest trial, and places the others between them by their cost."""
    if not trials:
        return 0.0
    costs = np.array([workload.trial_cost(trial, planned.cohorts[trial.task]) for trial in trials])
    ends = [trials[costs.argmin()], trials[costs.argmax()]]
    timed = [_probe(driver, "epoch_seconds", trial, data[trial.task]) for trial in ends]
    settings, resources = planned.study.sweep.training, driver.resources
    # Early stopping ends a trial somewhere between these two.
    epochs = (min(settings.patience + 1, settings.max_epochs) * min(settings.max_epochs, 8 * settings.patience)) ** 0.5
    seconds = np.interp(costs, [costs.min(), costs.max()], np.array(timed)) * epochs + _TRIAL_OVERHEAD_SECONDS
    # Trials that share a GPU also share its time, so each GPU counts once.
    workers = driver.hardware.slots(resources.cpus_per_trial, 1)
    return float(_START_UP_SECONDS + max(seconds.sum() / workers, seconds.max()))
