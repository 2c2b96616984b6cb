"""Which words of a data set statistics would leave unread. `init` looks at a few shards for that."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cachedsum.base.choices import MIN_SUBJECTS
from cachedsum.base.refining import HAS_WORD, refinement
from cachedsum.data.cohort import Cohort
from cachedsum.data.meds import Shard, read_timeline

_MOST_REFINED, _FEWEST_NAMES = 20, 5
_WORD = re.compile(r"[^\W\d_]{3,}")


@dataclass(frozen=True)
class Texts:
    to_refine: list[str]
    """Codes whose text says what happened: nearly every event has a short one, and many subjects share them."""
    unread: float
    """The share of the subjects that have words in other texts."""

    @classmethod
    def of(cls, shards: list[Shard]) -> "Texts":
        counts = pd.concat(map(_counts, shards))
        is_short = counts.ending != ""
        is_shared = is_short & (counts.groupby(["code", "ending"]).subject.transform("nunique") >= MIN_SUBJECTS)
        events, short, shared = (
            (counts.events * among).groupby(counts.code).sum() for among in (1, is_short, is_shared)
        )
        names = counts[is_shared].groupby("code").ending.nunique().reindex(events.index, fill_value=0)
        suits = (short >= 0.9 * events) & (shared >= 0.5 * events) & (names >= _FEWEST_NAMES)
        # A text that only spells out the value, as in a coma scale, would break a number into unrelated codes.
        values = counts[is_shared].groupby(["code", "ending"]).agg({"lowest": "min", "highest": "max"})
        is_scale = (values.lowest == values.highest).groupby("code").all() & (
            values.lowest.groupby("code").nunique() > 1
        )
        suits &= ~is_scale.reindex(events.index, fill_value=False)
        chosen = events[suits & ~events.index.str.contains("*", regex=False)].nlargest(_MOST_REFINED).index
        is_unread = counts.has_words & ~(counts.code.isin(chosen) & is_short)
        return cls(chosen.tolist(), counts.subject[is_unread].nunique() / max(counts.subject.nunique(), 1))


def _counts(shard: Shard) -> pd.DataFrame:
    timeline = read_timeline(shard.file, with_text=True)
    subject, texts = np.repeat(timeline.subjects, np.diff(timeline.bounds)), [*timeline.texts.to_pylist(), ""]
    events = pd.DataFrame({"subject": subject, "code": timeline.code, "text": timeline.text, "value": timeline.value})
    by_text = events.groupby(["subject", "code", "text"]).value
    counts = by_text.agg(events="size", lowest="min", highest="max").reset_index()
    return counts.assign(
        code=np.array(timeline.codes, object)[counts.code],
        ending=np.array(list(map(refinement, texts)), object)[counts.text],
        has_words=np.array([bool(HAS_WORD.search(text)) for text in texts])[counts.text],
    ).astype({"code": str, "ending": str})


def share_without_a_column(cohort: Cohort, descriptions: list[str], columns: int) -> float:
    """Of the train subjects' codes, those that are described in words and too rare to be among so many."""
    is_left_out = ~cohort.is_known
    is_left_out[np.argsort(-cohort.train_subjects, kind="stable")[columns:]] = True
    has_words = np.array([len(_WORD.findall(text)) > 1 for text in descriptions])
    return float(cohort.train_subjects[is_left_out & has_words].sum() / cohort.train_subjects.sum())
