"""All figures of one model on one set of rows, for each kind of label. The keys are those of `performance.csv`."""

import numpy as np

from ..measures import Measure
from ..paired import MIN_SUBJECTS_PER_CLASS
from .calibration import slope_and_intercept
from .discrimination import auprc, auroc, average_precision
from .estimates import Estimate, Sample, with_interval

Metrics = dict[str, Estimate]


def metrics_of(measure: Measure, sample: Sample, prediction: np.ndarray, is_calibrated: bool = True) -> Metrics:
    """A score that is not `is_calibrated` only ranks."""
    if "classes" in measure.label:
        return _of_classes(measure, sample, prediction)
    return of_risks(sample, prediction, is_calibrated) if measure.has_risks else _of_numbers(sample, prediction)


def of_risks(sample: Sample, risk: np.ndarray, is_calibrated: bool = True) -> Metrics:
    ranking = {"auroc": auroc(sample, risk), "auprc": auprc(sample, risk)}
    if not is_calibrated:
        return ranking
    return ranking | {
        "brier": sample.mean(np.square(risk - sample.label), "log"),
        **slope_and_intercept(sample, risk),
        "mean_predicted": sample.mean(risk, "logit"),
        "mean_observed": sample.ratio(sample.label, np.ones(len(risk))),
    }


def each_class(measure: Measure, sample: Sample) -> dict[int, Sample]:
    """Against the rest, by column of the predictions. Only the classes that these rows have."""
    members = {column: sample.label == name for column, name in enumerate(measure.label["classes"])}
    return {column: Sample(member, sample.unit) for column, member in members.items() if member.any()}


def limiting_subjects(measure: Measure, sample: Sample) -> int:
    samples = each_class(measure, sample).values() if "classes" in measure.label else [sample]
    return min((of_class.limiting for of_class in samples), default=0)


def _of_classes(measure: Measure, sample: Sample, probabilities: np.ndarray) -> Metrics:
    classes, scoring = each_class(measure, sample), measure.scoring(sample.label, sample.unit)
    area, influence, of_truth = 0.0 if classes else np.nan, np.zeros(sample.units), np.zeros(len(probabilities))
    for column, of_class in classes.items():
        precision, of_rows = average_precision(of_class.label, probabilities[:, column])
        area, influence = area + precision / len(classes), influence + of_class.summed(of_rows) / len(classes)
        of_truth += of_class.label * probabilities[:, column]
    is_right = np.array(measure.label["classes"], object)[probabilities.argmax(axis=1)] == sample.label
    return {
        "auroc": with_interval(*scoring.score(probabilities), scoring.limiting_subjects, "logit"),
        "auprc": with_interval(area, influence, scoring.limiting_subjects, "logit"),
        "brier": sample.mean(np.square(probabilities).sum(axis=1) - 2 * of_truth + 1, "log"),
        "accuracy": sample.ratio(is_right, np.ones(len(is_right))),
    }


def _of_numbers(sample: Sample, prediction: np.ndarray) -> Metrics:
    label = sample.label
    squares, deviations = np.square(prediction - label), np.square(label - label.mean())
    unexplained = sample.ratio(squares, deviations, "log") if sample.units >= MIN_SUBJECTS_PER_CLASS else Estimate()
    return {
        "mae": sample.mean(abs(prediction - label), "log"),
        "rmse": Estimate(*np.sqrt(sample.mean(squares, "log")).tolist()),
        "r2": Estimate(1 - unexplained.estimate, 1 - unexplained.ci_high, 1 - unexplained.ci_low),
        **slope_and_intercept(sample, prediction),
        "mean_predicted": sample.mean(prediction),
        "mean_observed": sample.mean(label),
    }
