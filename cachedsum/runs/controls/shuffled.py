"""Is the gain more than extra weights? Each row that has a summary gets another subject's, from the same split."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cachedsum.data.cohort import Cohort
from cachedsum.runs.controls import Variation

if TYPE_CHECKING:
    from cachedsum.model.inputs import Summaries


class Shuffled(Variation):
    def change_summaries(self, summaries: "Summaries", cohort: Cohort, seed: int) -> "Summaries":
        vectors, random = summaries.vectors.copy(), np.random.default_rng(seed)
        for split in np.unique(cohort.split):
            rows = np.flatnonzero(summaries.present & (cohort.split == split))
            subjects, subject = np.unique(cohort.subject_id[rows], return_inverse=True)
            rows = rows[np.argsort(random.permutation(len(subjects))[subject], kind="stable")]
            vectors[rows] = summaries.vectors[np.roll(rows, len(rows) // 2)]
        if summaries.has_age:
            vectors[:, -1] = summaries.vectors[:, -1]
        return replace(summaries, vectors=vectors)
