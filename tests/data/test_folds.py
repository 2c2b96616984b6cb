"""Attributes, groups and folds."""

import numpy as np
import pandas as pd
import pytest

import cachedsum
from cachedsum.data.prepared import prepare_shard
from cachedsum.data.splits import HELD_OUT, SPLITS, TRAIN
from cachedsum.runs.open_sweep import OpenSweep
from tests.helpers import FIRST_SUBJECT, at, prepared_histories, random_records, write_meds

SUBJECTS = np.arange(FIRST_SUBJECT, FIRST_SUBJECT + 120)


@pytest.fixture
def home(tmp_path):
    events, labels = random_records(0, 120)
    write_meds(tmp_path / "meds", events, [(*row[:2], row[0] % 7 == 0) for row in labels], shards=2, splits=False)
    columns = {"subject_id": SUBJECTS, "patient": SUBJECTS // 3, "Risk": SUBJECTS % 10 / 10, "sex": ["F", "M"] * 60}
    pd.DataFrame(columns).to_csv(tmp_path / "attributes.csv", index=False)
    return tmp_path


def opened(home, **changes):
    sweep = {"data": home / "meds", "tasks": {"task": home / "meds/labels"}, "attributes": home / "attributes.csv"}
    return OpenSweep.open(cachedsum.load_sweep("recommended", sweep | {"cache": home / "cache"} | changes))


def cohorts(home, **changes):
    tasks = list(opened(home, **changes).tasks.values())
    for shard in range(2):
        prepare_shard(tasks, shard)
    return [task.load_cohort() for task in tasks]


def test_folds_hold_each_group_out_once_and_share_their_events(home):
    folds = cohorts(home, folds=4, split_by="patient")
    held_out = np.array([fold.split == HELD_OUT for fold in folds])
    assert (held_out.sum(axis=0) == 1).all()
    for fold in folds:
        assert pd.Series(fold.split).groupby(fold.subject_id // 3).nunique().eq(1).all()
    assert np.ptp([len(set(folds[0].subject_id[rows & folds[0].label])) for rows in held_out]) <= 1
    assert len(list(home.glob("cache/prepared-*/*/[0-9].npz"))) == 2


def test_a_fold_is_fitted_as_a_split_with_its_subjects_would_be(home):
    fold = cohorts(home, folds=3)[1]
    splits = pd.DataFrame({"subject_id": fold.subject_id, "split": np.array(SPLITS)[fold.split]})
    splits.to_csv(home / "splits.csv", index=False)
    alone = prepared_histories(home / "meds", home / "other", splits=home / "splits.csv", min_subjects=5).cohort
    assert alone.fingerprint == fold.fingerprint and np.array_equal(alone.centre, fold.centre, equal_nan=True)

    events = pd.read_parquet(home / "meds/data").replace(np.inf, np.nan)
    last = pd.Series(fold.prediction_time.view("datetime64[us]")).groupby(fold.subject_id).max()
    events = events[
        ~(events.time > events.subject_id.map(last)) & events.subject_id.isin(fold.subject_id[fold.rows(TRAIN)])
    ]
    assert fold.profile.subjects[TRAIN].tolist() == events.groupby("code").subject_id.nunique()[fold.codes].tolist()
    values = events.query("code == 'CODE//0'").groupby("subject_id").numeric_value.last().dropna()
    expected = np.quantile(values, [0.25, 0.5, 0.75], method="inverted_cdf")
    assert fold.profile.quartiles[TRAIN, 0] == pytest.approx(expected, abs=0.06)


def test_a_drawn_split_keeps_groups_together_and_a_given_one_has_to(home):
    [cohort] = cohorts(home, split_by="patient")
    assert pd.Series(cohort.split).groupby(cohort.subject_id // 3).nunique().eq(1).all()
    pd.DataFrame({"subject_id": SUBJECTS, "split": SPLITS * 40}).to_csv(home / "splits.csv", index=False)
    with pytest.raises(cachedsum.InputError, match=r"divide a `patient`.*Set `folds`"):
        cohorts(home, split_by="patient", splits=home / "splits.csv")
    with pytest.raises(cachedsum.InputError, match="has 2 values of `sex`, too few for 3 folds"):
        cohorts(home, split_by="sex", folds=3)


def test_a_table_as_people_save_it_gives_the_same_attributes(home):
    clean = opened(home, scores="Risk", subgroups="sex").attributes["task"].columns
    table = pd.read_csv(home / "attributes.csv").rename(columns=str.upper).iloc[::-1]
    table.loc[3, "SEX"] = " m "
    (home / "attributes.csv").write_text("Export of 2024\n\n" + table.to_csv(sep=";", decimal=",", index=False))
    found = opened(home, scores="Risk", subgroups="sex").attributes["task"].columns
    assert all(np.array_equal(found[name], clean[name]) for name in ("score:Risk", "subgroup:sex"))


def test_a_score_with_a_time_is_read_for_that_time_alone(home):
    labels = pd.read_parquet(home / "meds/labels")
    rows = [labels.iloc[:1].assign(Risk=1), labels.assign(prediction_time=at(99), Risk=2)]
    pd.concat(rows).to_csv(home / "attributes.csv", index=False)
    score = opened(home, scores="Risk").attributes["task"].columns["score:Risk"]
    assert score[~np.isnan(score)].tolist() == [1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{FIRST_SUBJECT},1,0.7,F", "row 122: an earlier row gives another `Risk`"),
        ("1,1,high,F", "row 122: the score `Risk` is no number"),
        ("1,1,-1,F", "row 122: the score `Risk` is -1, which often means unknown"),
    ],
)
def test_a_bad_attribute_is_named_by_its_row(home, row, message):
    (home / "attributes.csv").write_text((home / "attributes.csv").read_text() + row)
    with pytest.raises(cachedsum.InputError, match=message) as error:
        _ = opened(home, scores="Risk").attributes
    assert str(FIRST_SUBJECT) not in str(error.value)
