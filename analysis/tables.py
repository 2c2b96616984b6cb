"""The report's tables. Each takes a task's findings, and gives None or no rows if it has nothing to show."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from . import search
from .budgets import budgets
from .characteristics import characteristics
from .comparison import MARGIN
from .findings import DESIGN_AXES, Findings
from .provenance import audit, cohort, encoding, missing
from .reasons import reasons
from .refresh import refresh
from .rendering import DIFFERENCE, Table, table_of_tests
from .run import SERVED_ARMS
from .tripod import tripod
from .wording import ALL, axis_name, axis_statement, configuration_name, is_worth_saying, value_name

_BASELINE_AND_CACHED = {"Baseline": "{score_b:.3f}", "Cached": "{score_a:.3f}"}
_BOTH_SCORES = "{score_a:.3f}, {score_b:.3f}"


def _mean_and_deviation(column: str, digits: int) -> str:
    return f"{{{column}_mean:,.{digits}f}}| \N{PLUS-MINUS SIGN} {{{column}_std:,.{digits}f}}"


def gain(findings: Findings) -> Table | None:
    rows = findings.gain
    if rows.empty:
        return None
    rows = rows.assign(relative_gain=rows.estimate / rows.score_b)
    chosen = "; ".join(map(configuration_name, findings.best_by_summarizer.values()))
    columns = {"Summarizer": "{summarizer}"} if "summarizer" in findings.varied else {}
    columns |= {"N": "{N:d}", **_BASELINE_AND_CACHED, "Relative": "{relative_gain:+z.1%}"}
    caption = f"Held-out {findings.measure.name}, mean over seeds, of the configuration chosen on tuning ({chosen})."
    if findings.varied_settings:
        caption += " The baseline has the settings that were best for it."
    return table_of_tests("Gain over the baseline by N", rows, columns, caption)


def average_gain(findings: Findings) -> Table:
    columns = {"N": "{N:d}", "Configurations": "{cells:d}", **_BASELINE_AND_CACHED}
    caption = "No configuration is chosen here, so poor ones count too."
    return table_of_tests("Gain averaged over all cached configurations", findings.average_gain, columns, caption)


def _named_contrasts(rows: pd.DataFrame) -> pd.DataFrame:
    names = [f"{row.first} against {row.second}" for row in rows.itertuples()]
    return rows.assign(comparison=names, choice=[axis_name(row.axis) for row in rows.itertuples()])


def design(findings: Findings) -> Table:
    columns = {"Choice": "{choice}", "Comparison": "{comparison}", f"Mean {findings.measure.name}s": _BOTH_SCORES}
    caption = "Each difference is averaged over all other axes of the grid."
    return table_of_tests("Design choices", _named_contrasts(findings.design), columns, caption)


def design_by_n(findings: Findings) -> Table | None:
    if len(findings.values("N")) < 2:
        return None
    columns = {"Comparison": "{comparison}", "N": "{N:d}"}
    return table_of_tests("Design choices by N", _named_contrasts(findings.design_by_n), columns)


def oracle(findings: Findings) -> Table:
    rows = findings.oracle.assign(events=[findings.oracle_events(row.N, row.S) for row in findings.oracle.itertuples()])
    columns = {"N": "{N:d}", "Oracle's events": "{events:d}", "Oracle against": "{against}"}
    columns |= {f"{findings.measure.name}s": _BOTH_SCORES}
    return table_of_tests("The oracle against the other arms", rows, columns)


def gap_closed(findings: Findings) -> Table:
    columns = {"N": "{N:d}", "Oracle's events": "{oracle_events:d}"}
    columns |= {"Oracle's gain": "{gap:+z.3f}", "Summary's gain": "{gain:+z.3f}"}
    columns |= {"Share closed [95% interval]": "{share:.0%}| [{ci_low:.0%}, {ci_high:.0%}]"}
    caption = f"Gains in {findings.measure.name} over the baseline. A share needs an oracle that is clearly better."
    return Table("Share of the baseline-to-oracle gap that summaries close", caption, findings.gap_closed, columns)


def controls(findings: Findings) -> Table:
    columns = {"Summarizer": "{summarizer}"} if "summarizer" in findings.varied else {}
    columns |= {"N": "{N:d}", "Comparison": "{comparison}", f"{findings.measure.name}s": _BOTH_SCORES}
    return table_of_tests("Controls", findings.controls, columns)


def history(findings: Findings) -> Table | None:
    rows = findings.by_history
    if rows.empty:
        return None
    columns = {"Events in the history": "{history}", "Subjects": "{subjects:,d}", **_BASELINE_AND_CACHED}
    caption = f"At N = {rows.N.iloc[0]}. A history of N events or fewer has nothing to summarise."
    return table_of_tests("Gain by history length", rows, columns, caption)


def _architecture_trials(findings: Findings) -> pd.DataFrame:
    """The finished trials of the baseline, the oracle and each integration of the best configuration."""
    selections = {"Baseline": findings.baseline}
    if findings.best:
        for integration in findings.values("integration"):
            name = f"Cached ({value_name('integration', integration)})"
            selections[name] = findings.best | {"integration": integration}
    for size in findings.values("S", "oracle"):
        name = "Oracle (whole history)" if size == ALL else f"Oracle (N + {size})"
        selections[name] = findings.tuned(arm="oracle", S=size)
    return pd.concat(findings.trials(**selection).assign(architecture=name) for name, selection in selections.items())


def _by_architecture(trials: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    groups = trials.groupby("architecture", sort=False)
    statistics = groups[columns].agg(["mean", "std"])
    statistics.columns = ["_".join(column) for column in statistics.columns]
    at_n = groups.N.agg(lambda values: ", ".join(map(str, sorted(set(values))))).astype(str)
    return statistics.assign(trials=groups.size(), at_n=at_n).reset_index()


def _cached_note(findings: Findings) -> str:
    if not (best := findings.best):
        return ""
    axes = [axis for axis in best if axis not in ("arm", "integration") and is_worth_saying(axis, best[axis])]
    stated = (axis_statement(axis, best[axis]) for axis in axes)
    return f" Cached rows use {', '.join(stated)}."


def _brier_scores(findings: Findings, trial_ids: pd.Series) -> list[float]:
    label = findings.run.held_out(findings.task).boolean_value.to_numpy()
    return [float(((risk - label) ** 2).mean()) for risk in findings.run.prediction_arrays(findings.task, trial_ids)]


def metrics(findings: Findings) -> Table:
    trials, shown = _architecture_trials(findings), dict(findings.measure.metrics)
    if findings.measure.has_risks:
        trials["brier"] = _brier_scores(findings, trials.trial_id)
        shown["Brier score"] = "brier"
    columns = {"Architecture": "{architecture}", "N": "{at_n}"}
    columns |= {heading: _mean_and_deviation(column, 3) for heading, column in shown.items()}
    caption = "Held-out mean and standard deviation over N and seeds, which is no interval." + _cached_note(findings)
    return Table("Metrics by architecture", caption, _by_architecture(trials, list(shown.values())), columns)


def resources(findings: Findings) -> Table:
    shown = {"Memory (MB)": "peak_memory_mb", "Training time (s)": "train_seconds", "Epochs": "epochs"}
    rows = _by_architecture(_architecture_trials(findings), list(shown.values()))
    columns = {"Architecture": "{architecture}", "N": "{at_n}"}
    columns |= {heading: _mean_and_deviation(column, 1) for heading, column in shown.items()}
    caption = "Mean and standard deviation over N and seeds. Time includes validation." + _cached_note(findings)
    return Table("Time and memory by architecture", caption, rows, columns)


def _by_n(findings: Findings, column: str) -> pd.DataFrame:
    """Per N, the column's mean over seeds for each of the main models."""
    rows = pd.DataFrame({"N": findings.values("N", "baseline")})
    for arm, selection in findings.main_models.items():
        if len(trials := findings.trials(**selection)):
            rows[arm] = rows.N.map(trials.groupby("N")[column].mean()).astype(float)
    if longest := findings.main_models.get("oracle"):
        events = {n: findings.oracle_events(n, size) for n, size in findings.oracle_cells if size == longest["S"]}
        rows["oracle_events"] = rows.N.map(events).astype(float)
    return rows


