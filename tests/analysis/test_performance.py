"""Each statistic against scikit-learn, statsmodels or scipy, and each interval against a jackknife or a simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from analysis.performance import decisions
from analysis.performance.calibration import recalibration, smooth_curve
from analysis.performance.discrimination import operating_points
from analysis.performance.estimates import Sample
from analysis.performance.headline import headline
from analysis.performance.subgroups import named_groups
from analysis.thresholds import CHOSEN, choose_thresholds
from benchmarks import coverage


def simulated(kind, labels_per_subject=3, subjects=300, seed=0):
    case, random = coverage.Case(kind, 1, labels_per_subject), np.random.default_rng(seed)
    subject, inputs, label = coverage.cohort(case, subjects, random)
    prediction = coverage.fitted(case, inputs[:99, :3], label[:99])(inputs[:, :3])
    return coverage.assessment(case, subject, label, prediction.round(2).clip(0.01) if kind == "binary" else prediction)


def reference(kind, label, prediction):
    if kind == "regression":
        return {
            "mae": metrics.mean_absolute_error(label, prediction),
            "rmse": metrics.root_mean_squared_error(label, prediction),
            "r2": metrics.r2_score(label, prediction),
        }
    if kind == "multiclass":
        return {
            "auroc": metrics.roc_auc_score(label, prediction, multi_class="ovr"),
            "auprc": metrics.average_precision_score(pd.get_dummies(label), prediction),
            "brier": metrics.brier_score_loss(label, prediction),
            "accuracy": metrics.accuracy_score(label, np.array(coverage.CLASSES)[prediction.argmax(axis=1)]),
        }
    (true_negatives, false_positives), (missed, found) = metrics.confusion_matrix(label, prediction >= 0.2)
    return {
        "auroc": metrics.roc_auc_score(label, prediction),
        "auprc": metrics.average_precision_score(label, prediction),
        "brier": metrics.brier_score_loss(label, prediction),
        "sensitivity": found / (found + missed),
        "specificity": true_negatives / (true_negatives + false_positives),
        "ppv": found / (found + false_positives),
        "npv": true_negatives / (true_negatives + missed),
    }


@pytest.mark.parametrize("kind", coverage.KINDS)
def test_estimates_are_scikit_learns_and_their_errors_a_jackknifes(kind):
    found = simulated(kind, subjects=200)
    label, subject = found.sample.label, found.sample.unit
    left_out = pd.DataFrame(
        reference(kind, label[subject != one], found.prediction[subject != one]) for one in range(200)
    )
    for name, expected in reference(kind, label, found.prediction).items():
        estimate, low, high = found.overall[name]
        assert estimate == pytest.approx(expected), name
        assert (high - low) / (2 * 1.98) == pytest.approx(left_out[name].std(ddof=0) * 199**0.5, rel=0.1), name


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_calibration_is_statsmodels_regression_clustered_by_subject(kind):
    found = simulated(kind)
    predictor = special.logit(found.prediction) if kind == "binary" else found.prediction
    family, label = sm.families.Binomial() if kind == "binary" else None, found.sample.label.astype(float)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": found.sample.unit}}
    fits = {
        "calibration_slope": sm.GLM(label, sm.add_constant(predictor), family).fit(**clustered),
        "calibration_intercept": sm.GLM(label, np.ones(len(label)), family, offset=predictor).fit(**clustered),
    }
    for name, fit in fits.items():
        estimate, _, high = found.overall[name]
        assert estimate == pytest.approx(fit.params[-1], abs=1e-6)
        assert (high - estimate) / stats.t.ppf(0.975, found.sample.limiting - 1) == pytest.approx(fit.bse[-1], rel=0.01)


def test_the_smooth_curve_is_a_natural_spline_that_finds_a_bend():
    random = np.random.default_rng(0)
    predictor = random.normal(-1, 1, 20_000)
    label = random.random(20_000) < special.expit(predictor + 0.2 * (predictor + 1) ** 2)
    curve = smooth_curve(Sample(label, np.arange(20_000)), special.expit(predictor))
    low, *inner, high = np.quantile(predictor, [0.05, 0.35, 0.65, 0.95]).tolist()
    formula = f"y ~ cr(x, knots={inner}, lower_bound={low}, upper_bound={high}) - 1"
    fit = sm.GLM.from_formula(
        formula, pd.DataFrame({"x": predictor, "y": label * 1.0}), family=sm.families.Binomial()
    ).fit()
    grid = special.logit(curve.predicted)
    expected = fit.get_prediction(pd.DataFrame({"x": grid})).summary_frame()
    np.testing.assert_allclose(curve.estimate, expected["mean"], atol=1e-5)
    np.testing.assert_allclose(curve.ci_high, expected.mean_ci_upper, atol=2e-3)
    np.testing.assert_allclose(curve.estimate, special.expit(grid + 0.2 * (grid + 1) ** 2), atol=0.03)


def test_curves_lie_on_scikit_learns_and_step_over_ten_rows_at_least():
    found = simulated("binary", 1, 2_000)
    label, risk = found.sample.label, found.prediction + np.random.default_rng(0).random(2_000) / 1e3
    points, (false_alarms, sensitivity, _) = (
        operating_points(label, risk),
        metrics.roc_curve(label, risk, drop_intermediate=False),
    )
    assert set(zip(points.false_alarms, points.sensitivity, strict=True)) <= set(
        zip(false_alarms, sensitivity, strict=True)
    )
    assert (
        np.diff((points.sensitivity * label.sum() + points.false_alarms * (~label).sum()).round(), prepend=0).min()
        >= 10
    )
    (_, false_positives), (_, true_positives) = metrics.confusion_matrix(label, risk >= 0.2)
    benefit = decisions.net_benefit(found.sample, risk, np.array([0.2])).estimate[0]
    assert benefit == pytest.approx((true_positives - false_positives * 0.2 / 0.8) / 2_000)


def test_a_share_gets_wilsons_interval_even_if_it_is_all():
    for count in (700, 1_000):
        found = Sample(np.ones(1_000), np.arange(1_000)).ratio(np.arange(1_000) < count, np.ones(1_000))
        assert found[1:] == pytest.approx(proportion_confint(count, 1_000, method="wilson"), abs=1e-4)


def test_thresholds_meet_their_aims():
    found = simulated("binary", 1, 2_000)
    false_alarms, sensitivity, cuts = metrics.roc_curve(found.sample.label, found.prediction, drop_intermediate=False)
    expected = cuts[np.argmax(sensitivity - false_alarms)], cuts[sensitivity >= 0.9][0], cuts[false_alarms <= 0.1][-1]
    assert list(choose_thresholds(found.sample.label, found.prediction).values()) == pytest.approx(expected, abs=1e-3)
    assert choose_thresholds(np.zeros(5, bool), np.full(5, 0.1)) == {CHOSEN: 0.5}


def test_alerts_are_counted_by_hand():
    """Three kinds of stay of 12 hours, a dozen of each: caught 3 hours early, missed, and without the outcome."""
    label = np.array([mark == "+" for mark in "........++++" * 24 + "............" * 12])
    flagged = np.array([mark == "!" for mark in ".!...!!!!..." * 12 + "!!.........." * 12 + "...........!" * 12])
    subject, time = np.arange(432) // 12, (np.arange(432) % 12).astype("datetime64[h]")
    found = decisions.alerts(Sample(label, subject), subject, time, flagged)
    expected = {"alerts_per_day": 8 / 1.5, "new_alerts_per_day": 4 / 1.5, "cases_caught": 0.5, "lead_hours": 3}
    assert {name: figure.estimate for name, figure in found.items()} == pytest.approx(expected)
    hours = np.arange(41.0)
    assert decisions._median(hours)[1:] == stats.quantile_test(hours).confidence_interval()


@pytest.mark.parametrize("kind", coverage.KINDS)
def test_recalibration_is_statsmodels_fit(kind):
    found = simulated(kind, 1, 1_500)
    label, prediction = found.sample.label, found.prediction
    if kind == "multiclass":
        number = np.searchsorted(coverage.CLASSES, label)
        slope, intercept = recalibration(3 * np.log(prediction) + [2, 0, 0], number)
        changed = special.softmax(slope * (3 * np.log(prediction) + [2, 0, 0]) + intercept, axis=1)
        assert changed.mean(axis=0) == pytest.approx(np.bincount(number) / 1_500, abs=1e-3) and 0.2 < slope < 0.45
        return
    outputs = 2 * (special.logit(prediction) if kind == "binary" else prediction) - 1
    model = sm.Logit if kind == "binary" else sm.QuantReg
    slope, [intercept] = recalibration(outputs[:, None], label)
    expected = model(label * 1.0, sm.add_constant(outputs)).fit(**{"disp": 0} if kind == "binary" else {}).params
    assert (intercept, slope) == pytest.approx(tuple(expected), abs=1e-3 if kind == "binary" else 0.08)


def test_intervals_cover_the_truth_in_a_small_simulation(monkeypatch):
    monkeypatch.setattr(coverage, "NEW_SUBJECTS", 6_000)
    covered, false_positives = coverage.rates(coverage.Case("binary", 5, 3), 40)
    assert np.mean(list(covered.values())) > 0.88 and false_positives < 0.2


def test_no_group_of_under_ten_subjects_is_shown_or_can_be_worked_out():
    cells = pd.Series(["female"] * 60 + ["male"] * 40 + ["one's own words"] + [None] * 2)
    groups = named_groups(cells, pd.Series(range(103)))
    assert groups.value_counts().to_dict() == {"female": 60, "male (with a few others)": 43}
    ages = pd.Series([*map(str, range(20, 80)), *["> 89"] * 12])
    expected = ["under 35", "35 to under 50", "50 to under 64", "64 or more", "> 89"]
    assert named_groups(ages, pd.Series(range(72))).cat.categories.tolist() == expected
    assert named_groups(pd.Series(["a"] * 30), pd.Series([1, 2, 3] * 10)).isna().all()

    found = simulated("binary", 1, 600)
    label = found.sample.label
    found.rows["subgroup:ward"] = np.where(
        np.where(label, np.cumsum(label) <= 3, np.arange(600) < 50), "small", "large"
    )
    assert found.frame().query("subgroup != ''")[["subgroup", "metric"]].to_numpy().tolist() == [
        ["ward: large", "auroc"]
    ]


def test_the_headline_names_a_better_score_and_risks_that_are_too_low():
    found = simulated("binary", 1, 1_000)
    found = coverage.assessment(
        coverage.Case("binary", 1, 1), found.sample.unit, found.sample.label, found.prediction / 4
    )
    score = 3 * found.sample.label + np.random.default_rng(0).normal(size=1_000)
    found.rows["score:coma scale"] = np.where(np.arange(1_000) < 800, -score, np.nan)
    warnings = " ".join(point.text for point in headline(found) if point.is_warning)
    assert (
        "worse than coma scale (reversed)" in warnings and "on the 800 subjects" in warnings and "too low" in warnings
    )
    [test] = found.comparisons.itertuples()
    expected = [metrics.roc_auc_score(found.sample.label[:800], each[:800]) for each in (found.prediction, score)]
    assert [test.score_a, test.score_b] == pytest.approx(expected)
