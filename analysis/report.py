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
from .rendering import to_csv
from .run import Run, load
from .tables import build_table

_HERE = Path(__file__).parent
_RECORD = ".written.json"
_EXHIBIT_FILE = re.compile(r"(figures|tables)/[\w-]+\.\w+")
# Each section's figures and tables, with the part of the paper that they correspond to.
_SECTIONS = {
    "The search": {"tables/search_tests": "", "tables/finalists": "", "figures/search": "", "tables/importance": ""},
    "Do summaries help?": {"figures/gain": "Figure 2", "figures/arms": "Figure 4", "tables/gain": "Table 6"},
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
    "Metrics, calibration and history length": {
        "tables/metrics": "Table 4",
        "figures/calibration": "",
        "figures/history": "appendix P.1",
        "tables/history": "",
    },
    "The paper's protocol": {"tables/paper_protocol": "Table 7"},
    "Cost": {"tables/resources": "Table 5", "tables/memory": "Table 8", "tables/encoding": "Table 2"},
    "Cohort": {"tables/cohort": "Table 3", "tables/audit": ""},
    "Search trials": {"tables/search_trials": ""},
}


@dataclass
class _Exhibits:
    """Numbers the figures and tables, and collects their files."""

    files: dict[str, bytes] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=lambda: {"figures": 0, "tables": 0})

    def add(self, path: str, in_paper: str, findings: Findings) -> dict[str, Any] | None:
        from .figures import draw  # matplotlib is slow to import, and an unchanged report needs none

        kind, name = path.split("/")
        tasks = findings.run.tasks
        prefix = f"{tasks.index(findings.task) + 1}-{re.sub(r'[^A-Za-z0-9]+', '_', findings.task)[:40]}-"
        stem = f"{kind}/{prefix if len(tasks) > 1 else ''}{name}"
        shown: dict[str, Any]
        if kind == "figures" and (chart := draw(name, findings)):
            self.files |= {f"{stem}.{ending}": chart.render(ending) for ending in ("png", "pdf")}
            shown = {"caption": chart.caption, "png": base64.b64encode(self.files[f"{stem}.png"]).decode()}
        elif kind == "tables" and (table := build_table(name, findings)):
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
    if earlier["signature"] != signature or not all(map(folder.has_file, earlier["files"])):
        files = _build(run, margin)
        if taken := [name for name in files if name not in earlier["files"] and folder.contains(name)]:
            raise _would_replace(folder, taken[-1])
        folder.write(_RECORD, json.dumps({"signature": None, "files": sorted({*files, *earlier["files"]})}).encode())
        for name, content in files.items():
            folder.write(name, content)
        for name in set(earlier["files"]) - set(files):
            if _EXHIBIT_FILE.fullmatch(name):
                folder.remove(name)
        folder.write(_RECORD, json.dumps({"signature": signature, "files": list(files)}).encode())
    return folder.address_of("index.html")


def _earlier_report(folder: Folder) -> dict[str, Any]:
    """The signature and the files of the report that was last written to the folder. Only those may be replaced."""
    if folder.is_file:
        raise AnalysisError(f"{folder.address} is a file. Give a folder for the report.")
    if not folder.has_file(_RECORD):
        return {"signature": None, "files": []}
    try:
        record = json.loads(folder.read(_RECORD))
        return {"signature": record["signature"], "files": list(record["files"])}
    except (ValueError, KeyError, TypeError):
        raise _would_replace(folder, _RECORD) from None


def _would_replace(folder: Folder, name: str) -> AnalysisError:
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
    missing = [exhibits.add("tables/missing", "", findings) for findings in all_findings]
    tasks = []
    for findings in all_findings:
        sections = {
            title: [shown for path, in_paper in parts.items() if (shown := exhibits.add(path, in_paper, findings))]
            for title, parts in _SECTIONS.items()
        }
        task = {"name": findings.task, "answer": answer.answer(findings), "sections": sections}
        tasks.append(task | {"choice": chosen_model(findings), "too_good": answer.too_good(findings)})
    comparisons = pd.concat([findings.comparisons() for findings in all_findings], ignore_index=True)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string((_HERE / "report.html").read_text("utf-8")).render(
        run=run,
        margins=provenance.margins(run, margin),
        tasks=tasks,
        incompleteness=answer.incompleteness(run),
        missing=list(filter(None, missing)),
        methods=provenance.methods(run, margin, has_tests=comparisons.p_value.notna().any()),
        provenance=provenance.provenance(run),
    )
    return exhibits.files | {"comparisons.csv": to_csv(comparisons), "index.html": page.encode()}