def memory(findings: Findings) -> Table | None:
    rows = _by_n(findings, "peak_memory_mb")
    columns = {"N": "{N:d}"} | {arm.capitalize(): f"{{{arm}:,.1f}}" for arm in SERVED_ARMS if arm in rows}
    columns |= {"Oracle's events": "{oracle_events:.0f}"} if "oracle" in rows else {}
    caption = "MB of tensors at the peak of one training step on a whole batch, measured in isolation."
    return Table("Memory by N", caption, rows, columns) if len(findings.done) else None


def configurations(findings: Findings) -> Table | None:
    cached = findings.trials(arm="cached")
    if cached.empty or not findings.varied:
        return None
    axes, measure = [*DESIGN_AXES, *findings.varied_settings], findings.measure
    rows = cached.groupby([*axes, "N"])[measure.column].mean().unstack("N")
    rows = rows.rename(columns=lambda n: f"{measure.column}_N{n}")
    rows["tuning"] = cached.groupby(axes)[findings.criterion.column].mean()
    rows = rows.sort_values("tuning", ascending=findings.criterion_of(cached).sign < 0).reset_index()
    rows["S"] = [value_name("S", size) for size in rows.S]
    rows["refresh"] = [value_name("refresh_hours", hours) for hours in rows.refresh_hours]
    columns = {axis_name(axis): f"{{{axis.removesuffix('_hours')}}}" for axis in findings.varied}
    columns |= {f"Tuning {findings.criterion.name}": "{tuning:.3f}"}
    columns |= {f"N={n}": f"{{{measure.column}_N{n}:.3f}}" for n in findings.values("N")}
    caption = f"Held-out {measure.name} by N, mean over seeds, for reference. Choose by the tuning column only."
    return Table("Every cached configuration", caption, rows, columns)


