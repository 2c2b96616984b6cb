"""The tables of a model's performance. Each takes an assessment, and has no rows if it has nothing to show."""

from collections.abc import Callable

import pandas as pd

from ..rendering import Table, table_of_tests
from ..thresholds import CHOSEN
from ..wording import MISSING, percent
from .assessment import Assessment
from .metrics import Metrics
from .subgroups import SMALLEST_CELL

_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R\N{SUPERSCRIPT TWO}",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "mean_predicted": "Mean prediction",
    "mean_observed": "Mean outcome",
    "flagged": "Flagged",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "alerts_per_day": "Alerts per patient-day",
    "new_alerts_per_day": "New alerts per patient-day",
    "cases_caught": "Cases caught",
    "lead_hours": "Median lead time (h)",
}
_MEANINGS = {
    "auroc": "How often a case is ranked above a non-case. Chance is 0.5.",
    "auprc": "The mean PPV over all thresholds. Chance is the outcome's rate.",
    "brier": "The mean squared error of the probabilities. Lower is better.",
    "accuracy": "How often the most probable class is right.",
    "mae": "The mean absolute error, in the label's units.",
    "rmse": "The root of the mean squared error.",
    "r2": "The share of the label's variance that is explained.",
    "calibration_slope": "Ideally 1. Below that, predictions are too extreme.",
    "calibration_intercept": "Ideally 0. Above that, predictions are too low.",
    "mean_predicted": "",
    "mean_observed": "",
}
_AT_A_THRESHOLD = ("flagged", "sensitivity", "specificity", "ppv", "npv")
_OF_ALERTS = ("alerts_per_day", "new_alerts_per_day", "cases_caught", "lead_hours")
_BRACKETS = "Brackets hold 95% intervals over subjects."


def _flat(metrics: Metrics) -> dict[str, float]:
    return {
        f"{name}{ending}": number
        for name, estimate in metrics.items()
        for ending, number in zip(("", "_low", "_high"), estimate, strict=True)
    }


def _template(metric: str, form: str) -> str:
    return f"{{{metric}:{form}}}| [{{{metric}_low:{form}}}, {{{metric}_high:{form}}}]"


def _columns(assessment: Assessment, *metrics: str) -> dict[str, str]:
    forms = dict.fromkeys((*_AT_A_THRESHOLD, "cases_caught"), ".1%") | {"lead_hours": "zg"}
    forms |= dict.fromkeys(
        ("calibration_slope", "calibration_intercept", "alerts_per_day", "new_alerts_per_day"), "z.2f"
    )
    if assessment.measure.column == "auroc":
        forms |= dict.fromkeys(("mean_predicted", "mean_observed"), ".1%")
    return {_NAMES[metric]: _template(metric, forms.get(metric, "z,.3f")) for metric in metrics}


def performance(assessment: Assessment) -> Table:
    rows = pd.DataFrame(
        {"metric": metric, "name": _NAMES[metric], **estimate._asdict(), "meaning": _MEANINGS[metric] or " "}
        for metric, estimate in assessment.overall.items()
        if metric in _MEANINGS
    )
    columns = {"Measure": "{name}", "Estimate [95% interval]": "{estimate:z,.3f}| [{ci_low:z,.3f}, {ci_high:z,.3f}]"}
    caption = "AUROC and AUPRC are means over the classes, each against the rest." if assessment.classes else ""
    return Table("Performance of the model", caption, rows, columns | {"Meaning": "{meaning}"})


def rivals(assessment: Assessment) -> Table | None:
    if not assessment.rivals:
        return None
    main = assessment.measure.column
    theirs = pd.DataFrame(_flat({"rival": metrics[main]}) for metrics in assessment.by_rival.values())
    titles = [
        rival.title if rival.is_score else rival.title[0].upper() + rival.title[1:] for rival in assessment.rivals
    ]
    rows = assessment.comparisons.join(theirs).assign(title=titles)
    columns = {"Against": "{title}", "Subjects": "{subjects:,d}"}
    columns |= {f"Its {assessment.measure.name}": _template("rival", ".3f"), "The model's": "{score_a:.3f}"}
    caption = "Paired tests of single trained models, on the rows that have both. The verdict is on our model."
    return table_of_tests("The model against scores and controls", rows, columns, caption)


def threshold_text(thresholds: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(percent, (min(thresholds), max(thresholds)))))


def _by_threshold(assessment: Assessment) -> pd.DataFrame:
    return pd.DataFrame(
        {"rule": rule, "threshold": threshold_text(assessment.cuts[rule].thresholds), **_flat(metrics)}
        for rule, metrics in assessment.by_threshold.items()
    )


def thresholds(assessment: Assessment) -> Table:
    columns = {"Aim": "{rule}", "Risk from": "{threshold}"} | _columns(assessment, *_AT_A_THRESHOLD)
    caption = (
        f"Each was chosen on other subjects than these. \u201c{CHOSEN}\u201d has the highest sensitivity + specificity "
        f"there, and is what predicted_boolean_value and the exported model use. {_BRACKETS}"
    )
    return Table("Thresholds", caption, _by_threshold(assessment), columns)


def alerts(assessment: Assessment) -> Table | None:
    if not assessment.has_repeated_labels:
        return None
    caption = (
        "An alert is a flagged prediction, and is new if the one before was not flagged. A case is a subject with a "
        "positive label, and is caught if such a label is flagged. The lead time runs from the start of those alerts "
        "to the first positive label: add the label's own horizon for the time before the event."
    )
    return Table("Alerts", caption, _by_threshold(assessment), {"Aim": "{rule}"} | _columns(assessment, *_OF_ALERTS))


def classes(assessment: Assessment) -> Table:
    rows = pd.DataFrame({"name": name, **_flat(metrics)} for name, metrics in assessment.by_class.items())
    shown = "auroc", "auprc", "calibration_slope", "calibration_intercept", "sensitivity", "ppv"
    caption = f"Sensitivity and PPV are for the most probable class. Rare classes are left out. {_BRACKETS}"
    return Table("Each class against the rest", caption, rows, {"Class": "{name}"} | _columns(assessment, *shown))


def subgroups(assessment: Assessment) -> Table:
    rows = pd.DataFrame(
        {"subgroup": group.name, "subjects": group.subjects, **_flat(group.metrics.get(assessment.name, {}))}
        for group in assessment.subgroups
    )
    shown = "auroc", "mae", "accuracy", "mean_predicted", "mean_observed", "sensitivity", "specificity"
    columns = _columns(assessment, *(metric for metric in shown if metric in assessment.overall))
    caption = (
        f"{_BRACKETS} A dash ({MISSING}) is withheld: it rests on fewer than {SMALLEST_CELL} subjects with an outcome, "
        "or would give such a count away."
    )
    return Table("Subgroups", caption, rows, {"Subgroup": "{subgroup}", "Subjects": "{subjects:,d}"} | columns)


TABLES: dict[str, Callable[[Assessment], Table | None]] = {
    build.__name__: build for build in (performance, rivals, thresholds, alerts, classes, subgroups)
}
