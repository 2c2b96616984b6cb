"""What a cohort is too small for, and the grid cells that its histories are too short for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cachedsum.base.choices import ALL
from cachedsum.config.sweep import Sweep
from cachedsum.data.cohort import Cohort
from cachedsum.runs.analysis_package import analysis
from cachedsum.runs.cells import cached_cells

if TYPE_CHECKING:
    from analysis.manifest import Task

FEW = 0.05
"""A cell is pointless if it differs from a cheaper one in a smaller share of the train rows than this."""


def held_out_evidence(about: "Task") -> tuple[str, int]:
    """The held-out subjects in words, and the count that limits what they can show."""
    splits = [fold["splits"]["held_out"] for fold in about.get("folds", [about])]
    return analysis.measures.measure_of(about["label"]).evidence(*splits)


def too_small_to_test(task: str, about: "Task") -> str | None:
    (evidence, count), needed = held_out_evidence(about), analysis.paired.MIN_SUBJECTS_PER_CLASS
    if count >= needed:
        return None
    fix = "Use a larger cohort, or merge rare classes." if "folds" in about else "Pass --set folds=5 to test on all."
    return (
        f"No test and no interval will be possible for {task}: it holds out {evidence}, and they need {needed} "
        f"subjects with each outcome. {fix}"
    )


def pointless_cells(task: str, cohort: Cohort, sweep: Sweep) -> list[dict[str, Any]]:
    """Each has its `task`, `N`, `S` and `source` (None for all values), and the reason as `text`."""
    return list({cell["text"]: cell for cell in _pointless(task, cohort, sweep)}.values())


def _pointless(task: str, cohort: Cohort, sweep: Sweep) -> Iterator[dict[str, Any]]:
    def finding(events: int, consequence: str, n: int, s: int | None = None, source: str | None = None) -> Any:
        cell = f"N={n}" + (f", S={'all' if s == ALL else s}" if s else "") + (f", {source}" if source else "")
        share = cohort.share_longer_than(events)
        text = f"{cell}: {share:.1%} of the histories exceed {events:,} events, so {consequence}."
        return {"task": task, "N": n, "S": s, "source": source, "text": text}

    cached, tails = cached_cells(sweep), sorted(sweep.tails)
    for shorter, n in zip([None, *tails], tails, strict=False):
        if shorter and cohort.share_longer_than(shorter) < FEW:
            yield finding(shorter, f"the model reads what it reads at N={shorter}", n)
        elif cohort.share_longer_than(n) < FEW and (cached or sweep.oracle):
            yield finding(n, "there is nothing to summarise, and an oracle reads no more", n)
        else:
            for summarizer in sweep.tried_summarizers:
                windows = [
                    cell.window for cell in cached if cell.window and (cell.summarizer, cell.N) == (summarizer, n)
                ]
                sizes = sorted({window.size for window in windows}, key=lambda size: (size == ALL, size))
                has_both_ends = len({window.source for window in windows}) > 1
                for smaller, s in zip([None, *sizes], sizes, strict=False):
                    if smaller and cohort.share_longer_than(n + smaller) < FEW:
                        yield finding(n + smaller, f"the summary is that of S={smaller}", n, s)
                    elif has_both_ends and s != ALL and cohort.share_longer_than(n + s) < FEW:
                        yield finding(n + s, "the summary is the recent one", n, s, "distant")
