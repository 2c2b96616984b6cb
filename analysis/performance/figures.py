"""The curves of a model's performance. Each drawing takes an assessment, and gives its caption, or None."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..charts import GUIDE, LINE_STYLES
from ..thresholds import CHOSEN
from . import decisions
from .assessment import Assessment, Rival
from .calibration import smooth_curve
from .discrimination import coarse_cuts, operating_points
from .estimates import Sample

_Line = tuple[Sample, np.ndarray, dict[str, Any]]
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_BAND = "The band is a 95% interval over subjects."


def _lines(assessment: Assessment, suits: Callable[[Rival], bool] = lambda rival: True) -> list[_Line]:
    """The model and its first rivals, or else the commonest classes. A rival has one colour in all figures."""
    lines = [(name, sample, risk, True) for name, (sample, risk) in assessment.classes.items()]
    if "classes" not in assessment.measure.label:
        lines = [("The model", assessment.sample, assessment.prediction, True)]
        for rival in assessment.rivals[: len(_DASHES) - 1]:
            among, name = rival.is_present, rival.title if rival.is_score else rival.name
            lines.append((name, assessment.sample.take(among), rival.prediction[among], suits(rival)))
    return [
        (sample, prediction, {"label": name, "color": style["color"], "linestyle": dashes})
        for (name, sample, prediction, is_shown), style, dashes in zip(lines, LINE_STYLES, _DASHES, strict=False)
        if is_shown and sample.limiting
    ]


def _in_percent(axes: Axes, **labels: Any) -> None:
    axes.set(**labels)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _mark_threshold(axes: Axes, assessment: Assessment, x: Callable[[Any], float], y: str) -> str:
    if CHOSEN not in assessment.cuts:
        return ""
    axes.plot(x(assessment.overall), assessment.overall[y].estimate, **LINE_STYLES[0])
    return " The dot is the model's threshold."


def roc(axes: Axes, assessment: Assessment) -> str | None:
    if assessment.measure.column != "auroc":
        return None
    for sample, score, style in _lines(assessment):
        points = operating_points(sample.label, score)
        axes.plot([0, *points.false_alarms], [0, *points.sensitivity], **style)
    axes.plot([0, 1], [0, 1], **GUIDE)
    _in_percent(axes, xlabel="Non-cases flagged (1 - specificity)", ylabel="Cases found (sensitivity)")
    dot = _mark_threshold(axes, assessment, lambda figures: 1 - figures["specificity"].estimate, "sensitivity")
    return f"ROC curve: higher is better, and the diagonal is chance.{dot}"


def precision_recall(axes: Axes, assessment: Assessment) -> str | None:
    if assessment.measure.column != "auroc":
        return None
    for sample, score, style in _lines(assessment):
        points = operating_points(sample.label, score)
        axes.plot(points.sensitivity, points.ppv, **style)
    dot = _mark_threshold(axes, assessment, lambda figures: figures["sensitivity"].estimate, "ppv")
    _in_percent(axes, xlabel="Cases found (sensitivity)", ylabel="Flagged who are cases (PPV)", ylim=(0, None))
    return f"Precision-recall curve: higher is better. It ends at the outcome's rate.{dot}"


def calibration(axes: Axes, assessment: Assessment) -> str | None:
    ends = []
    for number, (sample, prediction, style) in enumerate(
        _lines(assessment, lambda rival: rival.is_score and rival.is_calibrated)
    ):
        if len(curve := smooth_curve(sample, prediction)):
            axes.plot(curve.predicted, curve.estimate, **style)
            ends += curve.predicted.iloc[[0, -1]].tolist()
            if number == 0 or assessment.classes:
                axes.fill_between(curve.predicted, curve.ci_low, curve.ci_high, color=style["color"], alpha=0.15, lw=0)
    if not ends:
        return None
    axes.plot([min(ends), max(ends)], [min(ends), max(ends)], **GUIDE)
    if assessment.measure.column == "auroc":
        _in_percent(axes, xlabel="Predicted risk", ylabel="Observed rate", xlim=(0, None), ylim=(0, None))
    else:
        axes.set(xlabel="Prediction", ylabel="Mean outcome")
    return f"Calibration, smoothed by a spline. On the diagonal, predictions come true. {_BAND}"


def decision_curve(axes: Axes, assessment: Assessment) -> str | None:
    if assessment.measure.column != "auroc":
        return None
    # Net benefits on different rows cannot be compared.
    lines = _lines(assessment, lambda rival: rival.is_calibrated and bool(rival.is_present.all()))
    first, risk, _ = lines[0]
    cuts, rate = decisions.decision_thresholds(first.label, risk), first.label.mean()
    for number, (sample, risk, style) in enumerate(lines):
        benefit = 100 * decisions.net_benefit(sample, risk, cuts)
        axes.plot(cuts, benefit.estimate, **style)
        if number == 0:
            axes.fill_between(cuts, benefit.ci_low, benefit.ci_high, color=style["color"], alpha=0.15, lw=0)
    if not assessment.classes:
        axes.plot(cuts, 100 * (rate - (1 - rate) * cuts / (1 - cuts)), label="Flag everyone", color="#888888", lw=1)
    axes.axhline(0, **GUIDE)
    axes.set(xlabel="Risk at which you would act", ylabel="Net cases found per 100", ylim=(-20 * rate, 115 * rate))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return f"Decision curve. The model is of use where it lies above flagging everyone, and above zero. {_BAND}"


def tolerance(axes: Axes, assessment: Assessment) -> str | None:
    if assessment.measure.column != "mae":
        return None
    label = assessment.sample.label
    plain = assessment.sample, np.median(label), {"label": "One number for all", "color": "#888888", "lw": 1}
    for sample, prediction, style in [*_lines(assessment), plain]:
        errors = np.sort(abs(prediction - sample.label))
        cuts = -coarse_cuts(-errors)[:-1]
        axes.plot([0, *cuts], [0, *np.searchsorted(errors, cuts, "right") / len(errors)], **style)
    top = np.quantile(abs(label - np.median(label)), 0.95) or None
    axes.set(xlabel="Error allowed, in the label's units", ylabel="Predictions within it", xlim=(0, top))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return "How many predictions come how close: higher is better."


DRAWINGS: dict[str, Callable[[Axes, Assessment], str | None]] = {
    drawing.__name__: drawing for drawing in (roc, precision_recall, tolerance, calibration, decision_curve)
}
