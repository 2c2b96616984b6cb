"""`cachedsum plan`: check a sweep and its data, and estimate what running it would cost."""

import itertools
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cachedsum.base.progress import Reporter, format_duration
from cachedsum.base.storage import PathLike
from cachedsum.commands import steps
from cachedsum.config.sweep_file import Overrides, SweepOrFile, load_sweep
from cachedsum.data.cohort import TaskData
from cachedsum.data.folds import TaskFold
from cachedsum.distributed.cluster import Cluster
from cachedsum.runs.advice import pointless_cells, too_small_to_test
from cachedsum.runs.costs import trial_cost
from cachedsum.runs.folder import RunFolder
from cachedsum.runs.open_sweep import OpenSweep
from cachedsum.runs.outcome import PENDING
from cachedsum.runs.plan import Plan
from cachedsum.runs.trials import Trial
from cachedsum.summaries.store import keys_of, not_yet_encoded

if TYPE_CHECKING:
    from analysis.manifest import Task
    from cachedsum.distributed.stages import Workers

_LONG_ENCODING_SECONDS = 3_600
_START_UP_SECONDS = 10
_TRIAL_OVERHEAD_SECONDS = 0.2


def plan(
    sweep: SweepOrFile,
    out: PathLike | None = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Check the sweep and its data, and say what `run` would do. The result is what `plan --json` prints.

    It prepares the data, which `run` then finds in the cache, and writes nothing to `out`.
    """
    loaded = load_sweep(sweep, overrides)
    folder, earlier = steps.earlier_run(loaded, out)
    opened = OpenSweep.open(loaded, earlier, folder.root)
    with Cluster.for_sweep(opened, address, Reporter(quiet)) as cluster:
        workers = cluster.start()
        precision = steps.choose_precision(opened, earlier, cluster)
        cohorts = steps.prepare(opened, cluster)
        planned = Plan(opened, cohorts, steps.audit(opened, cohorts, cluster), precision)

        trials = _expected_trials(planned, folder if earlier else None)
        to_run = [trial for trial, is_done in trials if not is_done]
        to_summarise = to_run + [trial for search in planned.searches if to_run for trial in search.candidates()]
        data = steps.load_events(planned, cluster)
        summarizers = {name: _summarizer_cost(workers, planned, name, data, to_summarise) for name in planned.stores}
        described = {task: planned.describe(task) for task in opened.labels}
        pointless = (pointless_cells(task, cohorts[opened.first_fold(task)], loaded) for task in described)
        warnings = [too_small_to_test(task, about) for task, about in described.items()]
        warnings += [_too_long(name, cost) for name, cost in summarizers.items()]
        return {
            "name": loaded.name,
            "synthetic": opened.is_synthetic,
            "splits": opened.describe_splits(),
            "folds": loaded.folds,
            "tasks": {task: _without_patients(about) for task, about in described.items()},
            "stops_run": planned.leakage_objection,
            "trials": len(trials),
            "trials_by_arm": dict(Counter("search" if trial.stage == "search" else trial.arm for trial, _ in trials)),
            "trials_done": len(trials) - len(to_run),
            "pointless_cells": list(itertools.chain(*pointless)),
            "summarizers": summarizers,
            "hardware": str(workers.hardware),
            "device": workers.hardware.device,
            "estimated_training_seconds": _training_seconds(workers, planned, to_run, data),
            "warnings": list(filter(None, warnings)),
        }


def _without_patients(about: "Task") -> dict[str, Any]:
    """A rare class's name, or the median of a numeric label, can be one patient's."""
    splits = {
        name: {key: value for key, value in split.items() if key != "class_subjects"}
        for name, split in about["splits"].items()
    }
    shown = {key: value for key, value in about.items() if key not in ("folds", "subjects_key")}
    return shown | {"label": {"kind": about["label"]["kind"]}, "splits": splits}


def _expected_trials(planned: Plan, folder: RunFolder | None) -> list[tuple[Trial, bool]]:
    """Each trial, and whether it is done. Candidates stand in for what a search has yet to draw or to choose."""
    trials, taken = list(planned.trials), {trial.trial_id for trial in planned.trials}
    outcomes = (
        folder.outcomes(trial_id for search in planned.searches for trial_id in search.trial_ids) if folder else {}
    )
    for search in planned.searches:
        stand_ins = itertools.cycle(search.candidates())
        trials += [replace(next(stand_ins), trial_id=trial_id, stage="search") for trial_id in search.trial_ids]
        trials += search.finalists(outcomes, taken) or itertools.islice(stand_ins, 2 * len(search.sweep.grid.seed))
    outcomes |= folder.outcomes(taken) if folder else {}
    return [(trial, outcomes.get(trial.trial_id, PENDING).status in ("done", "pruned")) for trial in trials]


def _too_long(name: str, entry: dict[str, Any]) -> str | None:
    if entry["estimated_seconds"] <= _LONG_ENCODING_SECONDS:
        return None
    if not entry["model"]:
        return f"Computing `{name}` would take about {format_duration(entry['estimated_seconds'])} on this hardware."
    cheaper = "`kind: pooled` encodes each description only once and is far cheaper" if entry["kind"] == "text" else ""
    return (
        f"Encoding `{name}` would take about {format_duration(entry['estimated_seconds'])} on this hardware. "
        f"{cheaper or 'A smaller model is cheaper'}; or run on more GPUs."
    )


def _probe(workers: "Workers", name: str, *arguments: Any) -> float:
    def on_worker(*arguments: Any) -> float:
        from cachedsum.runs import probes  # keeps torch off the driver

        return getattr(probes, name)(*arguments)

    return workers.call(on_worker, *arguments, workers.hardware.device)


def _summarizer_cost(
    workers: "Workers", planned: Plan, name: str, data: dict[TaskFold, TaskData], to_run: list[Trial]
) -> dict[str, Any]:
    store, hardware, seconds = planned.stores[name], workers.hardware, 0.0
    every, needed = planned.needs(name, planned.possible_trials), planned.needs(name, to_run)
    files, present = store.files(data, every), store.folder.files(".npz")
    cost: dict[str, Any] = {"kind": store.summarizer.settings.kind, "model": None}
    cost["distinct_texts"] = planned.count_summaries(files.values())
    cost["cached_texts"] = planned.count_summaries(need for file, need in files.items() if file in present)
    if missing := [need for file, need in store.files(data, needed).items() if file not in present]:
        each = _probe(workers, "computing_seconds", store.summarizer, missing[0], planned.histories[missing[0].task])
        seconds += each * max(len(missing) / hardware.slots(1, 1 / 8), 1)
    if store.texts:
        model, keys = store.texts.model, keys_of(store.passages(data, every))
        cached = store.texts.index(keys).keys
        cost |= {"model": model.name, "revision": model.revision, "precision": model.precision}
        cost |= {"distinct_texts": len(keys), "cached_texts": len(cached)}
        if passages := not_yet_encoded(store.passages(data, needed), cached):
            seconds += _probe(workers, "encoding_seconds", model, passages) / hardware.encoders()
    return cost | {"estimated_seconds": seconds and _START_UP_SECONDS + seconds}


def _training_seconds(workers: "Workers", planned: Plan, trials: list[Trial], data: dict[TaskFold, TaskData]) -> float:
    """Times an epoch of the quickest and of the slowest trial, and places the others between them by their cost."""
    if not trials:
        return 0.0
    networks = [trial for trial in trials if trial.has_network] or planned.trials[:1]
    costs = [trial_cost(trial, planned.cohorts[trial.task_fold]) for trial in networks]
    ends = [networks[np.argmin(costs)], networks[np.argmax(costs)]]
    timed = [_probe(workers, "epoch_seconds", trial, data[trial.task_fold]) for trial in ends]
    every = [trial_cost(trial, planned.cohorts[trial.task_fold]) for trial in trials]
    seconds = np.interp(every, [min(costs), max(costs)], np.array(timed)) * list(map(_expected_epochs, trials))
    seconds += _TRIAL_OVERHEAD_SECONDS
    # Trials that share a GPU also share its time, so each GPU counts once.
    at_once = workers.hardware.slots(workers.hardware.wanted.cpus_per_trial, 1)
    return float(_START_UP_SECONDS + max(seconds.sum() / at_once, seconds.max()))


def _expected_epochs(trial: Trial) -> float:
    """Early stopping ends a trial somewhere between two bounds, and ASHA ends most search trials at about half that."""
    settings = trial.training
    epochs = (min(settings.patience + 1, settings.max_epochs) * min(settings.max_epochs, 8 * settings.patience)) ** 0.5
    return epochs / 2 if trial.stage == "search" else epochs
