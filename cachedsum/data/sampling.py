"""Training on a sample where subjects have many labels. Neighbouring hours of a stay say nearly the same."""

from dataclasses import replace

import numpy as np

from cachedsum.base.hashing import digest
from cachedsum.data.cohort import Cohort
from cachedsum.data.splits import TRAIN

ROWS_PER_SUBJECT, FEWEST_ROWS = 4, 50_000


def sample_train(cohort: Cohort) -> Cohort:
    """Rare classes keep all their rows. Every row of `tuning` and `held_out` stays."""
    train = cohort.rows(TRAIN)
    wanted = max(ROWS_PER_SUBJECT * len(np.unique(cohort.subject_id[train])), FEWEST_ROWS)
    if len(train) <= wanted:
        return cohort
    classes = cohort.kind.classes_of(cohort.label[train])
    counts = np.bincount(classes)
    kept_counts = np.minimum(counts, _cap(counts, wanted))
    is_kept, random = cohort.split != TRAIN, np.random.default_rng(0)
    for number, count in enumerate(kept_counts):
        is_kept[random.choice(train[classes == number], count, replace=False)] = True
    rows = np.flatnonzero(is_kept)
    return replace(
        cohort.take(rows),
        fingerprint=digest(cohort.fingerprint, rows),
        history_fingerprint=digest(cohort.history_fingerprint, rows),
        sampling_offset=cohort.kind.offset_of_sample(kept_counts / counts),
    )


def _cap(counts: np.ndarray, total: int) -> int:
    """The most rows per class at which all classes together have `total`."""
    rising = np.sort(counts)
    caps = (total - np.cumsum(rising) + rising) // np.arange(len(rising), 0, -1)
    return max(int(caps[np.argmax(caps < rising)]), 1)
