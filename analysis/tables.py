"""The report's tables. Each takes a task's findings, and gives None where the sweep has nothing to put in it."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from .answer import model_name
from .calibration import brier_scores
from .comparison import MARGIN
from .findings import Findings
from .tabular import Table, format_cell
from .wording import AXIS_NAMES, configuration_name, value_name

_DIFFERENCE = "{estimate:+z.3f}| [{ci_low:+z.3f}, {ci_high:+z.3f}]"
_TEST = {"Difference [95% interval]": _DIFFERENCE, "p": "{p_value:p}", "Holm p": "{p_adjusted:p}"}
_TEST |= {"Verdict": "{verdict}"}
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
    rows = findings.gain.assign(relative_gain=lambda own: own.estimate / own.auroc_b)
    chosen = "; ".join(map(configuration_name, findings.best_by_summarizer.values()))
    columns = {"Summarizer": "{summarizer}"} if "summarizer" in findings.varied else {}
    columns |= {
        "N": "{N:d}",
        "Baseline": "{auroc_b:.3f}",
        "Cached": "{auroc_a:.3f}",
        "Relative": "{relative_gain:+z.1%}",
    }
    caption = f"Held-out AUROC, mean over seeds, of the configuration chosen on tuning ({chosen}). {_family_note(rows)}"
    return Table("Gain over the baseline by N", caption, rows, columns | _TEST)


def average_gain(findings: Findings) -> Table | None:
    rows = findings.average_gain
    if rows.empty:
        return None
    columns = {"N": "{N:d}", "Configurations": "{cells:d}", "Baseline": "{auroc_b:.3f}", "Cached": "{auroc_a:.3f}"}
    caption = f"No configuration is chosen here, so poor ones count too. {_family_note(rows)}"
    return Table("Gain averaged over all cached configurations", caption, rows, columns | _TEST)


def _named_contrasts(rows: pd.DataFrame) -> pd.DataFrame:
    names = [
        f"{value_name(row.axis, row.first)} against {value_name(row.axis, row.second)}" for row in rows.itertuples()
    ]
    return rows.assign(comparison=names, choice=rows.axis.map(AXIS_NAMES))


def design(findings: Findings) -> Table | None:
    if findings.design.empty:
        return None
    columns = {"Choice": "{choice}", "Comparison": "{comparison}", "Mean AUROCs": "{auroc_a:.3f}, {auroc_b:.3f}"}
    caption = f"Each difference is averaged over all other axes of the grid. {_family_note(findings.design)}"
    return Table("Design choices", caption, _named_contrasts(findings.design), columns | _TEST)


def design_by_n(findings: Findings) -> Table | None:
    rows = findings.design_by_n
    if rows.empty or len(findings.values("N")) < 2:
        return None
    columns = {"Comparison": "{comparison}", "N": "{N:d}"} | _TEST
    return Table("Design choices by N", _family_note(rows), _named_contrasts(rows), columns)


def oracle(findings: Findings) -> Table | None:
    if findings.oracle.empty:
        return None
    rows = findings.oracle.assign(events=lambda own: own.N + own.S)
    columns = {"N": "{N:d}", "Oracle's events": "{events:d}", "Oracle against": "{against}"}
    columns |= {"AUROCs": "{auroc_a:.3f}, {auroc_b:.3f}"} | _TEST
    return Table("The oracle against the other arms", _family_note(rows), rows, columns)


def gap_closed(findings: Findings) -> Table | None:
    columns = {"N": "{N:d}", "Oracle's events": "{oracle_events:d}", "Oracle's gain": "{gap:+z.3f}"}
    columns |= {
        "Summary's gain": "{gain:+z.3f}",
        "Share closed [95% interval]": "{share:.0%}| [{ci_low:.0%}, {ci_high:.0%}]",
    }
    caption = "Gains are in AUROC over the baseline. A share is given only where the oracle is surely better than it."
    return _table("Share of the baseline-to-oracle gap that summaries close", caption, findings.gap_closed, columns)


def history(findings: Findings) -> Table | None:
    rows = findings.by_history
    if rows.empty:
        return None
    columns = {"Events in the history": "{history}", "Subjects": "{subjects:,d}", "Baseline": "{auroc_b:.3f}"}
    caption = f"At N = {rows.N.iloc[0]}. A history of N events or fewer has nothing to summarise. {_family_note(rows)}"
    return Table("Gain by history length", caption, rows, columns | {"Cached": "{auroc_a:.3f}"} | _TEST)


def _arms(findings: Findings) -> pd.DataFrame:
    """The finished trials of the baseline, the oracle and each integration of the best configuration."""
    best = {axis: value for axis, value in (findings.best or {}).items() if axis != "integration"}
    parts = [findings.done[findings.done.arm == "baseline"].assign(architecture="Baseline")]
    for integration in findings.values("integration") if best else ():
        own = findings.run.select(task=findings.task, integration=integration, **best)
        parts.append(own.assign(architecture=f"Cached ({value_name('integration', integration)})"))
    for size in findings.values("S", "oracle"):
        own = findings.run.select(task=findings.task, arm="oracle", S=size)
        parts.append(own.assign(architecture=f"Oracle (N + {size})"))
    return pd.concat(parts)


def _by_architecture(trials: pd.DataFrame, measures: list[str]) -> pd.DataFrame:
    groups = trials.groupby("architecture", sort=False)
    summary = groups[measures].agg(["mean", "std"])
    summary.columns = ["_".join(column) for column in summary.columns]
    at_n = groups.N.agg(lambda own: ", ".join(map(str, sorted(set(own))))).astype(str)
    return summary.assign(trials=groups.size(), at_n=at_n).reset_index()


def _cached_note(findings: Findings) -> str:
    best = findings.best
    return (
        f" Cached rows use {best['summarizer']}, {value_name('source', best['source'])}, S={best['S']}." if best else ""
    )


def metrics(findings: Findings) -> Table | None:
    trials = _arms(findings)
    measures = {"AUROC": "auroc", "AUPRC": "auprc", "Accuracy": "accuracy", "Loss": "loss", "Brier score": "brier"}
    rows = _by_architecture(trials.assign(brier=brier_scores(findings, trials.trial_id)), list(measures.values()))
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
        "baseline": {"arm": "baseline"},
        "cached": findings.best,
        "oracle": {"arm": "oracle", "S": size},
    }
    rows = pd.DataFrame({"N": findings.values("N", "baseline")})
    for arm, selection in arms.items():
        if selection and len(trials := findings.run.select(task=findings.task, **selection)):
            rows[arm] = rows.N.map(trials.groupby("N")[measure].mean()).astype(float)
    return (
        rows.assign(oracle_events=(rows.N + size[0]).where(rows.N.isin(findings.values("N", "oracle"))))
        if size
        else rows
    )


def memory(findings: Findings) -> Table | None:
    rows = _by_n(findings, "peak_memory_mb")
    columns = {"N": "{N:d}"} | {arm.capitalize(): f"{{{arm}:,.1f}}" for arm in _ARMS if arm in rows}
    columns |= {"Oracle's events": "{oracle_events:.0f}"} if "oracle" in rows else {}
    caption = "MB of tensors at the peak of one training step on a whole batch, measured in isolation."
    return _table("Memory by N", caption, rows, columns) if len(findings.done) else None


def auroc_by_n(findings: Findings) -> pd.DataFrame:
    return _by_n(findings, "auroc")


def configurations(findings: Findings) -> Table | None:
    cached = findings.done[findings.done.arm == "cached"]
    if cached.empty or not findings.varied:
        return None
    axes = ["summarizer", "S", "integration", "source"]
    rows = cached.groupby([*axes, "N"]).auroc.mean().unstack("N").rename(columns=lambda n: f"auroc_N{n}")
    rows["tuning"] = cached.groupby(axes)[findings.tuning_criterion].mean()
    columns = {AXIS_NAMES[axis]: f"{{{axis}}}" for axis in findings.varied}
    columns |= {f"Tuning {'AUROC' if findings.tuning_criterion == 'tuning_auroc' else 'loss'}": "{tuning:.3f}"}
    columns |= {f"N={n}": f"{{auroc_N{n}:.3f}}" for n in findings.values("N")}
    caption = "Held-out AUROC by N, mean over seeds, for reference. Choose by the tuning column only."
    rows = rows.sort_values("tuning", ascending=findings.tuning_criterion == "tuning_loss").reset_index()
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


def cohort(findings: Findings) -> Table | None:
    about = findings.run.manifest["tasks"][findings.task]
    rows = pd.DataFrame([{"split": split, **own} for split, own in about["splits"].items()])
    rows[["history_q1", "history_median", "history_q3"]] = rows.pop("history_quartiles").tolist()
    rows["prevalence"] = rows.positives / rows.labels
    columns = {"Split": "{split}", "Subjects": "{subjects:,d}", "Labels": "{labels:,d}"}
    columns |= {"Positive": "{positives:,d} ({prevalence:.1%})"}
    columns |= {
        "Events in a history, median [quartiles]": "{history_median:,.0f} [{history_q1:,.0f}, {history_q3:,.0f}]"
    }
    shares = ", ".join(f"{share:.1%} {source}" for source, share in about["description_coverage"].items() if share)
    caption = f"{about['events']:,} events of {about['codes']:,} codes. Their descriptions come from: {shares}."
    return Table("Cohort", caption, rows, columns)


def encoding(findings: Findings) -> Table | None:
    entries = findings.run.manifest["summarizers"].items()
    rows = pd.DataFrame(
        [{"summarizer": name, **own, "model": model_name(own)} for name, own in entries if "bytes" in own]
    )
    if rows.empty:
        return None
    rows["ms_per_text"] = 1e3 * rows.actor_seconds / rows.encoded.where(rows.encoded > 0)
    rows["kb_per_text"] = rows.bytes / 1e3 / rows.distinct_texts.where(rows.distinct_texts > 0)
    rows["megabytes"] = rows.bytes / 1e6
    columns = {
        "Summarizer": "{summarizer} ({kind})",
        "Windows": "{windows:,.0f}",
        "Distinct texts": "{distinct_texts:,.0f}",
    }
    columns |= {"Encoded in this run": "{encoded:,.0f}", "Device time (s)": "{actor_seconds:,.1f}"}
    columns |= {
        "ms per text": "{ms_per_text:,.1f}",
        "KB per text": "{kb_per_text:.2f}",
        "Cache (MB)": "{megabytes:,.2f}",
    }
    caption = "Over all tasks. Each distinct text is encoded once; those not encoded in this run were in the cache."
    return Table("Encoding cost and storage", caption, rows, columns)


def missing(findings: Findings) -> Table | None:
    planned = findings.planned
    arm = planned.arm.where(planned.arm != "cached", "cached, " + planned.summarizer + ", " + planned.integration)
    rows = pd.crosstab(arm, planned.status).reindex(columns=["done", "failed", "pending"], fill_value=0)
    if rows.done.sum() == len(planned):
        return None
    columns = {"Arm": "{arm}", "Done": "{done:d}", "Failed": "{failed:d}", "Not finished": "{pending:d}"}
    return Table(f"Trials of {findings.task}", "`cachedsum status` gives the causes.", rows.reset_index(), columns)


TABLES: dict[str, Callable[[Findings], Table | None]] = {
    build.__name__: build
    for build in (
        *(gain, average_gain, design, design_by_n, configurations, oracle, gap_closed, metrics, history),
        *(paper_protocol, resources, memory, encoding, cohort, missing),
    )
}


def overview(run: Any, task: str | None = None, margin: float = MARGIN) -> pd.DataFrame:
    """Text for a terminal: AUROC by N and arm, with the paired gain of the configuration that is best on tuning."""
    findings = Findings(run, task, margin)
    rows = auroc_by_n(findings)
    columns = {"N": "{N:d}", "Baseline": "{baseline:.3f}"}
    if findings.best:
        columns[f"Cached ({configuration_name(findings.best)})"] = "{cached:.3f}"
    if findings.oracle_cells:
        columns["Oracle"] = "{oracle:.3f}"
    if findings.best and len(findings.gain):
        rows = rows.merge(findings.gain[findings.gain.summarizer == findings.best["summarizer"]], on="N", how="left")
        columns |= {"Gain [95% interval]": _DIFFERENCE, "Holm p": "{p_adjusted:p}", "Verdict": "{verdict}"}
    records = rows.to_dict("records")
    return pd.DataFrame({name: [format_cell(template, row) for row in records] for name, template in columns.items()})
