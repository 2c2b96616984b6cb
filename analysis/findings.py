"""The questions that a report asks of one task, each a family of comparisons that is adjusted together."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .comparison import (
    MARGIN,
    MIRRORING_CONTROLS,
    Comparison,
    Lengths,
    Selection,
    adjust,
    compare_pairs,
    describe,
    gap_closed,
    pair_up,
)
from .run import SETTINGS, Run, load
from .wording import ALL, axis_statement

DESIGN_AXES = ("summarizer", "S", "integration", "source")
_CONTROL_NAMES = {
    "shuffled": "another subject's summary",
    "no_tail": "the summary with no tail",
    "stale": "a summary that is {lag} events stale",
    "logistic": "a linear model of the whole history",
    "trees": "boosted trees on the whole history",
}
_HISTORY_GROUPS = 4
_SMALLEST_HISTORY_GROUP = 20


@dataclass(frozen=True)
class Question:
    a: Selection
    b: Selection
    about: dict[str, Any]
    """Columns that place the comparison in its family, such as N."""
    history: Lengths | None = None


class Findings:
    """A task's comparisons. Each family is a data frame with one row per comparison that has a complete pair."""

    def __init__(self, run: Any, task: str | None = None, margin: float = MARGIN) -> None:
        self.run: Run = load(run)
        self.task, self.margin = self.run.task(task), margin
        self.measure = self.run.measure(self.task)
        self.planned = self.run.select(None, task=self.task)
        self.done = self.run.select(task=self.task)

    @property
    def scaled_margin(self) -> float:
        return self.measure.scaled(self.margin)

    def values(self, axis: str, arm: str = "cached") -> list[Any]:
        """The planned values of an axis: numbers in rising order, names in the sweep's."""
        values = self.planned[self.planned.arm == arm][axis].dropna().unique().tolist()
        return sorted(values, key=lambda own: (own == ALL, own)) if axis in ("N", "S", "lag", *SETTINGS) else values

    @cached_property
    def varied_settings(self) -> list[str]:
        return [axis for axis in SETTINGS if self.planned[axis].nunique() > 1]

    @cached_property
    def varied(self) -> list[str]:
        return [axis for axis in DESIGN_AXES if len(self.values(axis)) > 1] + self.varied_settings

    def criterion_of(self, trials: pd.DataFrame) -> tuple[str, int]:
        """The column that chooses among these trials, and -1 if lower is better."""
        column = f"tuning_{self.measure.column}"
        return (column, self.measure.sign) if trials[column].notna().any() else ("tuning_loss", -1)

    @property
    def tuning_criterion(self) -> str:
        return self.criterion_of(self.done)[0]

    @property
    def tuning_name(self) -> str:
        return "loss" if self.tuning_criterion == "tuning_loss" else self.measure.name

    def _ranked(self, selection: Selection, axes: list[str]) -> list[dict[str, Any]]:
        """The selection with each combination of values of these axes, best on `tuning` first."""
        trials = self.run.select(task=self.task, **selection)
        if trials.empty or not axes:
            return []
        column, sign = self.criterion_of(self.done)
        # Ranked within each N and seed, so that a configuration gains nothing by lacking the hard ones.
        advantage = sign * (trials[column] - trials.groupby(["N", "seed"])[column].transform("mean"))
        means = trials.assign(advantage=advantage).groupby(axes).advantage.mean()
        ranked = means.sort_values(ascending=False, kind="stable").reset_index()
        return [{**selection, **own} for own in ranked[axes].to_dict("records")]

    @cached_property
    def _ranking(self) -> list[dict[str, Any]]:
        return [] if self.run.is_search else self._ranked({"arm": "cached"}, [*DESIGN_AXES, *self.varied_settings])

    def tuned(self, **selection: Any) -> dict[str, Any]:
        """The baseline or an oracle with the settings that are best for it, so that it is a fair opponent."""
        return next(iter(self._ranked(selection, self.varied_settings)), selection)

    @cached_property
    def baseline(self) -> dict[str, Any]:
        return self.tuned(arm="baseline")

    def oracle_events(self, n: int, size: int) -> int:
        return self.run.manifest["sweep"]["oracle"]["max_events"] if size == ALL else n + size

    @property
    def best(self) -> dict[str, Any] | None:
        """The cached configuration with the best mean `tuning` score over N and seeds."""
        return self._ranking[0] if self._ranking else None

    @cached_property
    def best_by_summarizer(self) -> dict[str, dict[str, Any]]:
        best: dict[str, dict[str, Any]] = {}
        for configuration in self._ranking:
            best.setdefault(configuration["summarizer"], configuration)
        return best

    @cached_property
    def oracle_cells(self) -> list[tuple[int, int]]:
        oracles = self.planned[self.planned.arm == "oracle"]
        return sorted(
            set(zip(oracles.N.tolist(), oracles.S.tolist(), strict=True)), key=lambda own: (own[1] == ALL, own)
        )

    @cached_property
    def gain(self) -> pd.DataFrame:
        """Each summarizer's best configuration against the baseline, by N."""
        return self._family(
            "gain by N",
            (
                Question(best | {"N": n}, self.baseline, {"N": n, "summarizer": summarizer})
                for summarizer, best in self.best_by_summarizer.items()
                for n in self.values("N")
            ),
        )

    @cached_property
    def average_gain(self) -> pd.DataFrame:
        """All cached configurations together against the baseline, by N. No choice enters it."""
        values = self.values("N") if self.varied and not self.run.is_search else ()
        questions = (Question({"arm": "cached", "N": n}, {"arm": "baseline"}, {"N": n}) for n in values)
        return self._family("average gain by N", questions)

    @cached_property
    def design(self) -> pd.DataFrame:
        """Every two values of each design axis, averaged over all else."""
        return self._family("design choices", (own for axis in self.varied for own in self._contrasts(axis, {})))

    @cached_property
    def design_by_n(self) -> pd.DataFrame:
        axes = [axis for axis in self.varied if axis in ("integration", "source")]
        questions = (own for axis in axes for n in self.values("N") for own in self._contrasts(axis, {"N": n}))
        return self._family("design choices by N", questions)

    @cached_property
    def oracle(self) -> pd.DataFrame:
        """The oracle against the baseline, and against the best cached configuration."""
        others = [self.baseline, *([self.best] if self.best else [])]
        return self._family(
            "oracle",
            (
                Question(self.tuned(arm="oracle", S=s) | {"N": n}, other, {"N": n, "S": s, "against": other["arm"]})
                for n, s in self.oracle_cells
                for other in others
            ),
        )

    @cached_property
    def gap_closed(self) -> pd.DataFrame:
        rows = []
        for n, s in self.oracle_cells if self.best else ():
            at = {"task": self.task, "N": n}
            arms = (self.best or {}), self.baseline, self.tuned(arm="oracle", S=s)
            if closed := gap_closed(self.run, *(arm | at for arm in arms)):
                rows.append({"N": n, "oracle_events": self.oracle_events(n, s), **closed})
        return pd.DataFrame(rows)

    @cached_property
    def by_history(self) -> pd.DataFrame:
        """The best configuration's gain at the smallest N, in groups of label rows by the length of their history."""
        if self.best is None:
            return pd.DataFrame()
        lengths = self.run.held_out(self.task).history_length.to_numpy()
        groups = int(np.clip(len(lengths) // _SMALLEST_HISTORY_GROUP, 1, _HISTORY_GROUPS))
        # Rounded to two digits, so that a boundary is no one patient's figure.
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
        """Each summarizer's best configuration against each control, and its shuffled twin against the baseline."""
        arms, questions = set(self.planned.arm), []
        for (summarizer, best), n in itertools.product(self.best_by_summarizer.items(), self.values("N")):
            cached, about = best | {"N": n}, {"N": n, "summarizer": summarizer}
            pairs = [(cached, cached | {"arm": arm}) for arm in MIRRORING_CONTROLS if arm in arms and arm != "stale"]
            # Only a recent summary can go stale.
            recent = cached | {"source": "recent"}
            pairs += [(recent, recent | {"arm": "stale", "lag": lag}) for lag in self.values("lag", "stale")]
            pairs += [(cached, {"arm": arm}) for arm in ("logistic", "trees") if arm in arms]
            for model, control in pairs:
                name = _CONTROL_NAMES[control["arm"]].format_map(control)
                names: dict[str, Any] = {"comparison": f"Summary against {name}", "against": name}
                if model != cached:  # the answer speaks of the best configuration alone
                    names = {"comparison": f"The recent summary against {name}", "against": None}
                questions.append(Question(model, control, about | names))
            if "shuffled" in arms:
                comparison = {"comparison": "Shuffled summary against the baseline", "against": None}
                questions.append(Question(cached | {"arm": "shuffled"}, self.baseline, about | comparison))
        return self._family("controls", questions)

    @cached_property
    def search(self) -> pd.DataFrame:
        """The winners against each other, against their cells with the sweep's own settings, and against oracles."""
        winners = {arm: {"arm": arm, "stage": "winner"} for arm in ("cached", "baseline")}
        asked = {"The cached winner against the baseline winner": (winners["cached"], winners["baseline"])}
        for arm, winner in winners.items():
            asked[f"The {arm} winner against default settings"] = winner, winner | {"stage": "default"}
        for n, s in self.oracle_cells:
            oracle: dict[str, Any] = {"arm": "oracle", "stage": "default", "N": n, "S": s}
            asked[f"The cached winner against an oracle of {self.oracle_events(n, s):,} events"] = (
                winners["cached"],
                oracle,
            )
        return self._family("search", (Question(*sides, {"comparison": name}) for name, sides in asked.items()))

    def comparisons(self) -> pd.DataFrame:
        families = [self.search]
        if not self.run.is_search:
            families = [self.gain, self.average_gain, self.design, self.design_by_n, self.oracle, self.by_history]
            families.append(self.controls)
        frame = pd.concat([family for family in families if len(family)] or [_NO_COMPARISONS], ignore_index=True)
        return frame.astype({axis: "Int64" for axis in ("N", "S") if axis in frame})

    def _contrasts(self, axis: str, at: dict[str, Any]) -> Iterable[Question]:
        arm = "cached" if self.values("summarizer") else "baseline"
        values = self.values(axis, arm)[:: -1 if axis == "S" else 1]
        for first, second in itertools.combinations(values, 2):
            a, b = ({"arm": arm, axis: value} | at for value in (first, second))
            names = {"first": axis_statement(axis, first), "second": axis_statement(axis, second)}
            yield Question(a, b, {"axis": axis, **names, **at})

    def _family(self, name: str, questions: Iterable[Question]) -> pd.DataFrame:
        asked: list[Question] = []
        answers: list[Comparison] = []
        for question in questions:
            pairs = pair_up(self.run, {**question.a, "task": self.task}, question.b)
            if len(pairs):
                names = describe(question.a), describe(question.b)
                asked.append(question)
                answers.append(compare_pairs(self.run, pairs, *names, self.margin, question.history))
        size = sum(not answer.test.declines for answer in answers)
        rows = [
            {"task": self.task, "family": name, "family_size": size, **answer.to_dict(), **question.about}
            | (answer.paper_protocol(len(answers)) if np.isfinite(answer.estimate) else _NO_PROTOCOL)
            for question, answer in zip(asked, adjust(answers), strict=True)
        ]
        return pd.DataFrame(rows)


_NO_PROTOCOL = dict.fromkeys(
    ("wilcoxon_p", "wilcoxon_smallest_p", "bonferroni_p", "normal_ci_low", "normal_ci_high", "cohens_d"), np.nan
)
_NO_COMPARISONS = pd.DataFrame(
    columns=["task", "family", "a", "b", "estimate", "ci_low", "ci_high", "p_value", "p_adjusted", "verdict"]
)


def _describe_lengths(low: float, high: float) -> str:
    if high == np.inf:
        return f"{low:,.0f} or more"
    return f"under {high:,.0f}" if low == 0 else f"{low:,.0f} to {high - 1:,.0f}"


def comparisons(run: Any, margin: float = MARGIN) -> pd.DataFrame:
    """Every comparison in the report, as in report/comparisons.csv."""
    run = load(run)
    return pd.concat([Findings(run, task, margin).comparisons() for task in run.tasks], ignore_index=True)
