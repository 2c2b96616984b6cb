"""The report's tables. Each takes a task's findings, and gives None where the sweep has nothing to put in it."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from . import search
from .budgets import budgets
from .calibration import brier_scores
from .comparison import MARGIN
from .findings import DESIGN_AXES, Findings
from .provenance import audit, cohort, encoding, missing
from .tabular import DIFFERENCE, TEST_COLUMNS, Table, format_cell
from .wording import ALL, AXIS_NAMES, axis_statement, configuration_name, value_name

_ARMS = ("baseline", "cached", "oracle")


def _spread(column: str, digits: int) -> str:
    return f"{{{column}_mean:,.{digits}f}}| \N{PLUS-MINUS SIGN} {{{column}_std:,.{digits}f}}"


def _family_note(rows: pd.DataFrame) -> str:
    return f"Holm's adjustment is over the {rows.family_size.iloc[0]} tests in this table."


def _table(title: str, caption: str, frame: pd.DataFrame, columns: dict[str, str]) -> Table | None:
    return Table(title, caption, frame, columns) if len(frame) else None


def gain(findings: Findings) -> Table | None:
    if findings.gain.empty:
        return None
    rows = findings.gain.assign(relative_gain=lambda own: own.estimate / own.score_b)
    chosen = "; ".join(map(configuration_name, findings.best_by_summarizer.values()))
    columns = {"Summarizer": "{summarizer}"} if "summarizer" in findings.varied else {}
    columns |= {
        "N": "{N:d}",
        "Baseline": "{score_b:.3f}",
        "Cached": "{score_a:.3f}",
        "Relative": "{relative_gain:+z.1%}",
    }
    caption = f"Held-out {findings.measure.name}, mean over seeds, of the configuration chosen on tuning ({chosen})."
    if findings.varied_settings:
        caption += " The baseline has the settings that were best for it."
    caption += f" {_family_note(rows)}"
    return Table("Gain over the baseline by N", caption, rows, columns | TEST_COLUMNS)


def average_gain(findings: Findings) -> Table | None:
    rows = findings.average_gain
    if rows.empty:
        return None
    columns = {"N": "{N:d}", "Configurations": "{cells:d}", "Baseline": "{score_b:.3f}", "Cached": "{score_a:.3f}"}
    caption = f"No configuration is chosen here, so poor ones count too. {_family_note(rows)}"
    return Table("Gain averaged over all cached configurations", caption, rows, columns | TEST_COLUMNS)


def _named_contrasts(rows: pd.DataFrame) -> pd.DataFrame:
    names = [f"{row.first} against {row.second}" for row in rows.itertuples()]
    return rows.assign(comparison=names, choice=rows.axis.map(AXIS_NAMES))


def design(findings: Findings) -> Table | None:
    if findings.design.empty:
        return None
    columns = {
        "Choice": "{choice}",
        "Comparison": "{comparison}",
        f"Mean {findings.measure.name}s": "{score_a:.3f}, {score_b:.3f}",
    }
    caption = f"Each difference is averaged over all other axes of the grid. {_family_note(findings.design)}"
    return Table("Design choices", caption, _named_contrasts(findings.design), columns | TEST_COLUMNS)


def design_by_n(findings: Findings) -> Table | None:
    rows = findings.design_by_n
    if rows.empty or len(findings.values("N")) < 2:
        return None
    columns = {"Comparison": "{comparison}", "N": "{N:d}"} | TEST_COLUMNS
    return Table("Design choices by N", _family_note(rows), _named_contrasts(rows), columns)


def oracle(findings: Findings) -> Table | None:
    if findings.oracle.empty:
        return None
    rows = findings.oracle.assign(events=lambda own: list(map(findings.oracle_events, own.N, own.S)))
    columns = {"N": "{N:d}", "Oracle's events": "{events:d}", "Oracle against": "{against}"}
    columns |= {f"{findings.measure.name}s": "{score_a:.3f}, {score_b:.3f}"} | TEST_COLUMNS
    return Table("The oracle against the other arms", _family_note(rows), rows, columns)


def gap_closed(findings: Findings) -> Table | None:
    columns = {"N": "{N:d}", "Oracle's events": "{oracle_events:d}", "Oracle's gain": "{gap:+z.3f}"}
    columns |= {
        "Summary's gain": "{gain:+z.3f}",
        "Share closed [95% interval]": "{share:.0%}| [{ci_low:.0%}, {ci_high:.0%}]",
    }
    caption = f"In {findings.measure.name}, from the baseline. A share is given only where the oracle is surely better."
    return _table("Share of the baseline-to-oracle gap that summaries close", caption, findings.gap_closed, columns)


def controls(findings: Findings) -> Table | None:
    rows = findings.controls
    if rows.empty:
        return None
    columns = {"Summarizer": "{summarizer}"} if "summarizer" in findings.varied else {}
    columns |= {"N": "{N:d}", "Comparison": "{comparison}", f"{findings.measure.name}s": "{score_a:.3f}, {score_b:.3f}"}
    return Table("Controls", _family_note(rows), rows, columns | TEST_COLUMNS)


def history(findings: Findings) -> Table | None:
    rows = findings.by_history
    if rows.empty:
        return None
    columns = {"Events in the history": "{history}", "Subjects": "{subjects:,d}", "Baseline": "{score_b:.3f}"}
    caption = f"At N = {rows.N.iloc[0]}. A history of N events or fewer has nothing to summarise. {_family_note(rows)}"
    return Table("Gain by history length", caption, rows, columns | {"Cached": "{score_a:.3f}"} | TEST_COLUMNS)


def _arms(findings: Findings) -> pd.DataFrame:
    """The finished trials of the baseline, the oracle and each integration of the best configuration."""
    best = {axis: value for axis, value in (findings.best or {}).items() if axis != "integration"}
    parts = [findings.run.select(task=findings.task, **findings.baseline).assign(architecture="Baseline")]
    for integration in findings.values("integration") if best else ():
        own = findings.run.select(task=findings.task, integration=integration, **best)
        parts.append(own.assign(architecture=f"Cached ({value_name('integration', integration)})"))
    for size in findings.values("S", "oracle"):
        own = findings.run.select(task=findings.task, **findings.tuned(arm="oracle", S=size))
        parts.append(own.assign(architecture="Oracle (whole history)" if size == ALL else f"Oracle (N + {size})"))
    return pd.concat(parts)


def _by_architecture(trials: pd.DataFrame, measures: list[str]) -> pd.DataFrame:
    groups = trials.groupby("architecture", sort=False)
    summary = groups[measures].agg(["mean", "std"])
    summary.columns = ["_".join(column) for column in summary.columns]
    at_n = groups.N.agg(lambda own: ", ".join(map(str, sorted(set(own))))).astype(str)
    return summary.assign(trials=groups.size(), at_n=at_n).reset_index()


def _cached_note(findings: Findings) -> str:
    if not (best := findings.best):
        return ""
    stated = (axis_statement(axis, value) for axis, value in best.items() if axis not in ("arm", "integration"))
    return f" Cached rows use {', '.join(stated)}."


def metrics(findings: Findings) -> Table | None:
    trials = _arms(findings)
    measures = findings.measure.metrics
    if findings.measure.has_risks:
        trials, measures = (
            trials.assign(brier=brier_scores(findings, trials.trial_id)),
            measures | {"Brier score": "brier"},
        )
    rows = _by_architecture(trials, list(measures.values()))
    columns = {"Architecture": "{architecture}", "N": "{at_n}"} | {
        key: _spread(own, 3) for key, own in measures.items()
    }
    caption = "Mean and standard deviation over N and seeds, on the held-out split." + _cached_note(findings)
    return _table("Metrics by architecture", caption, rows, columns)


def resources(findings: Findings) -> Table | None:
    rows = _by_architecture(_arms(findings), ["peak_memory_mb", "train_seconds", "epochs"])
    columns = {"Architecture": "{architecture}", "N": "{at_n}", "Memory (MB)": _spread("peak_memory_mb", 1)}
    columns |= {"Training time (s)": _spread("train_seconds", 1), "Epochs": _spread("epochs", 1)}
    caption = "Mean and standard deviation over N and seeds. Time includes validation." + _cached_note(findings)
    return _table("Time and memory by architecture", caption, rows, columns)


def _by_n(findings: Findings, measure: str) -> pd.DataFrame:
    """Per N, the mean over seeds for the baseline, the best configuration and the longest oracle."""
    size = findings.values("S", "oracle")[-1:]
    arms: dict[str, Any] = {
        "baseline": findings.baseline,
        "cached": findings.best,
        "oracle": size and findings.tuned(arm="oracle", S=size[0]),
    }
    rows = pd.DataFrame({"N": findings.values("N", "baseline")})
    for arm, selection in arms.items():
        if selection and len(trials := findings.run.select(task=findings.task, **selection)):
            rows[arm] = rows.N.map(trials.groupby("N")[measure].mean()).astype(float)
    events = {n: findings.oracle_events(n, own) for n, own in findings.oracle_cells if own in size}
    return rows.assign(oracle_events=rows.N.map(events).astype(float)) if size else rows


def memory(findings: Findings) -> Table | None:
    rows = _by_n(findings, "peak_memory_mb")
    columns = {"N": "{N:d}"} | {arm.capitalize(): f"{{{arm}:,.1f}}" for arm in _ARMS if arm in rows}
    columns |= {"Oracle's events": "{oracle_events:.0f}"} if "oracle" in rows else {}
    caption = "MB of tensors at the peak of one training step on a whole batch, measured in isolation."
    return _table("Memory by N", caption, rows, columns) if len(findings.done) else None


def configurations(findings: Findings) -> Table | None:
    cached = findings.done[findings.done.arm == "cached"]
    if cached.empty or not findings.varied:
        return None
    axes, measure = [*DESIGN_AXES, *findings.varied_settings], findings.measure
    rows = cached.groupby([*axes, "N"])[measure.column].mean().unstack("N")
    rows = rows.rename(columns=lambda n: f"{measure.column}_N{n}")
    rows["tuning"] = cached.groupby(axes)[findings.tuning_criterion].mean()
    rows = rows.sort_values("tuning", ascending=findings.criterion_of(cached)[1] < 0).reset_index()
    rows["S"] = [value_name("S", size) for size in rows.S]
    columns = {AXIS_NAMES[axis]: f"{{{axis}}}" for axis in findings.varied}
    columns |= {f"Tuning {findings.tuning_name}": "{tuning:.3f}"}
    columns |= {f"N={n}": f"{{{measure.column}_N{n}:.3f}}" for n in findings.values("N")}
    caption = f"Held-out {measure.name} by N, mean over seeds, for reference. Choose by the tuning column only."
    return Table("Every cached configuration", caption, rows, columns)


def paper_protocol(findings: Findings) -> Table | None:
    parts = []
    if len(findings.design):
        parts.append(_named_contrasts(findings.design))
    if len(findings.gain):
        names = [f"{row.summarizer} against baseline, N={row.N}" for row in findings.gain.itertuples()]
        parts.append(findings.gain.assign(comparison=names))
    if len(findings.average_gain):
        names = [f"all cached against baseline, N={n}" for n in findings.average_gain.N]
        parts.append(findings.average_gain.assign(comparison=names))
    if not parts:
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


_OF_ANY_RUN = (budgets, encoding, cohort, audit, missing)
_OF_A_SEARCH = (search.finalists, search.search_tests, search.importance, search.search_trials)
_OF_A_GRID = (
    *(gain, average_gain, design, design_by_n, configurations, oracle, gap_closed, controls, metrics, history),
    *(paper_protocol, resources, memory),
)
TABLES: dict[str, Callable[[Findings], Table | None]] = {
    build.__name__: build for build in (*_OF_A_GRID, *_OF_A_SEARCH, *_OF_ANY_RUN)
}


def build_table(name: str, findings: Findings) -> Table | None:
    build = TABLES[name]
    return None if build in (_OF_A_GRID if findings.run.is_search else _OF_A_SEARCH) else build(findings)


def overview(run: Any, task: str | None = None, margin: float = MARGIN) -> pd.DataFrame:
    """Text for a terminal: scores by N and arm, with the paired gain of the configuration that is best on tuning."""
    findings = Findings(run, task, margin)
    if findings.run.is_search:
        table = search.search_tests(findings) or search.finalists(findings)
        return pd.DataFrame(table.cells(), columns=list(table.columns)) if table else pd.DataFrame()
    rows = _by_n(findings, findings.measure.column)
    columns = {"N": "{N:d}", "Baseline": "{baseline:.3f}"}
    if findings.best:
        columns[f"Cached ({configuration_name(findings.best)})"] = "{cached:.3f}"
    if findings.oracle_cells:
        columns["Oracle"] = "{oracle:.3f}"
    if findings.best and len(findings.gain):
        rows = rows.merge(findings.gain[findings.gain.summarizer == findings.best["summarizer"]], on="N", how="left")
        change = "Gain" if findings.measure.sign > 0 else "Change"
        columns |= {f"{change} [95% interval]": DIFFERENCE, "Holm p": "{p_adjusted:p}", "Verdict": "{verdict}"}
    records = rows.to_dict("records")
    return pd.DataFrame({name: [format_cell(template, row) for row in records] for name, template in columns.items()})
