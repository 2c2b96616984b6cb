"""The page of `cachedsum evaluate`: an exported model on other data."""

import os
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from .errors import AnalysisError
from .folders import Folder
from .measures import Measure
from .page import Exhibits, earlier_report, publish, refuse_others, render
from .performance.assessment import Assessment, Cut
from .performance.calibration import recalibration
from .performance.headline import Point, headline
from .rendering import Table, to_csv
from .shift import WORTH_NAMING
from .thresholds import CHOSEN
from .wording import listed

__all__ = ["Evaluation", "assess", "check_folder", "recalibration", "write_evaluation"]

_CODES_NAMED = 3


@dataclass(frozen=True)
class Evaluation:
    assessment: Assessment
    dataset: str
    then_and_now: pd.DataFrame
    """`what`, with text for `then` and `now`."""
    shift: Table | None
    recalibrated: Assessment | None
    cautions: list[str]

    def after_recalibration(self) -> list[Point]:
        if not self.recalibrated:
            return []
        points, before = headline(self.recalibrated)[1:], self.assessment.overall
        ideals = {"calibration_slope": 1, "calibration_intercept": 0}
        if all(name in before and before[name].ci_low < ideal < before[name].ci_high for name, ideal in ideals.items()):
            text = "The original model shows no miscalibration here, so recalibrating mostly adds noise."
            return [Point("Not needed", text, is_warning=True), *points]
        return points

    def headline(self) -> list[Point]:
        points = headline(self.assessment)
        if self.shift and len(far := self.shift.frame[self.shift.frame.difference >= WORTH_NAMING]):
            named = (
                f"{row.what} ({row.values_then.split()[0]} then, {row.values_now.split()[0]} here)"
                if row.in_values
                else f"{row.what} (recorded in {row.recorded_then} then, {row.recorded_now} here)"
                for row in far.head(_CODES_NAMED).itertuples()
            )
            points.append(Point("Shifted", f"Most of all since training: {listed(named)}."))
        return points


def assess(
    task: str, measure: Measure, rows: pd.DataFrame, prediction: np.ndarray, threshold: float, setting: str, name: str
) -> Assessment:
    cuts = {CHOSEN: Cut([threshold], prediction >= threshold)} if measure.has_risks else {}
    return Assessment(task, measure, rows, prediction, setting, cuts, name=name)


def check_folder(out: str | os.PathLike[str]) -> None:
    """Before any work. A run's own report is not replaced either."""
    folder = Folder.at(out)
    earlier = earlier_report(folder)["files"]
    if "comparisons.csv" in earlier:
        raise AnalysisError(f"{folder.address} holds a run's report, which would be replaced. Give another folder.")
    refuse_others(folder, ["index.html", "performance.csv"], earlier)


def write_evaluation(evaluation: Evaluation, out: str | os.PathLike[str]) -> str:
    """Returns the place of index.html."""
    return publish(Folder.at(out), partial(_build, evaluation))


def _build(evaluation: Evaluation) -> dict[str, bytes]:
    exhibits, recalibrated = Exhibits(), evaluation.recalibrated
    columns = {"": "{what}", "In training": "{then}", "Here": "{now}"}
    page = render(
        "evaluation.html",
        evaluation=evaluation,
        headline=evaluation.headline(),
        performance=exhibits.add_performance(evaluation.assessment),
        shift=exhibits.add("cohorts", Table("The two cohorts", "", evaluation.then_and_now, columns))
        + exhibits.add("shift", evaluation.shift),
        recalibrated_headline=evaluation.after_recalibration(),
        recalibrated=exhibits.add_performance(recalibrated, "recalibrated-") if recalibrated else [],
    )
    frames = [assessment.frame() for assessment in (evaluation.assessment, recalibrated) if assessment]
    return exhibits.files | {"performance.csv": to_csv(pd.concat(frames)), "index.html": page}
