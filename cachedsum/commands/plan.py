"""Checking a sweep, and estimating what running it would cost."""

import itertools
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from cachedsum.base.progress import Reporter, format_duration
from cachedsum.commands.run import Folder, earlier_run
from cachedsum.commands.steps import Driver
from cachedsum.config.sweep_file import Overrides, SweepSource, load_sweep
from cachedsum.data.cohort import TaskData
from cachedsum.encoder.passages import Passages
from cachedsum.runs import workload
from cachedsum.runs.advice import pointless_cells
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.plan import Plan
from cachedsum.runs.study import Study
from cachedsum.runs.trials import Trial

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
        trials = _expected_trials(planned, folder if earlier else None)
        to_run = [trial for trial, is_done in trials if not is_done]
        needing = to_run + [own for search in planned.searches if to_run for own in planned.candidates(search)]
        data = driver.load(planned)
        summarizers = {
            name: (_plan_encoding if name in planned.caches else _plan_computing)(driver, planned, name, data, needing)
            for name in settings.summarizers
        }
        train_seconds = _training_seconds(driver, planned, to_run, data)
    return {
        "name": settings.name,
        "synthetic": planned.study.is_synthetic,
        "splits": planned.study.splits.describe(),
        "tasks": {task: _without_patients(about) for task, about in planned.describe_tasks().items()},
        "stops_run": planned.leakage_objection,
        "trials": len(trials),
        "trials_by_arm": dict(Counter("search" if own.stage == "search" else own.arm for own, _ in trials)),
        "trials_done": len(trials) - len(to_run),
        "pointless_cells": [
            own for task, cohort in planned.cohorts.items() for own in pointless_cells(task, cohort, settings)
        ],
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


def _without_patients(about: dict[str, Any]) -> dict[str, Any]:
    """A rare class's name, or the median of a numeric label, can be one patient's."""
    splits = {
        name: {key: value for key, value in split.items() if key != "class_subjects"}
        for name, split in about["splits"].items()
    }
    return about | {"label": {"kind": about["label"]["kind"]}, "splits": splits}


def _expected_trials(planned: Plan, folder: RunFolder | None) -> list[tuple[Trial, bool]]:
    """Each trial, and whether it is done. Candidates stand in for what a search has yet to draw or to choose."""
    trials, searched = list(planned.trials), [own for search in planned.searches for own in search.trial_ids]
    outcomes, taken = folder.outcomes(searched) if folder else {}, {trial.trial_id for trial in trials}
    for search in planned.searches:
        stand_ins = itertools.cycle(planned.candidates(search))
        trials += [replace(next(stand_ins), trial_id=trial_id, stage="search") for trial_id in search.trial_ids]
        trials += search.finalists(outcomes, taken) or itertools.islice(stand_ins, 2 * len(search.sweep.grid.seed))
    outcomes |= folder.outcomes(taken) if folder else {}
    return [(own, outcomes.get(own.trial_id, {}).get("status") in ("done", "pruned")) for own in trials]


def _too_long(name: str, entry: dict[str, Any]) -> str:
    if not entry["model"]:
        return f"Computing `{name}` would take about {format_duration(entry['estimated_seconds'])} on this hardware."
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
    encoding = workload.Encoding.of(planned, name, data, planned.possible)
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


def _plan_computing(
    driver: Driver, planned: Plan, name: str, data: dict[str, TaskData], to_run: list[Trial]
) -> dict[str, Any]:
    store = planned.stores[name]
    every, needed = (
        workload.computations(store, data, (own for own in trials if own.summarizer == name))
        for trials in (planned.possible, to_run)
    )
    sizes = {
        file: int(planned.cohorts[own.task].has_window(own.window).sum()) for file, own in every.items() if own.window
    }
    present, seconds = store.folder.files(".npz"), 0.0
    if missing := [trial for file, trial in needed.items() if file not in present]:
        each = _probe(driver, "computing_seconds", store.summarizer, missing[0], data[missing[0].task])
        seconds = _START_UP_SECONDS + each * max(len(missing) / driver.hardware.slots(1, 1 / 8), 1)
    return {
        "kind": planned.study.sweep.summarizers[name].kind,
        "model": None,
        "distinct_texts": sum(sizes.values()),
        "cached_texts": sum(size for file, size in sizes.items() if file in present),
        "estimated_seconds": seconds,
    }


def _training_seconds(driver: Driver, planned: Plan, trials: list[Trial], data: dict[str, TaskData]) -> float:
    """Times an epoch of the cheapest and of the dearest trial, and places the others between them by their cost."""
    if not trials:
        return 0.0
    networks = [trial for trial in trials if trial.has_network] or planned.trials[:1]
    costs = [workload.trial_cost(trial, planned.cohorts[trial.task]) for trial in networks]
    ends = [networks[np.argmin(costs)], networks[np.argmax(costs)]]
    timed = [_probe(driver, "epoch_seconds", trial, data[trial.task]) for trial in ends]
    every = [workload.trial_cost(trial, planned.cohorts[trial.task]) for trial in trials]
    seconds = np.interp(every, [min(costs), max(costs)], np.array(timed)) * list(map(_expected_epochs, trials))
    seconds += _TRIAL_OVERHEAD_SECONDS
    resources = driver.resources
    # Trials that share a GPU also share its time, so each GPU counts once.
    workers = driver.hardware.slots(resources.cpus_per_trial, 1)
    return float(_START_UP_SECONDS + max(seconds.sum() / workers, seconds.max()))


def _expected_epochs(trial: Trial) -> float:
    """Early stopping ends a trial somewhere between two bounds, and ASHA ends most search trials at about half that."""
    settings = trial.training
    epochs = (min(settings.patience + 1, settings.max_epochs) * min(settings.max_epochs, 8 * settings.patience)) ** 0.5
    return epochs / 2 if trial.stage == "search" else epochs
