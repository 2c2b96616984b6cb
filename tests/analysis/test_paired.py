"""The paired test against slow references, and a small version of benchmarks/significance.py."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from analysis.auroc import BinaryLabels
from analysis.paired import PairedTest, by_seed, holm
from benchmarks.significance import Case, rates


def sample(seed, rows=80):
    random = np.random.default_rng(seed)
    label = random.random(rows) < 0.35
    return label, (random.normal(size=rows) + label).round(1)


@pytest.mark.parametrize("seed", range(5))
def test_auroc_and_its_variance_are_delongs(seed):
    label, score = sample(seed)
    area, influence = BinaryLabels(label, np.arange(len(label))).auroc(score)
    wins = (np.sign(score[label][:, None] - score[~label]) + 1) / 2
    assert area == pytest.approx(roc_auc_score(label, score))
    assert influence @ influence == pytest.approx(
        sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    )


def test_repeating_a_subjects_rows_adds_no_certainty():
    label, score = sample(0)
    once = BinaryLabels(label, np.arange(80)).auroc(score)
    thrice = BinaryLabels(np.tile(label, 3), np.tile(np.arange(80), 3)).auroc(np.tile(score, 3))
    assert thrice[1] == pytest.approx(once[1])


def test_without_subject_noise_it_is_students_test():
    differences = np.array([0.02, 0.05, 0.01, 0.03])
    test, student = PairedTest.of(differences, np.zeros((4, 100)), 50), stats.ttest_1samp(differences, 0)
    assert test.p_value == pytest.approx(student.pvalue)
    assert test.interval == pytest.approx(tuple(student.confidence_interval()))


def test_identical_arms_do_not_differ_and_few_positives_are_not_tested():
    assert PairedTest.of(np.zeros(3), np.zeros((3, 100)), 50).p_value == 1
    assert np.isnan(PairedTest.of(np.array([0.1, 0.2]), np.ones((2, 100)), 9).p_value)


def test_cells_weigh_equally_and_a_missing_pair_adds_no_seed_noise():
    cell, seed = np.divmod(np.arange(6), 3)
    values = np.random.default_rng(0).normal(size=(6, 4))
    assert by_seed(values, cell, seed) == pytest.approx(values.reshape(2, 3, 4).mean(0))
    assert by_seed(np.array([1.0, 1, 1, 5, 5]), cell[:5], seed[:5]) == pytest.approx([3, 3, 3])


def test_holm():
    assert holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6])) == pytest.approx(
        [0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True
    )


@pytest.mark.parametrize(
    ("variances", "advice"),
    [
        ((1e-6, 0, 1e-3), "About 25 seeds would settle it; more subjects alone would not."),
        ((4e-4, 0, 1e-6), "About 10,000 held-out subjects would settle it; more seeds alone would not."),
        ((2e-4, 0, 2e-4), "It would take both about 10 seeds and about 10,000 held-out subjects."),
    ],
)
def test_advice_names_what_would_help(variances, advice):
    assert PairedTest(0.02, 3, *variances, 99).what_would_settle(0.01, 0.05, 1_000) == advice


@pytest.mark.parametrize(
    "case", [Case(3, "subjects", 3, 4, 300), Case(3, "seeds", 1, 1, 300), Case(10, "both", 1, 1, 300)]
)
def test_the_test_holds_its_level_in_simulation(case):
    found = rates(case, studies=600)
    assert 0.025 <= found["significant"] <= 0.075
    assert found["coverage"] == pytest.approx(1 - found["significant"])
    if case.cells > 1:
        assert found["wilcoxon"] > 0.3
