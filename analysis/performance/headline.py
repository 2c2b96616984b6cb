"""The first screen: how good the model is, against what and on how many patients, in a clinician's words."""

import math
from typing import NamedTuple

import numpy as np

from ..thresholds import CHOSEN
from ..wording import counted, listed, percent
from .assessment import Assessment
from .estimates import Estimate
from .subgroups import SMALLEST_CELL, columns_of
from .tables import threshold_text

_FAIR_RATIO = 1.25
"""Calibration that is surely off by less than this factor draws no warning."""


class Point(NamedTuple):
    title: str
    text: str
    is_warning: bool = False


def headline(assessment: Assessment) -> list[Point]:
    points: list[Point | None] = [_quality(assessment), _tested_on(assessment), *_against(assessment)]
    if "classes" in assessment.measure.label and (scores := columns_of(assessment.rows, "score")):
        points.append(Point("Not compared", f"With {listed(scores)}, since one number cannot rank several classes."))
    if assessment.has_intervals:
        points += [_calibration(assessment), _in_use(assessment)]
    return [point for point in points if point]


def _with_interval(estimate: Estimate, form: str = ".3f") -> str:
    value, low, high = (format(number, form) for number in estimate)
    return value if np.isnan(estimate.ci_low) else f"{value} (95% interval {low} to {high})"


def _tested_on(assessment: Assessment) -> Point:
    rows, subjects = assessment.rows, assessment.rows.subject_id.nunique()
    text = f"{counted(subjects, 'subject')} {assessment.setting}"
    if len(rows) > subjects:
        text += f", with {len(rows):,} predictions"
    if assessment.measure.has_risks:
        cases = rows.subject_id[assessment.sample.label].nunique()
        text += f". {cases:,} of them ({percent(cases / subjects)}) had the outcome"
    if assessment.has_intervals:
        return Point("Tested on", f"{text}.")
    needed = f"That is too few to judge by: an interval or a test needs {SMALLEST_CELL} subjects with each outcome."
    return Point("Tested on", f"{text}. {needed}", is_warning=True)


def _quality(assessment: Assessment) -> Point:
    overall, measure = assessment.overall, assessment.measure
    main = overall[measure.column]
    if np.isnan(main.estimate):
        return Point("How good", "That cannot be said, as all these subjects have the same outcome.", is_warning=True)
    if measure.column == "mae":
        label = assessment.sample.label
        plain = abs(label - np.median(label)).mean()
        text = (
            f"It is off by {_with_interval(main, ',.3g')} on average. One number for all would be off by {plain:,.3g}."
        )
        return Point("How good", text, is_warning=main.ci_high >= plain)
    pair = "one patient who has the outcome and one who does not, it gives the first the higher risk"
    if not measure.has_risks:
        pair = "one patient of a class and one of another, it finds that class more probable for the first"
    elif assessment.has_repeated_labels:
        pair = "one moment with a positive label and one without, it gives the first the higher risk"
    text = f"{measure.name[0].upper()}{measure.name[1:]} {_with_interval(main)}. Given {pair} "
    text += f"{100 * main.estimate:.0f} times in 100; a coin would do so 50 times."
    if main.ci_low <= 0.5:
        return Point("How good", f"{text} It cannot be told apart from chance.", is_warning=True)
    return Point("How good", text)


def _against(assessment: Assessment) -> list[Point]:
    """Every rival that wins and every score; of the other controls, the strongest."""
    if not assessment.rivals or not assessment.has_intervals:
        return []
    pairs = list(zip(assessment.rivals, assessment.comparisons.itertuples(), strict=True))
    pairs.sort(key=lambda pair: assessment.measure.sign * pair[1].estimate)
    strongest_control = next((rival for rival, _ in pairs if not rival.is_score), None)
    sentences: dict[bool, list[str]] = {True: [], False: []}
    for rival, row in pairs:
        if row.verdict != "worse" and not rival.is_score and rival is not strongest_control:
            continue
        is_behind = assessment.measure.sign * row.estimate < 0
        relation = {"better": "is better than", "worse": "is worse than", "equivalent": "is as good as"}.get(
            row.verdict, f"is {'behind' if is_behind else 'ahead of'}, but not surely different from,"
        )
        text = f"It {relation} {rival.title}: {row.score_a:.3f} against {row.score_b:.3f}"
        text += "." if rival.is_present.all() else f", on the {row.subjects:,} subjects that have the score."
        if row.verdict == "worse" and rival.exportable_trial:
            text += f" To serve that instead, export with --trial {rival.exportable_trial}."
        sentences[row.verdict == "worse"].append(text)
    titles = {True: "Beaten", False: "Compared"}
    return [Point(titles[loses], " ".join(texts), loses) for loses, texts in sentences.items() if texts]


def _calibration(assessment: Assessment) -> Point | None:
    overall = assessment.overall
    if "accuracy" in overall:
        commonest = assessment.rows[assessment.measure.label_column].value_counts(normalize=True).max()
        text = f"Its most probable class is right in {_with_interval(overall['accuracy'], '.0%')} of the predictions."
        return Point("In use", f"{text} The commonest class alone would be right in {commonest:.0%}.")
    predicted, observed = overall["mean_predicted"].estimate, overall["mean_observed"].estimate
    slope, intercept = overall["calibration_slope"], overall["calibration_intercept"]
    if assessment.measure.has_risks:
        text = f"It predicts a risk of {percent(predicted)} on average, and {percent(observed)} is observed."
        text += " Both are per prediction, not per patient." * assessment.has_repeated_labels
        what, is_far = "risks", abs(intercept.estimate) > math.log(_FAIR_RATIO)
    else:
        text = f"It predicts {predicted:,.3g} on average, and {observed:,.3g} is observed. It aims at the median."
        what, is_far = "predictions", abs(intercept.estimate) > overall["mae"].estimate / 2
    faults = []
    if is_far and (intercept.ci_low > 0 or intercept.ci_high < 0):
        faults.append("too low" if intercept.estimate > 0 else "too high")
    if slope.ci_high < 1 and slope.estimate < 1 / _FAIR_RATIO:
        faults.append("too extreme")
    if slope.ci_low > 1 and slope.estimate > _FAIR_RATIO:
        faults.append("too close to the average")
    return Point("Calibration", f"Its {what} are {' and '.join(faults)}. {text}" if faults else text, bool(faults))


def _in_use(assessment: Assessment) -> Point | None:
    if CHOSEN not in assessment.cuts:
        return None
    figures = {metric: estimate.estimate for metric, estimate in assessment.overall.items()}
    thresholds = assessment.cuts[CHOSEN].thresholds
    opening = f"At a risk threshold of {threshold_text(thresholds)}{' (by fold)' if len(thresholds) > 1 else ''}, it"
    if not figures["flagged"]:
        return Point("In use", f"{opening} flags no one.", is_warning=True)
    if not assessment.has_repeated_labels:
        return Point(
            "In use",
            f"{opening} flags {percent(figures['flagged'])} of the patients and so finds "
            f"{percent(figures['sensitivity'])} of the cases. {percent(figures['ppv'])} of those flagged are cases.",
        )
    text = (
        f"{opening} catches {percent(figures['cases_caught'])} of the cases, at {figures['alerts_per_day']:.2g} alerts "
        f"per patient-day ({figures['new_alerts_per_day']:.2g} new ones). {percent(figures['ppv'])} of the alerts are "
        f"true."
    )
    if np.isfinite(lead := figures["lead_hours"]):
        text += (
            f" They typically begin {abs(lead):g} hours {'after' if lead < 0 else 'before'} the label turns positive."
        )
    return Point("In use", text)