def paper_protocol(findings: Findings) -> Table | None:
    gains, averages = findings.gain, findings.average_gain
    parts = [
        _named_contrasts(findings.design),
        gains.assign(comparison=[f"{row.summarizer} against baseline, N={row.N}" for row in gains.itertuples()]),
        averages.assign(comparison=[f"all cached against baseline, N={row.N}" for row in averages.itertuples()]),
    ]
    if not (parts := [part for part in parts if len(part)]):
        return None
    columns = {"Comparison": "{comparison}", "Pairs": "{pairs:d}", "Wilcoxon p": "{wilcoxon_p:.2g}"}
    columns |= {"Smallest possible p": "{wilcoxon_smallest_p:.2g}", "Bonferroni p": "{bonferroni_p:.2g}"}
    columns |= {"Normal 95% interval": "[{normal_ci_low:+z.3f}, {normal_ci_high:+z.3f}]", "Cohen's d": "{cohens_d:.2f}"}
    caption = (
        "For comparison with the published tables only. Pairs are trials of one seed and cell, and d is their mean "
        "difference over its standard deviation. All pairs share one held-out set, so these figures overstate the "
        "evidence; they decide no verdict."
    )
    return Table("The paper's protocol and effect sizes", caption, pd.concat(parts, ignore_index=True), columns)


_OF_ANY_RUN = (budgets, encoding, cohort, characteristics, reasons, audit, missing, tripod)
_OF_A_SEARCH = (search.finalists, search.search_tests, search.importance, search.search_trials)
_OF_A_GRID = (
    *(gain, average_gain, design, design_by_n, configurations, oracle, gap_closed, controls, metrics, history),
    *(refresh, paper_protocol, resources, memory),
)
TABLES: dict[str, Callable[[Findings], Table | None]] = {
    build.__name__: build for build in (*_OF_A_GRID, *_OF_A_SEARCH, *_OF_ANY_RUN)
}


def build_table(name: str, findings: Findings) -> Table | None:
    build = TABLES[name]
    if build in (_OF_A_GRID if findings.run.is_search else _OF_A_SEARCH):
        return None
    table = build(findings)
    return table if table and len(table.frame) else None


def overview(run: Any, task: str | None = None, margin: float = MARGIN) -> pd.DataFrame:
    """Text for a terminal: scores by N and arm, with the paired gain of the configuration that is best on tuning."""
    findings = Findings(run, task, margin)
    if findings.run.is_search:
        table = build_table("search_tests", findings) or build_table("finalists", findings)
        return table.to_text_frame() if table else pd.DataFrame()
    rows = _by_n(findings, findings.measure.column)
    columns = {"N": "{N:d}", "Baseline": "{baseline:.3f}"}
    if findings.best:
        columns[f"Cached ({configuration_name(findings.best)})"] = "{cached:.3f}"
    if findings.oracle_cells:
        columns["Oracle"] = "{oracle:.3f}"
    if findings.best and len(findings.gain):
        rows = rows.merge(findings.gain[findings.gain.summarizer == findings.best_summarizer], on="N", how="left")
        change = "Gain" if findings.measure.sign > 0 else "Change"
        columns |= {f"{change} [95% interval]": DIFFERENCE, "Holm p": "{p_adjusted:p}", "Verdict": "{verdict}"}
    return Table("Overview", "", rows, columns).to_text_frame()
