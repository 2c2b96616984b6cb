"""For PhysioNet 2019: LightGBM on plain running statistics, and the challenge's utility. It uses none of cachedsum."""

from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

HALF_LIVES = (3, 12)
SHARE_OF_NEGATIVES = 0.15
SETTINGS = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 31, "min_data_in_leaf": 100, "lambda_l2": 10}
SETTINGS |= {"feature_fraction": 0.3, "bagging_fraction": 0.8, "bagging_freq": 1, "metric": "auc", "verbosity": -1}


def running_statistics(root):
    """The labels, and for each: static facts, hours since admission, and eleven statistics of every measurement."""
    labels, events = pd.read_parquet(Path(root, "labels/sepsis")), pd.read_parquet(Path(root, "data"))
    facts = events[events.time.isna()].fillna({"numeric_value": 1})
    facts = facts.pivot(index="subject_id", columns="code", values="numeric_value").reindex(labels.subject_id)
    measured = events.dropna().pivot(index=["subject_id", "time"], columns="code", values="numeric_value")
    values = measured.reindex(pd.MultiIndex.from_frame(labels[["subject_id", "prediction_time"]])).to_numpy()
    hour = ((labels.prediction_time - events.time.min()) / pd.Timedelta(hours=1)).to_numpy(np.float32)
    subject, step = pd.factorize(labels.subject_id)[0], labels.groupby("subject_id").cumcount().to_numpy()

    last, last_hour, lowest, highest, change = np.full((5, subject.max() + 1, values.shape[1]), np.nan)
    half_lives = np.array([np.inf, *HALF_LIVES])[:, None, None]
    count, total = np.zeros((2, len(half_lives), *last.shape))
    table = np.empty((len(labels), 11 * values.shape[1]), np.float32)
    for number in range(step.max() + 1):
        rows = np.flatnonzero(step == number)
        at, value, now = subject[rows], values[rows], hour[rows, None]
        is_new = ~np.isnan(value)
        fading = 0.5 ** ((now - hour[rows - 1, None]).clip(0) / half_lives)
        count[:, at], total[:, at] = count[:, at] * fading + is_new, total[:, at] * fading + np.nan_to_num(value)
        change[at] = np.where(is_new, value - last[at], change[at])
        last[at], last_hour[at] = np.where(is_new, value, last[at]), np.where(is_new, now, last_hour[at])
        lowest[at], highest[at] = np.fmin(lowest[at], value), np.fmax(highest[at], value)
        with np.errstate(invalid="ignore"):
            means = total[:, at] / count[:, at]
        table[rows] = np.hstack(
            [last[at], now - last_hour[at], lowest[at], highest[at], change[at], *means, *count[:, at]]
        )
    return labels, np.column_stack([table, facts.to_numpy(np.float32), hour])


def fit(table, label, is_train, is_tuning, seed):
    """On all positive train rows and a share of the others, stopping early on `tuning`."""
    is_kept = is_train & (label | (np.random.default_rng(seed).random(len(label)) < SHARE_OF_NEGATIVES))
    train = lightgbm.Dataset(table[is_kept], label[is_kept])
    tuning, stop = train.create_valid(table[is_tuning], label[is_tuning]), lightgbm.early_stopping(100, verbose=False)
    return lightgbm.train(SETTINGS | {"seed": seed}, train, 3_000, [tuning], callbacks=[stop])


def gain_of_alerts(rows):
    """Per row, what an alert earns over none. `rows` are whole stays, with the columns of a label table."""
    hour = (rows.prediction_time - rows.prediction_time.min()) / pd.Timedelta(hours=1)
    # The label turns true six hours before the onset.
    after_onset = (hour - hour.where(rows.boolean_value).groupby(rows.subject_id).transform("min") - 6).to_numpy()
    with_alert = np.maximum(np.minimum((after_onset + 12) / 6, (3 - after_onset) / 9), -0.05)
    without = np.minimum(-2 * (after_onset + 6) / 9, 0)
    return np.where(np.isnan(after_onset), -0.05, np.where(after_onset > 3, 0, with_alert - without))


def utility(rows, risk, threshold):
    """0 for no alerts, and 1 for the best possible."""
    gain = gain_of_alerts(rows)
    return gain[risk >= threshold].sum() / gain[gain > 0].sum()


def best_threshold(rows, risk):
    order = np.argsort(-risk, kind="stable")
    return risk[order[np.cumsum(gain_of_alerts(rows)[order]).argmax()]]
