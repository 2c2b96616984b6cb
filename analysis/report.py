"""Writing a run's report: one HTML file, with its figures and tables also as files for a manuscript."""

import hashlib
import json
import os
import re
from functools import partial
from typing import Any

import pandas as pd

from . import answer, provenance, reasons
from .budgets import COSTS, models
from .choice import chosen_model
from .chosen_performance import assess
from .comparison import MARGIN
from .findings import Findings
from .folders import Folder
from .page import HERE, Exhibits, Shown, publish, render
from .performance.assessment import COLUMNS, Assessment
from .performance.headline import headline
from .rendering import to_csv
from .run import Run, load
from .tables import build_table

_ALONG_N = ("gain", "arms", "integration", "source", "size", "refresh")
_COST_OF_FIGURE = dict(zip(("memory", "latency"), COSTS, strict=True))
_COSTS_WORTH_DRAWING = 1.05
# Each section's figures and tables, with the part of the paper that they correspond to.
_SECTIONS = {
    "The search": {"tables/search_tests": "", "tables/finalists": "", "figures/search": "", "tables/importance": ""},
    "The gain from a summary": {"figures/gain": "Figure 2", "figures/arms": "Figure 4", "tables/gain": "Table 6"},
    "Which summary, and how?": {
        "figures/integration": "Figure 5",
        "figures/source": "appendix J.1",
        "figures/size": "Figure 3",
        "tables/design": "Table 1",
        "tables/design_by_n": "",
        "tables/average_gain": "",
        "tables/configurations": "",
    },
    "How often to refresh?": {"figures/refresh": "", "tables/refresh": ""},
    "How close to the oracle?": {"tables/gap_closed": "", "tables/oracle": ""},
    "Controls": {"tables/controls": ""},
    "What to serve": {"figures/memory": "", "figures/latency": "", "tables/budgets": ""},
    "Metrics and history length": {
        "tables/metrics": "Table 4",
        "figures/history": "appendix P.1",
        "tables/history": "",
    },
    "The paper's protocol": {"tables/paper_protocol": "Table 7"},
    "Cost": {"tables/resources": "Table 5", "tables/memory": "Table 8", "tables/encoding": "Table 2"},
    "Cohort and leakage audit": {"tables/cohort": "Table 3", "tables/audit": ""},
    "Search trials": {"tables/search_trials": ""},
}


def write_report(run: Any, out: str | os.PathLike[str] | None = None, margin: float = MARGIN) -> str:
    """Write the report to `out`, by default `report/` in the run, unless it is up to date. Returns its index.html."""
    run = load(run)
    folder = Folder.at(out) if out else run.folder / "report"
    return publish(folder, partial(_build, run, margin), _signature(run, margin))


def comparisons(run: Any, margin: float = MARGIN) -> pd.DataFrame:
    """Every comparison in the report, as in report/comparisons.csv."""
    run = load(run)
    all_findings = [Findings(run, task, margin) for task in run.tasks]
    return _comparisons([(findings, assess(findings)) for findings in all_findings])


def _comparisons(tasks: list[tuple[Findings, Assessment | None]]) -> pd.DataFrame:
    frames = [findings.comparisons(assessment.comparisons if assessment else None) for findings, assessment in tasks]
    return pd.concat(frames, ignore_index=True)


def _signature(run: Run, margin: float) -> str:
    state = hashlib.sha256(json.dumps([margin, run.manifest, run.results.to_csv()], sort_keys=True).encode())
    for source in sorted([*HERE.rglob("*.py"), *HERE.rglob("*.html")]):
        state.update(source.read_bytes())
    for name in (run.task_file(task, name) for task in run.tasks for name in ("attributes.parquet", reasons.FILE)):
        state.update(run.folder.read(name) if run.folder.has_file(name) else b"")
    return state.hexdigest()


def _suits_the_run(path: str, findings: Findings) -> bool:
    """A figure needs its axis, and more than a point or two."""
    kind, name = path.split("/")
    if kind == "tables":
        return name != "paper_protocol" or provenance.follows_the_paper(findings.run)
    if name in _COST_OF_FIGURE:
        costs = models(findings)[_COST_OF_FIGURE[name]]
        return len(costs) > 2 and costs.max() > _COSTS_WORTH_DRAWING * costs.min()
    return name not in _ALONG_N or len(findings.values("N", "baseline")) > 1


def _task_page(findings: Findings, assessment: Assessment | None, exhibits: Exhibits) -> dict[str, Any]:
    from .figures import draw

    tasks, cites_paper = findings.run.tasks, provenance.follows_the_paper(findings.run)
    prefix = f"{tasks.index(findings.task) + 1}-{re.sub(r'[^A-Za-z0-9]+', '_', findings.task)[:40]}-"
    prefix = prefix if len(tasks) > 1 else ""

    def add(parts: dict[str, str]) -> list[Shown]:
        shown = []
        for path, in_paper in parts.items():
            kind, name = path.split("/")
            if _suits_the_run(path, findings):
                exhibit = draw(name, findings) if kind == "figures" else build_table(name, findings)
                shown += exhibits.add(prefix + name, exhibit, in_paper if cites_paper else "")
        return shown

    return {
        "name": findings.task,
        "missing": add({"tables/missing": ""}),
        "too_good": answer.too_good(findings),
        "headline": headline(assessment) if assessment else [],
        "choice": chosen_model(findings),
        "answer": answer.answer(findings),
        "performance": exhibits.add_performance(assessment, prefix) if assessment else [],
        "reasons": add({"tables/reasons": ""}),
        "patients": add({"tables/characteristics": ""}),
        "sections": {title: add(parts) for title, parts in _SECTIONS.items()},
    }


def _build(run: Run, margin: float) -> dict[str, bytes]:
    exhibits, all_findings = Exhibits(), [Findings(run, task, margin) for task in run.tasks]
    assessed = [(findings, assess(findings)) for findings in all_findings]
    tasks, tests = [_task_page(*task, exhibits) for task in assessed], _comparisons(assessed)
    performance = [assessment.frame() for _, assessment in assessed if assessment] or [pd.DataFrame(columns=COLUMNS)]
    page = render(
        "report.html",
        run=run,
        margins=provenance.margins(run, margin),
        tasks=tasks,
        incompleteness=answer.incompleteness(run),
        cites_paper=provenance.follows_the_paper(run),
        methods=provenance.methods(run, margin, has_tests=tests.p_value.notna().any()),
        provenance=provenance.provenance(run),
        tripod=exhibits.add("tripod", build_table("tripod", all_findings[0])),
    )
    files = {"comparisons.csv": to_csv(tests), "performance.csv": to_csv(pd.concat(performance)), "index.html": page}
    return exhibits.files | files
