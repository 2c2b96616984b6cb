"""From a cachedsum sweep to findings. Needs neither cachedsum, Ray nor torch.

>>> run = analysis.load("runs/demo")  # or the ResultGrid from Ray Tune
>>> run.results  # a data frame, one row per trial
>>> analysis.compare(run, {"integration": "film"}, {"integration": "token"})
>>> analysis.figure(run, "gain")

To read the code, follow a report: `run` loads the folder, `findings` asks the questions, `comparison` pairs the trials
and `paired` tests them; `answer`, `tables` and `figures` present the results, and `report` writes the files.
`performance` says how good the chosen model is, for the report and for `evaluation`.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from . import chosen_performance, evaluation, measures, paired, reasons, rendering, shift, thresholds
from .choice import Choice, chosen_model
from .chosen_performance import assess
from .comparison import MARGIN, Comparison, adjust, compare
from .errors import AnalysisError
from .findings import Findings
from .page import performance_chart
from .performance import tables as performance_tables
from .performance.headline import headline
from .rendering import Table
from .report import comparisons, write_report
from .run import Run, load
from .tables import TABLES, build_table, overview

if TYPE_CHECKING:
    from .charts import Chart

__all__ = [
    "AnalysisError",
    "Choice",
    "Comparison",
    "Findings",
    "Run",
    "adjust",
    "chosen",
    "chosen_performance",
    "compare",
    "comparisons",
    "evaluation",
    "figure",
    "load",
    "measures",
    "overview",
    "paired",
    "reasons",
    "rendering",
    "shift",
    "table",
    "thresholds",
    "verdict",
    "write_report",
]


def chosen(run: Any, task: str | None = None) -> Choice | None:
    """The trial that the report names and `cachedsum export` writes, with the reason. None if none has finished."""
    return chosen_model(Findings(run, task))


def verdict(run: Any, task: str | None = None) -> list[str]:
    """The report's first screen, as lines of text."""
    assessment = assess(Findings(run, task))
    return [f"{point.title}: {point.text}" for point in headline(assessment)] if assessment else []


def figure(run: Any, name: str, task: str | None = None, margin: float = MARGIN) -> "Chart":
    """One of the report's figures, named as its file is."""
    from .figures import DRAWINGS, draw
    from .performance.figures import DRAWINGS as CURVES

    _check_name(name, [*CURVES, *DRAWINGS])
    findings = Findings(run, task, margin)
    if name in CURVES:
        return performance_chart(name, assess(findings) or _nothing_for(name)) or _nothing_for(name)
    return draw(name, findings) or _nothing_for(name)


def table(run: Any, name: str, task: str | None = None, margin: float = MARGIN) -> Table:
    """One of the report's tables, named as its file is. `.frame` has the numbers, and `.to_latex()` the LaTeX."""
    _check_name(name, [*performance_tables.TABLES, *TABLES])
    findings = Findings(run, task, margin)
    if name in TABLES:
        return build_table(name, findings) or _nothing_for(name)
    found = performance_tables.TABLES[name](assess(findings) or _nothing_for(name))
    return found if found and len(found.frame) else _nothing_for(name)


def _check_name(name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise AnalysisError(f"There is no `{name}`. Choose from {', '.join(known)}.")


def _nothing_for(name: str) -> NoReturn:
    raise AnalysisError(f"This run has nothing to show for `{name}`: it did not vary that, or has no such results yet.")
