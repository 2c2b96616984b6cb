"""Do the chosen model's 95% intervals cover the truth, and does its paired test hold its 5% level?

    python -m benchmarks.coverage [--studies 2000]

In each study a linear model is really fitted, once or in five folds, and its held-out rows are assessed as in a report.
The truth is what the same fitted models score on a large new sample. For the paired test, two models each read one of
two equally good halves of the inputs.
"""

import argparse
import itertools
import os
from collections import defaultdict
from multiprocessing import Pool
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from analysis.measures import measure_of
from analysis.performance.assessment import Assessment, Cut, Rival
from analysis.thresholds import CHOSEN
from cachedsum.data.folds import draw_folds
from cachedsum.data.label_kinds import Binary, Multiclass, Regression
from cachedsum.data.labels import Labels
from cachedsum.data.splits import HELD_OUT, TRAIN, Splits

CLASSES = ("a", "b", "c")
KINDS = {"binary": Binary(), "multiclass": Multiclass(CLASSES), "regression": Regression()}
SUBJECTS, NEW_SUBJECTS, THRESHOLD = 1_000, 30_000, 0.2
HALVES = [0, 1, 2], [0, 3, 4]


class Case(NamedTuple):
    kind: str
    folds: int
    """With 1, the model learns from as many other subjects as it is scored on."""
    labels_per_subject: int


def cohort(case, subjects, random):
    """A subject's rows share most of their inputs, and of their luck."""
    subject = np.repeat(np.arange(subjects), random.integers(1, 2 * case.labels_per_subject, subjects))

    def clustered(columns):
        of_subject = random.standard_normal((subjects, columns))[subject]
        return 0.8**0.5 * of_subject + 0.2**0.5 * random.standard_normal(of_subject.shape)

    inputs = np.column_stack([np.ones(len(subject)), clustered(4)])
    hidden = 0.5 * inputs[:, 1:].sum(axis=1) + clustered(1)[:, 0]
    label = {"binary": hidden > 1.4, "multiclass": np.searchsorted([-0.3, 1.4], hidden), "regression": 5 + hidden}
    return subject, inputs, label[case.kind]


def fitted(case, inputs, label):
    """Least squares, or linear discriminants."""
    if case.kind == "regression":
        solution = np.linalg.lstsq(inputs, label)[0]
        return lambda rows: rows @ solution
    label = label.astype(int)
    means = np.array([inputs[label == number, 1:].mean(axis=0) for number in range(label.max() + 1)])
    slopes = np.linalg.solve(np.cov((inputs[:, 1:] - means[label]).T), means.T)
    weights = np.vstack([np.log(np.bincount(label)) - (means * slopes.T).sum(axis=1) / 2, slopes])
    return lambda rows: special.softmax(rows @ weights, axis=1)[:, 1 if case.kind == "binary" else slice(None)]


def assessment(case, subject, label, prediction, controls=()):
    measure = measure_of(KINDS[case.kind].to_json())
    column = np.array(CLASSES, object)[label] if case.kind == "multiclass" else label
    time = np.arange(len(subject)).astype("datetime64[h]")
    rows = pd.DataFrame({"subject_id": subject, "prediction_time": time, measure.label_column: column})
    cuts = {CHOSEN: Cut([THRESHOLD], prediction >= THRESHOLD)} if case.kind == "binary" else {}
    return Assessment("task", measure, rows, prediction, "", cuts, list(controls))


def study(case, new, random):
    """By metric, whether its interval covers the truth; and whether the test finds a difference."""
    subject, inputs, label = cohort(case, SUBJECTS * (1 + (case.folds == 1)), random)
    splits = [np.where(subject < SUBJECTS, HELD_OUT, TRAIN)]
    if case.folds > 1:
        labels = Labels(subject, subject, None, [], None, label, KINDS[case.kind], None, None)
        splits = [fold.assign(subject, None) for fold in draw_folds(labels, Splits(""), None, case.folds)]
    scored, (new_subject, new_inputs, new_label) = np.any(np.equal(splits, HELD_OUT), axis=0), new
    shape = (3,) * (case.kind == "multiclass")
    predictions, on_new = np.zeros((2, len(label), *shape)), np.zeros((len(new_label), *shape))
    for (number, split), (half, columns) in itertools.product(enumerate(splits), enumerate(HALVES)):
        model = fitted(case, inputs[split == TRAIN][:, columns], label[split == TRAIN])
        predictions[half, split == HELD_OUT] = model(inputs[split == HELD_OUT][:, columns])
        if half == 0:
            theirs = new_subject % len(splits) == number
            on_new[theirs] = model(new_inputs[theirs][:, columns])
    ours, other = predictions[:, scored]
    found = assessment(case, subject[scored], label[scored], ours, [Rival("other", "other", other)])
    truth = assessment(case, new_subject, new_label, on_new).overall
    covers = {name: low <= truth[name].estimate <= high for name, (_, low, high) in found.overall.items()}
    return covers, found.comparisons.p_value[0] < 0.05


def rates(case, studies):
    random, covered, significant = np.random.default_rng(list(map(ord, repr(case)))), defaultdict(list), []
    for number in range(studies):
        if number % 20 == 0:
            new = cohort(case, NEW_SUBJECTS, random)
        covers, is_significant = study(case, new, random)
        significant.append(is_significant)
        for name, does in covers.items():
            covered[name].append(does)
    return {name: np.mean(hits) for name, hits in covered.items()}, np.mean(significant)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=2_000)
    cases, studies = [Case(*values) for values in itertools.product(KINDS, (1, 5), (1, 3))], parser.parse_args().studies
    with Pool(os.cpu_count()) as pool:
        results = pool.starmap(rates, [(case, studies) for case in cases], chunksize=1)
    rows = {
        tuple(case): covered | {"false positives": found} for case, (covered, found) in zip(cases, results, strict=True)
    }
    print((100 * pd.DataFrame(rows)).rename_axis(columns=Case._fields).to_string(float_format="%.1f", na_rep=""))


if __name__ == "__main__":
    main()
