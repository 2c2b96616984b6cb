"""The questions that a report asks of one task, each a family of comparisons that is adjusted together."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .by_fold import combined, values_of
from .comparison import (
    MARGIN,
    Lengths,
    Selection,
    adjust,
    compare_pairs,
    describe,
    gap_closed,
    held_out_scores,
    pair_up,
)
from .manifest import Task
from .run import SETTINGS, Run, load
from .wording import ALL, axis_statement, control_name

DESIGN_AXES = ("summarizer", "S", "integration", "source", "refresh_hours")
_HISTORY_GROUPS = 4
_SMALLEST_HISTORY_GROUP = 20


@dataclass(frozen=True)
class Question:
    a: Selection
    b: Selection
    columns: dict[str, Any]
    """Columns that place the comparison in its family, such as N."""
    history: Lengths | None = None


class Criterion(NamedTuple):
    """The score on `tuning` by which models are chosen. `sign` is -1 if lower is better."""

    name: str
    column: str
    sign: int


class Findings:
    """A task's comparisons. Each family is a data frame with one row per comparison that has a complete pair."""

    def __init__(self, run: Any, task: str | None = None, margin: float = MARGIN) -> None:
        self.run: Run = load(run)
        self.task, self.margin = self.run.task(task), margin
        self.record: Task = self.run.manifest["tasks"][self.task]
        self.measure = self.run.measure(self.task)
        self.scaled_margin = self.measure.scaled(margin)
        self.folds = [Findings(fold, self.task, margin) for fold in self.run.folds]
        """Each makes its own choices. The comparisons here pool their held-out predictions."""
        self.criterion = self.criterion_of(self.run.select(task=self.task))
        self.varied_settings = [axis for axis in SETTINGS if len(self.run.values(axis, task=self.task)) > 1]
        self.varied = [axis for axis in DESIGN_AXES if len(self.values(axis)) > 1] + self.varied_settings

    def trials(self, **axes: Any) -> pd.DataFrame:
        """The task's finished trials with these values, pooled over any folds."""
        trials = self.run.pooled(task=self.task, **axes)
        if self.folds:
            trials = trials.assign(**{self.measure.column: held_out_scores(self.run, self.task, trials.trial_id)})
        return trials

    @cached_property
    def done(self) -> pd.DataFrame:
        return self.trials()

    def values(self, axis: str, arm: str = "cached") -> list[Any]:
        return self.run.values(axis, task=self.task, arm=arm)

    def criterion_of(self, trials: pd.DataFrame) -> Criterion:
        """The task's measure on `tuning`, or the loss where none of these trials has that."""
        column = f"tuning_{self.measure.column}"
        if trials[column].notna().any():
            return Criterion(self.measure.name, column, self.measure.sign)
        return Criterion("loss", "tuning_loss", -1)

    def _ranked(self, selection: Selection, axes: list[str]) -> list[dict[str, Any]]:
        """The selection with each combination of values of these axes, best on `tuning` first."""
        trials = self.trials(**selection)
        if trials.empty or not axes:
            return []
        _, column, sign = self.criterion
        # Ranked within each N and seed, so that a configuration gains nothing by lacking the hard ones.
        advantage = sign * (trials[column] - trials.groupby(["N", "seed"])[column].transform("mean"))
        means = trials.assign(advantage=advantage).groupby(axes).advantage.mean()
        ranked = means.sort_values(ascending=False, kind="stable").reset_index()
        return [{**selection, **values} for values in ranked[axes].to_dict("records")]

    @cached_property
    def _ranking(self) -> list[dict[str, Any]]:
        return [] if self.run.is_search else self._ranked({"arm": "cached"}, [*DESIGN_AXES, *self.varied_settings])

    def tuned(self, **selection: Any) -> dict[str, Any]:
        """The baseline or an oracle with the settings that are best for it, so that it is a fair opponent."""
        if self.folds:
            return combined([fold.tuned(**selection) for fold in self.folds])
        return next(iter(self._ranked(selection, self.varied_settings)), selection)

    @cached_property
    def baseline(self) -> dict[str, Any]:
        return self.tuned(arm="baseline")

    def oracle_events(self, n: int, size: int) -> int:
        return self.run.manifest["sweep"]["oracle"]["max_events"] if size == ALL else n + size

    @cached_property
    def best(self) -> dict[str, Any] | None:
        """The cached configuration with the best mean `tuning` score over N and seeds."""
        if self.folds:
            of_folds = [fold.best for fold in self.folds if fold.best]
            return combined(of_folds) if len(of_folds) == len(self.folds) else None
        return self._ranking[0] if self._ranking else None

    @property
    def best_summarizer(self) -> str:
        return str(self.best["summarizer"]) if self.best else ""

    @cached_property
    def best_by_summarizer(self) -> dict[str, dict[str, Any]]:
        best: dict[str, dict[str, Any]] = {}
        if self.folds:
            of_folds = [fold.best_by_summarizer for fold in self.folds]
            names = [name for name in of_folds[0] if all(name in fold for fold in of_folds)]
            best = {self.best_summarizer: self.best} if self.best else {}
            return best | {name: combined([fold[name] for fold in of_folds]) for name in names}
        for configuration in self._ranking:
            best.setdefault(configuration["summarizer"], configuration)
        return best

    @cached_property
    def main_models(self) -> dict[str, dict[str, Any]]:
        """By arm: the baseline, the best cached configuration and the longest oracle, as far as the run has them."""
        oracles = [self.tuned(arm="oracle", S=size) for size in self.values("S", "oracle")[-1:]]
        return {model["arm"]: model for model in (self.baseline, self.best, *oracles) if model}

    @cached_property
    def oracle_cells(self) -> list[tuple[int, int]]:
        """The N and S of each oracle."""
        oracles = self.run.select(None, task=self.task, arm="oracle")
        cells = set(zip(oracles.N.tolist(), oracles.S.tolist(), strict=True))
        return sorted(cells, key=lambda cell: (cell[1] == ALL, cell))

    @cached_property
    def gain(self) -> pd.DataFrame:
        """Each summarizer's best configuration against the baseline, by N."""
        questions = (
            Question(best | {"N": n}, self.baseline, {"N": n, "summarizer": summarizer})
            for summarizer, best in self.best_by_summarizer.items()
            for n in self.values("N")
        )
        return self._family("gain by N", questions)

    @cached_property
    def average_gain(self) -> pd.DataFrame:
        """All cached configurations together against the baseline, by N. No configuration is chosen for it."""
        values = self.values("N") if self.varied and not self.run.is_search else ()
        questions = (Question({"arm": "cached", "N": n}, {"arm": "baseline"}, {"N": n}) for n in values)
        return self._family("average gain by N", questions)

    @cached_property
    def design(self) -> pd.DataFrame:
        """Every two values of each design axis, averaged over all else."""
        return self._family("design choices", self._contrasts(self.varied, [{}]))

    @cached_property
    def design_by_n(self) -> pd.DataFrame:
        axes = [axis for axis in self.varied if axis in ("integration", "source", "refresh_hours")]
        return self._family("design choices by N", self._contrasts(axes, [{"N": n} for n in self.values("N")]))

    @cached_property
    def oracle(self) -> pd.DataFrame:
        """The oracle against the baseline, and against the best cached configuration."""
        questions = (
            Question(self.tuned(arm="oracle", S=s) | {"N": n}, other, {"N": n, "S": s, "against": other["arm"]})
            for n, s in self.oracle_cells
            for other in filter(None, [self.baseline, self.best])
        )
        return self._family("oracle", questions)

    @cached_property
    def gap_closed(self) -> pd.DataFrame:
        rows = []
        for n, s in self.oracle_cells:
            at, oracle = {"task": self.task, "N": n}, self.tuned(arm="oracle", S=s)
            if self.best and (closed := gap_closed(self.run, self.best | at, self.baseline | at, oracle | at)):
                rows.append({"N": n, "oracle_events": self.oracle_events(n, s), **closed})
        return pd.DataFrame(rows)

    @cached_property
    def by_history(self) -> pd.DataFrame:
        """The best configuration's gain at the smallest N, in groups of label rows by the length of their history."""
        if self.best is None:
            return pd.DataFrame()
        lengths = self.run.held_out(self.task).history_length.to_numpy()
        groups = int(np.clip(len(lengths) // _SMALLEST_HISTORY_GROUP, 1, _HISTORY_GROUPS))
        # Rounded to two digits, so that a boundary does not reveal one patient's history length.
        inner = {float(f"{edge:.2g}") for edge in np.quantile(lengths, np.arange(1, groups) / groups)}
        edges = [0, *sorted(edge for edge in inner if lengths.min() < edge <= lengths.max()), np.inf]
        n = self.values("N")[0]
        questions = (
            Question(self.best | {"N": n}, self.baseline, {"N": n, "history": _describe_lengths(*span)}, span)
            for span in itertools.pairwise(edges)
            if len(edges) > 2 and ((span[0] <= lengths) & (lengths < span[1])).any()
        )
        return self._family("gain by history length", questions)

    @cached_property
    def controls(self) -> pd.DataFrame:
        """Each summarizer's best configuration against each control, and its shuffled copy against the baseline."""
        arms = self.run.controls
        questions: list[Question] = []
        for (summarizer, best), n in itertools.product(self.best_by_summarizer.items(), self.values("N")):
            cached, place = best | {"N": n}, {"N": n, "summarizer": summarizer}
            for arm in arms:
                questions += self._against_control(cached, arm, place)
            if "shuffled" in arms:
                names = {"comparison": "Shuffled summary against the baseline", "against": None}
                questions.append(Question(cached | {"arm": "shuffled"}, self.baseline, place | names))
        return self._family("controls", questions)

    def _against_control(self, cached: dict[str, Any], arm: str, place: dict[str, Any]) -> Iterable[Question]:
        """One question for each of the control's lags, or a single one if it has none."""
        model, control = cached, {"arm": arm}
        if self.values("summarizer", arm):  # the control repeats cached trials with one thing changed
            sources = self.values("source", arm)
            if not values_of(cached["source"]) <= set(sources):  # for example, only a recent summary can be stale
                model = cached | {"source": sources[0]}
            if not values_of(cached["refresh_hours"]) <= set(self.values("refresh_hours", arm)):  # nor a scheduled one
                model = model | {"refresh_hours": 0}
            control = model | control
        for lag in self.values("lag", arm) or [None]:
            name = control_name(arm, lag)
            names: dict[str, Any] = {"comparison": f"Summary against {name}", "against": name}
            if model != cached:  # the answer speaks of the best configuration alone
                names = {"comparison": f"The {_other_summary(model, cached)} against {name}", "against": None}
            yield Question(model, control if lag is None else control | {"lag": lag}, place | names)

    @cached_property
    def search(self) -> pd.DataFrame:
        """The winners against each other, against their cells with default settings, and against oracles."""
        cached, baseline = ({"arm": arm, "stage": "winner"} for arm in ("cached", "baseline"))
        asked: list[tuple[Selection, Selection, str]] = [(cached, baseline, "the baseline winner")]
        asked += [(winner, winner | {"stage": "default"}, "default settings") for winner in (cached, baseline)]
        for n, s in self.oracle_cells:
            oracle = {"arm": "oracle", "stage": "default", "N": n, "S": s}
            asked.append((cached, oracle, f"an oracle of {self.oracle_events(n, s):,} events"))
        questions = (Question(a, b, {"comparison": f"The {a['arm']} winner against {name}"}) for a, b, name in asked)
        return self._family("search", questions)

    def comparisons(self, of_chosen_model: pd.DataFrame | None = None) -> pd.DataFrame:
        families = [self.search]
        if not self.run.is_search:
            families = [self.gain, self.average_gain, self.design, self.design_by_n, self.oracle, self.by_history]
            families.append(self.controls)
        families += [] if of_chosen_model is None else [of_chosen_model]
        frame = pd.concat([family for family in families if len(family)] or [_NO_COMPARISONS], ignore_index=True)
        return frame.astype({axis: "Int64" for axis in ("N", "S") if axis in frame})

    def _contrasts(self, axes: list[str], places: list[dict[str, Any]]) -> Iterable[Question]:
        """Every two values of each axis, at each of the places, such as {"N": 8}."""
        arm = "cached" if self.values("summarizer") else "baseline"
        for axis, place in itertools.product(axes, places):
            values = self.values(axis, arm)
            for first, second in itertools.combinations(reversed(values) if axis == "S" else values, 2):
                a, b = ({"arm": arm, axis: value} | place for value in (first, second))
                names = {"first": axis_statement(axis, first), "second": axis_statement(axis, second)}
                yield Question(a, b, {"axis": axis, **names, **place})

    def _family(self, name: str, questions: Iterable[Question]) -> pd.DataFrame:
        columns, results = [], []
        for question in questions:
            pairs = pair_up(self.run, {**question.a, "task": self.task}, question.b)
            if len(pairs):
                names = describe(question.a), describe(question.b)
                columns.append(question.columns)
                results.append(compare_pairs(self.run, pairs, *names, self.margin, question.history))
        family = {"task": self.task, "family": name, "family_size": sum(not result.test.declines for result in results)}
        return pd.DataFrame(
            family | result.to_dict() | place | result.paper_protocol(len(results))
            for result, place in zip(adjust(results), columns, strict=True)
        )


_NO_COMPARISONS = pd.DataFrame(
    columns=["task", "family", "a", "b", "estimate", "ci_low", "ci_high", "p_value", "p_adjusted", "verdict"]
)


def _other_summary(model: Selection, best: Selection) -> str:
    return f"{model['source']} summary" + (
        " without a schedule" if model["refresh_hours"] != best["refresh_hours"] else ""
    )


def _describe_lengths(low: float, high: float) -> str:
    if high == np.inf:
        return f"{low:,.0f} or more"
    return f"under {high:,.0f}" if low == 0 else f"{low:,.0f} to {high - 1:,.0f}"
