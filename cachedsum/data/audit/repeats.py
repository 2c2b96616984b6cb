"""One patient under two ids. It reads no label, so it can look at every split."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cachedsum.data import windows
from cachedsum.data.audit.finding import Finding
from cachedsum.data.cohort import TaskData
from cachedsum.data.splits import TRAIN
from cachedsum.data.tables import STATIC

EVENTS = 32
"""How many are compared at each end of a record."""
_RUN = 6
_LEAST_SHARED, _MARGIN_BITS = 1 / 3, 20
_CERTAIN_SHARE, _CERTAIN_SUBJECTS = 0.02, 5


def same_patient(data: TaskData) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's last row, and a number that subjects share if their records begin or end alike.

    Alike means in codes, values and the time between events. So a copy counts though its dates are shifted, its ties
    are in another order, or it has a few events more or less.
    """
    cohort = data.cohort
    rows = np.flatnonzero(np.append(cohort.subject_id[1:] != cohort.subject_id[:-1], True) & (cohort.length > 0))
    size = np.minimum(cohort.length[rows], EVENTS)
    links = [_links(data, start, size) for start in (cohort.first[rows], cohort.end[rows] - size)]
    first, second = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), (len(rows), len(rows)))
    return rows, connected_components(graph, directed=False)[1]


def copies(data: TaskData, rows: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """The ids of all but one of each patient's subjects in `train`."""
    in_train = np.flatnonzero(data.cohort.split[rows] == TRAIN)
    _, first_of_patient = np.unique(patient[in_train], return_index=True)
    return data.cohort.subject_id[rows[np.delete(in_train, first_of_patient)]]


def across_splits(data: TaskData, rows: np.ndarray, patient: np.ndarray) -> Iterator[Finding]:
    split = data.cohort.split[rows]
    earliest = np.full(len(rows), split.max(initial=0))
    np.minimum.at(earliest, patient, split)
    repeated = np.flatnonzero(split > earliest[patient])
    if len(repeated):
        scored = np.count_nonzero(split != TRAIN)
        original = np.flatnonzero((patient == patient[repeated[0]]) & (split < split[repeated[0]]))[0]
        text = (
            f"{len(repeated):,} of the {scored:,} subjects in tuning and held_out repeat the record of a subject in "
            "another split, so a model is tested on patients that it has seen."
        )
        is_certain = len(repeated) >= max(_CERTAIN_SHARE * int(scored), _CERTAIN_SUBJECTS)
        example = int(rows[original]), int(rows[repeated[0]])
        yield Finding("repeats", "repeated subjects", text, is_certain, example_rows=example)


def _links(data: TaskData, start: np.ndarray, size: np.ndarray) -> np.ndarray:
    """[2, pairs] of stretches of events that share many runs, too particular for that to be chance."""
    stretch, run, bits = _runs(data, start, size)
    _, first, run, count = np.unique(run, return_index=True, return_inverse=True, return_counts=True)
    earliest = stretch[first[run]]
    if not (is_repeat := earliest != stretch).any():
        return np.empty((2, 0), np.int64)

    # Each stretch is compared with one other: that in which most of its rare runs were first seen.
    votes = sparse.csr_array((1 / count[run[is_repeat]], (stretch[is_repeat], earliest[is_repeat])), (len(start),) * 2)
    partner = votes.argmax(axis=1)
    held, at = np.unique(stretch * len(count) + run, return_index=True)
    stretch, run, bits = stretch[at], run[at], bits[at]
    is_shared = is_repeat[at] & np.isin(partner[stretch] * len(count) + run, held)
    is_copy = np.bincount(stretch, is_shared) >= _LEAST_SHARED * np.bincount(stretch)
    is_copy &= np.bincount(stretch, bits * is_shared) > 2 * np.log2(len(start)) + _MARGIN_BITS
    return np.stack([partner[is_copy], np.flatnonzero(is_copy)])


def _runs(data: TaskData, start: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per event: its stretch, a hash of the run of events that ends with it, and how surprising it is, in bits."""
    at, stretch = windows.positions(start, start + size), np.repeat(np.arange(len(start)), size)
    place, time, code = at - start[stretch], data.raw.time[at], data.events.code[at].astype(np.uint64)
    content = _hash(data.raw.value[at].view(np.uint32).astype(np.uint64) << 32 | code)
    gap = np.where((place > 0) & (np.roll(time, 1) != STATIC), time - np.roll(time, 1), 0).astype(np.uint64)
    tie = np.cumsum((place == 0) | (time != np.roll(time, 1)), dtype=np.uint64)
    order = np.argsort(tie << 32 | content >> 32)
    code, event = code[order], _hash(content[order] + gap)
    run = event
    for back in range(1, _RUN):
        run = _hash(run) + np.where(place >= back, np.roll(event, back), 0)

    # A set of orders that always comes whole carries no information, and a value counts once however often it recurs.
    previous = np.where(place > 0, np.roll(code, 1) + 1, 0)
    bits = np.log2(_frequency(previous) / _frequency(previous << 32 | code))
    is_new = np.unique(_hash(event + _hash(stretch.astype(np.uint64))), return_index=True)[1]
    bits[is_new] += np.log2(_frequency(code) / _frequency(event))[is_new]
    return stretch, run, bits


def _frequency(items: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(items, return_inverse=True, return_counts=True)
    return counts[inverse]


def _hash(numbers: np.ndarray) -> np.ndarray:
    """A hash of each 64-bit number."""
    numbers = (numbers ^ numbers >> 31) * np.uint64(0x9E37_79B9_7F4A_7C15)
    numbers = (numbers ^ numbers >> 29) * np.uint64(0xBF58_476D_1CE4_E5B9)
    return numbers ^ numbers >> 32
