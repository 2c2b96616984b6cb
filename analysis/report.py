"""Writing the report: one HTML file, with its figures and tables also as files for a manuscript."""

import base64
import hashlib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from . import answer, provenance
from .choice import chosen_model
from .comparison import MARGIN
from .errors import AnalysisError
from .findings import Findings
from .folders import Folder
from .run import Run, load
from .tables import build_table
from .tabular import to_csv

_HERE = Path(__file__).parent
_RECORD = ".written.json"
_OWN_FILE = re.compile(r"(figures|tables)/[\w-]+\.\w+")
# Each section's figures and tables, with the part of the paper that they correspond to.
_SECTIONS = {
    "The search": [
        ("table", "search_tests", ""),
        ("table", "finalists", ""),
        ("figure", "search", ""),
        ("table", "importance", ""),
    ],
    "Do summaries help?": [
        ("figure", "gain", "Figure 2"),
        ("figure", "arms", "Figure 4"),
        ("table", "gain", "Table 6"),
    ],
    "Which summary, and how?": [
        ("figure", "integration", "Figure 5"),
        ("figure", "source", "appendix J.1"),
        ("figure", "size", "Figure 3"),
        ("table", "design", "Table 1"),
        ("table", "design_by_n", ""),
        ("table", "average_gain", ""),
        ("table", "configurations", ""),
    ],
    "How close to the oracle?": [("table", "gap_closed", ""), ("table", "oracle", "")],
    "Controls": [("table", "controls", "")],
    "What to serve": [("figure", "memory", ""), ("figure", "latency", ""), ("table", "budgets", "")],
    "Metrics, calibration and history length": [
        ("table", "metrics", "Table 4"),
        ("figure", "calibration", ""),
        ("figure", "history", "appendix P.1"),
        ("table", "history", ""),
    ],
    "The paper's protocol": [("table", "paper_protocol", "Table 7")],
    "Cost": [("table", "resources", "Table 5"), ("table", "memory", "Table 8"), ("table", "encoding", "Table 2")],
    "Cohort": [("table", "cohort", "Table 3"), ("table", "audit", "")],
    "Search trials": [("table", "search_trials", "")],
}


@dataclass
class _Exhibits:
    """Numbers the figures and tables, and collects their files."""

    files: dict[str, bytes] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=lambda: {"figure": 0, "table": 0})

    def add(self, kind: str, name: str, in_paper: str, findings: Findings) -> dict[str, Any] | None:
        from .figures import draw  # matplotlib is slow to import, and an unchanged report needs none

        tasks = findings.run.tasks
        prefix = f"{tasks.index(findings.task) + 1}-{re.sub(r'[^A-Za-z0-9]+', '_', findings.task)[:40]}-"
        stem = f"{kind}s/{prefix if len(tasks) > 1 else ''}{name}"
        shown: dict[str, Any]
        if kind == "figure" and (chart := draw(name, findings)):
            self.files |= {f"{stem}.{ending}": chart.render(ending) for ending in ("png", "pdf")}
            shown = {"caption": chart.caption, "png": base64.b64encode(self.files[f"{stem}.png"]).decode()}
        elif kind == "table" and (table := build_table(name, findings)):
            self.files |= {f"{stem}.csv": to_csv(table.frame), f"{stem}.tex": table.to_latex().encode()}
            advice = table.frame.advice.tolist() if "{verdict}" in table.columns.values() else []
            shown = {"table": table, "advice": advice}
        else:
            return None
        self.counts[kind] += 1
        return shown | {"kind": kind, "number": self.counts[kind], "stem": stem, "in_paper": in_paper}


def write_report(run: Any, out: str | os.PathLike[str] | None = None, margin: float = MARGIN) -> str:
    """Write the report to `out`, by default `report/` in the run, unless it is up to date. Returns its index.html."""
    run = load(run)
    folder = Folder.at(out) if out else run.folder / "report"
    signature = _signature(run, margin)
    earlier = _earlier_report(folder)
    if earlier["signature"] != signature or not all(map(folder.holds, earlier["files"])):
        files = _build(run, margin)
        if taken := [name for name in files if name not in earlier["files"] and folder.has(name)]:
            raise _not_ours(folder, taken[-1])
        folder.write(_RECORD, json.dumps({"signature": None, "files": sorted({*files, *earlier["files"]})}).encode())
        for name, content in files.items():
            folder.write(name, content)
        for name in set(earlier["files"]) - set(files):
            if _OWN_FILE.fullmatch(name):
                folder.remove(name)
        folder.write(_RECORD, json.dumps({"signature": signature, "files": list(files)}).encode())
    return folder.address_of("index.html")


def _earlier_report(folder: Folder) -> dict[str, Any]:
    """The signature and the files of the report that was last written to the folder. Only those may be replaced."""
    if folder.is_file:
        raise AnalysisError(f"{folder.address} is a file. Give a folder for the report.")
    if not folder.holds(_RECORD):
        return {"signature": None, "files": []}
    try:
        record = json.loads(folder.read(_RECORD))
        return {"signature": record["signature"], "files": list(record["files"])}
    except (ValueError, KeyError, TypeError):
        raise _not_ours(folder, _RECORD) from None


def _not_ours(folder: Folder, name: str) -> AnalysisError:
    return AnalysisError(
        f"{folder.address_of(name)} is no part of an earlier report, and would be replaced. "
        "Move it, or write the report to another folder."
    )


def _signature(run: Run, margin: float) -> str:
    state = hashlib.sha256(json.dumps([margin, run.manifest, run.results.to_csv()], sort_keys=True).encode())
    for source in sorted([*_HERE.glob("*.py"), *_HERE.glob("*.html")]):
        state.update(source.read_bytes())
    return state.hexdigest()


def _build(run: Run, margin: float) -> dict[str, bytes]:
    import jinja2

    exhibits, all_findings = _Exhibits(), [Findings(run, task, margin) for task in run.tasks]
    missing = [exhibits.add("table", "missing", "", findings) for findings in all_findings]
    tasks = []
    for findings in all_findings:
        sections = {
            title: [shown for part in parts if (shown := exhibits.add(*part, findings))]
            for title, parts in _SECTIONS.items()
        }
        task = {"name": findings.task, "answer": answer.answer(findings), "sections": sections}
        tasks.append(task | {"choice": chosen_model(findings), "too_good": answer.too_good(findings)})
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string((_HERE / "report.html").read_text("utf-8")).render(
        run=run,
        margins=provenance.margins(run, margin),
        tasks=tasks,
        incompleteness=answer.incompleteness(run),
        missing=list(filter(None, missing)),
        methods=provenance.methods(run, margin),
        provenance=provenance.provenance(run),
        citation=provenance.CITATION,
    )
    comparisons = pd.concat([findings.comparisons() for findings in all_findings], ignore_index=True)
    return exhibits.files | {"comparisons.csv": to_csv(comparisons), "index.html": page.encode()}
