"""What the report and an evaluation share: numbered figures and tables, the HTML, and the folder that takes them."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import AnalysisError
from .folders import Folder
from .performance.assessment import Assessment
from .performance.tables import TABLES
from .rendering import Table, to_csv

if TYPE_CHECKING:
    from .charts import Chart

HERE = Path(__file__).parent
_RECORD = ".written.json"
_EXHIBIT_FILE = re.compile(r"(figures|tables)/[\w-]+\.\w+")

Shown = dict[str, Any]


@dataclass
class Exhibits:
    """Numbers the figures and tables, and collects their files."""

    files: dict[str, bytes] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=lambda: {"figures": 0, "tables": 0})

    def add(self, name: str, exhibit: "Table | Chart | None", in_paper: str = "") -> list[Shown]:
        """Nothing, if there is nothing to show."""
        if exhibit is None or (isinstance(exhibit, Table) and exhibit.frame.empty):
            return []
        kind = "tables" if isinstance(exhibit, Table) else "figures"
        stem, shown = f"{kind}/{name}", Shown()
        if isinstance(exhibit, Table):
            self.files |= {f"{stem}.csv": to_csv(exhibit.frame), f"{stem}.tex": exhibit.to_latex().encode()}
            advice = exhibit.frame.advice.tolist() if "{verdict}" in exhibit.columns.values() else []
            shown = {"table": exhibit, "advice": advice}
        else:
            self.files |= {f"{stem}.{ending}": exhibit.render(ending) for ending in ("png", "pdf")}
            shown = {"caption": exhibit.caption, "png": base64.b64encode(self.files[f"{stem}.png"]).decode()}
        self.counts[kind] += 1
        return [shown | {"kind": kind, "number": self.counts[kind], "stem": stem, "in_paper": in_paper}]

    def add_performance(self, assessment: Assessment, prefix: str = "") -> list[Shown]:
        from .performance.figures import DRAWINGS

        shown = [self.add(prefix + name, performance_chart(name, assessment)) for name in DRAWINGS]
        shown += [self.add(prefix + name, build(assessment)) for name, build in TABLES.items()]
        return [item for items in shown for item in items]


def performance_chart(name: str, assessment: Assessment) -> "Chart | None":
    from .charts import chart_of  # matplotlib is slow to import, and an unchanged report needs none
    from .performance.figures import DRAWINGS

    return chart_of(lambda axes: DRAWINGS[name](axes, assessment)) if assessment.has_intervals else None


def render(template: str, **content: Any) -> bytes:
    import jinja2

    options: dict[str, Any] = {"autoescape": True, "undefined": jinja2.StrictUndefined, "trim_blocks": True}
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE / "templates"), **options)
    return environment.get_template(template).render(content).encode()


def publish(folder: Folder, build: Callable[[], dict[str, bytes]], signature: str | None = None) -> str:
    """Write the files, unless those with this signature are there. Returns the place of index.html."""
    earlier = earlier_report(folder)
    if not signature or earlier["signature"] != signature or not all(map(folder.has_file, earlier["files"])):
        files = build()
        refuse_others(folder, list(files), earlier["files"])
        folder.write(_RECORD, json.dumps({"signature": None, "files": sorted({*files, *earlier["files"]})}).encode())
        for name, content in files.items():
            folder.write(name, content)
        for name in set(earlier["files"]) - set(files):
            if _EXHIBIT_FILE.fullmatch(name):
                folder.remove(name)
        folder.write(_RECORD, json.dumps({"signature": signature, "files": list(files)}).encode())
    return folder.address_of("index.html")


def earlier_report(folder: Folder) -> dict[str, Any]:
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


def refuse_others(folder: Folder, names: list[str], earlier: list[str]) -> None:
    if taken := [name for name in names if name not in earlier and folder.contains(name)]:
        raise _would_replace(folder, taken[-1])


def _would_replace(folder: Folder, name: str) -> AnalysisError:
    return AnalysisError(
        f"{folder.address_of(name)} is no part of an earlier report, and would be replaced. "
        "Move it, or write the report to another folder."
    )
