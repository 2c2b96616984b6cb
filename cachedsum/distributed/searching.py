"""Running a search: Optuna draws the trials, and ASHA stops the poor ones early.

Neither is restored from a pickle. Both are told the recorded trials again, which also lets a search take more.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import optuna
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from cachedsum.config.sweep import Range
from cachedsum.distributed.monitor import Monitor
from cachedsum.distributed.trainable import WORST_SCORE
from cachedsum.distributed.tuning import TrialRunner
from cachedsum.runs.outcome import Outcome, Point
from cachedsum.runs.search import Search

GRACE_EPOCHS, REDUCTION = 2, 3
"""After 2, 6, 18, ... epochs, a trial goes on only if it is among the best third of those that got so far."""

_ROUNDS = 5  # at least this many trials run one after another, so that Optuna has results to learn from
_OBJECTIVE: dict[str, Any] = {"metric": "score", "mode": "max"}


def _distribution(name: str, values: list[Any] | Range) -> optuna.distributions.BaseDistribution:
    if isinstance(values, Range):
        return optuna.distributions.FloatDistribution(values.min, values.max, log=name == "learning_rate")
    return optuna.distributions.CategoricalDistribution(values)


class _Searcher(OptunaSearch):
    """Gives each point that Optuna draws the next free trial id."""

    def __init__(self, search: Search, spent: Mapping[str, Outcome], run_folder: str) -> None:
        space = {name: _distribution(name, values) for name, values in search.space.items()}
        # With the seed of its first call, a resumed search would draw its first points again.
        super().__init__(space, sampler=optuna.samplers.TPESampler(seed=len(spent), constant_liar=True), **_OBJECTIVE)
        self._search, self._run_folder = search, run_folder
        self.free = [trial_id for trial_id in search.trial_ids if trial_id not in spent]
        self.points: dict[str, Point] = {}
        for outcome in spent.values():
            self.add_evaluated_point(outcome.point or {}, outcome.score or 0.0)

    def suggest(self, trial_id: str) -> dict[str, Any]:
        our_id = self.free[len(self.points)]
        self.points[our_id] = point = super().suggest(trial_id) or {}
        return self._search.trial(our_id, point).row() | {"run_folder": self._run_folder}


class _SearchMonitor(Monitor):
    def __init__(self, searcher: _Searcher, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._searcher = searcher
        self._epochs: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        self._scores: dict[str, float] = {}

    def on_trial_result(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: Any, **_: Any) -> None:
        self._epochs[trial.config["trial_id"]] |= {record["epoch"]: record for record in result["new_epochs"]}
        self._scores[trial.config["trial_id"]] = result["score"]
        super().on_trial_result(iteration, trials, trial, result)

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        """A trial that ASHA has stopped ends without an outcome of its own."""
        history = list(self._epochs[trial.config["trial_id"]].values())
        if history and "stop_run" not in trial.last_result:
            best = max(history, key=lambda record: record["score"])
            scores = {key: value for key, value in best.items() if key.startswith("tuning_")}
            outcome = Outcome("pruned", epochs=len(history), train_seconds=sum(epoch["seconds"] for epoch in history))
            self.finish(trial.config["trial_id"], outcome.with_scores(scores))

    def finish(self, trial_id: str, outcome: Outcome) -> None:
        if outcome.status != "failed":  # a failure is no result, and its place is drawn again in the next run
            point, score = self._searcher.points[trial_id], self._scores.get(trial_id, WORST_SCORE)
            outcome = replace(outcome, point=point, score=score, history=list(self._epochs[trial_id].values()))
        super().finish(trial_id, outcome)


def _scheduler(search: Search, spent: Mapping[str, Outcome]) -> ASHAScheduler:
    epochs = search.space.get("max_epochs") or [search.sweep.training.max_epochs]
    assert isinstance(epochs, list)
    # At `max_t` ASHA stops every trial, before it could report its outcome.
    beyond = max(*epochs, GRACE_EPOCHS) + 1
    scheduler = ASHAScheduler(
        "epoch", max_t=beyond, grace_period=GRACE_EPOCHS, reduction_factor=REDUCTION, **_OBJECTIVE
    )
    for trial_id, outcome in spent.items():
        earlier: Any = SimpleNamespace(trial_id=trial_id)
        scheduler.on_trial_add(earlier, earlier)
        for epoch in outcome.history or ():
            scheduler.on_trial_result(earlier, earlier, epoch)
    return scheduler


def run_search(search: Search, runner: TrialRunner) -> tune.ResultGrid:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    record, spent = runner.record, search.spent(runner.record.outcomes)
    searcher = _Searcher(search, spent, str(record.folder.root))
    # One share for all, that of the largest trial, lets every trial reuse the actor of the one before.
    largest = {name: values.max if isinstance(values, Range) else values[-1] for name, values in search.space.items()}
    share = runner.gpu_share(search.trial("", largest))
    concurrency = min(runner.slots(share), max(len(search.trial_ids) // _ROUNDS, 2), len(searcher.free))
    with runner.reporter.progress(f"Searching {search.task}, {search.arm}", len(searcher.free)) as progress:
        return runner.fit(
            _SearchMonitor(searcher, progress, dict.fromkeys(searcher.free, 1.0), runner.hardware, record),
            dict.fromkeys(searcher.free, share),
            concurrency,
            {},
            search_alg=searcher,
            scheduler=_scheduler(search, spent),
            max_concurrent_trials=concurrency,
        )
