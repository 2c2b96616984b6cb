"""The kinds of label: reading them, scoring them and testing differences."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from analysis.measures import measure_of
from cachedsum import InputError
from cachedsum.base.storage import Location
from cachedsum.data.label_kinds import Multiclass, Regression
from cachedsum.data.labels import LabelFormat, read_labels


def read(tmp_path, column, values, /, **form):
    lines = (f"{subject};2024-01-01;{value}" for subject, value in enumerate(values))
    (tmp_path / "labels.csv").write_text("\n".join([f"subject_id;prediction_time;{column}", *lines]))
    return read_labels("task", Location.parse(tmp_path), LabelFormat(**form))


@pytest.mark.parametrize(
    ("column", "values", "form", "kind", "expected"),
    [
        ("Label", ["Yes", "no", "TRUE", "0"], {}, "binary", [True, False, True, False]),
        ("integer_value", [0, 1], {}, "binary", [False, True]),
        ("integer_value", [10, 2, "2.0"], {}, "multiclass", [1, 0, 0]),
        ("integer_value", range(11), {}, "regression", list(range(11))),
        ("integer_value", [3, 5], {"kind": "regression"}, "regression", [3, 5]),
        ("float_value", [0, 1], {}, "regression", [0, 1]),
        ("days", ["1,5", "2"], {"column": "days"}, "regression", [1.5, 2]),
        ("categorical_value", ["home", "3", "None"], {}, "multiclass", [2, 0, 1]),
    ],
)
def test_the_kind_follows_from_the_column_or_its_values(tmp_path, column, values, form, kind, expected):
    labels = read(tmp_path, column, values, **form)
    assert (labels.kind.name, labels.value.tolist()) == (kind, expected)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("boolean_value", [1, 2], "row 3: `boolean_value` is neither true nor false"),
        ("label", [1.5, "unknown"], "row 3: `label` is not a number"),
        ("float_value", [1, "inf"], "row 3: `float_value` is not a number"),
        ("label", ["12.500", 800], "row 2: `label` is spelt like 1,234"),
        ("label", [1, "NA"], "row 3: `label` is empty"),
        ("label", ["Home", "home"], "letter case alone"),
        ("categorical_value", range(1_001), "1,001 classes, and the limit is 1,000"),
        ("label;float_value", ["1;2"], "has labels in both"),
    ],
)
def test_doubtful_labels_are_refused(tmp_path, column, values, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, column, values)


@pytest.mark.parametrize("seed", range(3))
def test_multiclass_scores_equal_scikit_learns_and_their_error_the_jackknifes(seed):
    random, kind = np.random.default_rng(seed), Multiclass(("a", "b", "c"))
    label, subject = random.integers(3, size=240), np.arange(240) // 2
    outputs = random.normal(size=(240, 3)) + np.eye(3)[label]
    probability = kind.predict(outputs)
    assert probability == pytest.approx(special.softmax(outputs, axis=1))
    assert kind.score(label, probability) == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(label, probability, multi_class="ovr"),
            "auprc": metrics.average_precision_score(np.eye(3)[label], probability),
            "accuracy": metrics.accuracy_score(label, probability.argmax(axis=1)),
            "loss": metrics.log_loss(label, probability),
        }
    )
    scoring = measure_of(kind.to_json()).scoring(np.array(kind.classes)[label], subject)
    area, influence = scoring.score(probability)
    without = [
        kind.score(label[subject != left_out], probability[subject != left_out])["auroc"] for left_out in range(120)
    ]
    assert area == pytest.approx(kind.score(label, probability)["auroc"])
    assert influence @ influence == pytest.approx(119 * np.var(without), rel=0.05)


def test_regression_is_tested_as_a_paired_t_test_of_each_subjects_error():
    import torch

    random = np.random.default_rng(0)
    label = random.lognormal(3, size=200)
    kind, (first, second) = Regression().fitted(label), label + random.normal(size=(2, 200)) * 9
    scoring = measure_of(kind.to_json()).scoring(label, np.arange(200) // 2)
    (mae_a, influence_a), (mae_b, influence_b) = scoring.score(first), scoring.score(second)
    expected = stats.ttest_rel(*(abs(values - label).reshape(-1, 2).mean(axis=1) for values in (first, second)))
    assert (mae_a - mae_b) / np.linalg.norm(influence_a - influence_b) == pytest.approx(expected.statistic)

    scores = kind.score(label, first)
    assert (scores["mae"], scores["rmse"]) == pytest.approx((mae_a, metrics.root_mean_squared_error(label, first)))
    trained_on = kind.loss(*(torch.tensor(kind.targets(values)) for values in (first, label))) / 200
    assert scores["loss"] == pytest.approx(trained_on.item(), rel=1e-5)
    assert kind.predict(kind.targets(label)) == pytest.approx(label, rel=1e-4)
