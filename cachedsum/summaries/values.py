"""Phrases that carry an event's value: its level for that code, or its text."""

import re
from dataclasses import replace

import numpy as np

from cachedsum.base.refining import HAS_WORD, LONGEST_TEXT
from cachedsum.data.cohort import TaskData
from cachedsum.data.excerpt import pack_texts, unpack_texts
from cachedsum.data.splits import TRAIN
from cachedsum.summaries.summarizer import State

_LEVELS = (" very low", " low", " typical", " high", " very high", "")
# In robust standard deviations from the code's median: a normal distribution's 5th, 25th, 75th and 95th percentiles.
_EDGES = np.arcsinh(np.array([-1.645, -0.674, 0.674, 1.645], np.float32))
_HAS_LETTER = re.compile(r"[^\W\d_]")


def fit_categories(data: TaskData) -> State:
    """The short texts that enough train subjects have with one code. Free text and bare numbers are left out."""
    cohort, texts, rows = data.cohort, data.raw.texts, data.cohort.rows(TRAIN)
    at, row = cohort.usual_events(rows)
    is_wordy = np.array([len(text) <= LONGEST_TEXT and bool(_HAS_LETTER.search(text)) for text in texts] + [False])
    has_text = is_wordy[data.raw.text[at]]
    at, subject = at[has_text], np.unique(cohort.subject_id[rows], return_inverse=True)[1][row[has_text]]
    pairs, pair = np.unique(data.events.code[at].astype(np.int64) * len(texts) + data.raw.text[at], return_inverse=True)
    subjects = np.bincount(np.unique(pair * len(rows) + subject) // len(rows), minlength=len(pairs))
    common = pairs[subjects >= cohort.min_subjects].tolist()
    known = sorted((cohort.codes[pair // len(texts)], texts[pair % len(texts)]) for pair in common)
    return {"codes": pack_texts([code for code, _ in known]), "texts": pack_texts([text for _, text in known])}


def with_values(data: TaskData, categories: State) -> TaskData:
    """The same events, in which `events.code` numbers phrases and `descriptions` spells them.

    Without the state of `fit_categories` the summarizer takes no values, and nothing changes.
    """
    if not categories:
        return data
    value, texts = data.events.value, data.raw.texts
    level = np.where(np.isnan(value), len(_LEVELS) - 1, np.searchsorted(_EDGES, value).astype(np.int32))
    phrase = data.events.code * len(_LEVELS) + level
    phrases = [description + words for description in data.descriptions for words in _LEVELS]

    code_of, text_of = ({name: number for number, name in enumerate(names)} for names in (data.cohort.codes, texts))
    pairs = zip(unpack_texts(categories["codes"]), unpack_texts(categories["texts"]), strict=True)
    known = sorted((code_of[code], text_of[text]) for code, text in pairs if code in code_of and text in text_of)
    if known:
        keys = np.array([code * len(texts) + text for code, text in known])
        at = np.flatnonzero(data.raw.text >= 0)
        key = data.events.code[at].astype(np.int64) * len(texts) + data.raw.text[at]
        place = np.searchsorted(keys, key).clip(max=len(keys) - 1)
        phrase[at[keys[place] == key]] = len(phrases) + place[keys[place] == key]
        phrases += [f"{data.descriptions[code]}: {' '.join(texts[text].split())}" for code, text in known]
    return replace(data, events=replace(data.events, code=phrase.astype(np.int32)), descriptions=phrases)


def with_free_text(data: TaskData, phrased: TaskData) -> TaskData:
    """As `phrased`, but an event whose text has a word is its description and that text, however long or rare.

    Nothing is fitted, so no such text is kept.
    """
    texts = data.raw.texts
    at = np.flatnonzero(np.array([*(bool(HAS_WORD.search(text)) for text in texts), False])[data.raw.text])
    pairs, pair = np.unique(data.events.code[at].astype(np.int64) * len(texts) + data.raw.text[at], return_inverse=True)
    phrases = [
        f"{data.descriptions[key // len(texts)]}: {' '.join(texts[key % len(texts)].split())}" for key in pairs.tolist()
    ]
    phrase = phrased.events.code.copy()
    phrase[at] = len(phrased.descriptions) + pair
    return replace(phrased, events=replace(phrased.events, code=phrase), descriptions=phrased.descriptions + phrases)
