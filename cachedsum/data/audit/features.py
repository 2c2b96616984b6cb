"""What a model can learn from the events that it reads, as features that the audit judges one by one."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from cachedsum.base.durations import HOUR
from cachedsum.data.audit.evidence import ROW_BITS, Feature, find_ties
from cachedsum.data.audit.sample import Sample, SampledEvents
from cachedsum.data.tables import STATIC
from cachedsum.data.windows import positions, run_starts

_LAST_GAPS = (1, 2, 3, 7)
_MOST_PARTS = 3


def _runs(events: SampledEvents, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The wanted events by code, row and time; and where those of each code and row begin and end in that order."""
    order = events.by_code[is_wanted[events.by_code]]
    starts = run_starts(events.code[order].astype(np.int64) << ROW_BITS | events.row[order])
    return order, starts, np.append(starts[1:], len(order))[: len(starts)] - 1


def _can_be_named(sample: Sample) -> np.ndarray:
    return sample.data.cohort.can_be_named[sample.events.code]


def presence(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Each code and row that go together."""
    order, starts, _ = _runs(sample.events, np.ones(len(sample.events.code), bool))
    return sample.events.code[order[starts]], sample.events.row[order[starts]]


def facts(sample: Sample, column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A fact is a code with one value in this column, or with none. Gives each fact's code, then facts and rows."""
    events, is_wanted = sample.events, _can_be_named(sample)
    return _facts(Feature(events.code[is_wanted], events.row[is_wanted], column[is_wanted]))


def words(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `facts`, where a fact is a code with one word in its text."""
    events = sample.events
    assert events.text is not None
    is_wanted = _can_be_named(sample) & (events.text >= 0)
    texts, text = np.unique(events.text[is_wanted], return_inverse=True)
    lowered = pc.utf8_lower(pa.array([sample.data.raw.texts[number] for number in texts.tolist()], pa.large_string()))
    split = pc.split_pattern_regex(lowered, r"[^\pL\pN]+")
    word, bounds = split.flatten().dictionary_encode().indices.to_numpy(), split.offsets.to_numpy()
    event = np.repeat(np.flatnonzero(is_wanted), np.diff(bounds)[text])
    word = word[positions(bounds[text], bounds[text + 1])]
    return _facts(Feature(events.code[event], events.row[event], word))


def _facts(feature: Feature) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ties = find_ties(feature)
    return ties.number, np.repeat(np.arange(len(ties.size)), ties.size), ties.rows


def values(sample: Sample) -> Iterator[tuple[str, Feature]]:
    """Numbered by code."""
    events = sample.events
    order, starts, ends = _runs(events, _can_be_named(sample) & ~np.isnan(events.value))
    value, code, row = events.value[order], events.code[order[starts]], events.row[order[starts]]
    yield "last value", Feature(code, row, value[ends])
    if len(starts) < len(order):
        yield "first value", Feature(code, row, value[starts])
        yield "lowest value", Feature(code, row, np.minimum.reduceat(value, starts))
        yield "highest value", Feature(code, row, np.maximum.reduceat(value, starts))
        yield "mean value", Feature(code, row, np.add.reduceat(value, starts, dtype=float) / (ends - starts + 1))
        yield "change in value", Feature(code, row, value[ends] / 2 - value[starts] / 2)
    if events.text is not None:
        order, _, ends = _runs(events, _can_be_named(sample) & (events.text >= 0))
        yield "last text", Feature(events.code[order[ends]], events.row[order[ends]], events.text[order[ends]])


def timing(sample: Sample) -> Iterator[tuple[str, Feature]]:
    """Numbered by code."""
    events = sample.events
    order, starts, ends = _runs(events, _can_be_named(sample))
    last = order[ends]
    yield "count", Feature(events.code[last], events.row[last], ends - starts + 1)
    yield "last place among the events", Feature(events.code[last], events.row[last], events.later[last])
    last = last[events.time[last] != STATIC]
    hours = (events.time[_newest(sample)[events.row[last]]] - events.time[last]) / HOUR
    yield "time since it last occurred", Feature(events.code[last], events.row[last], hours)


def _newest(sample: Sample) -> np.ndarray:
    return np.searchsorted(sample.events.row, np.arange(len(sample.rows)), "right") - 1


def whole_history(sample: Sample) -> Iterator[tuple[str, str, Feature]]:
    """Each with the name of its finding, and what it is."""
    events, newest = sample.events, _newest(sample)

    def feature(row: np.ndarray, value: np.ndarray) -> Feature:
        return Feature(np.zeros(len(row), np.int64), row, value)

    count = np.bincount(events.row, minlength=len(sample.rows))
    yield "history length", "The number of events", feature(np.arange(len(count)), count)
    timed = np.bincount(events.row[events.time != STATIC], minlength=len(sample.rows))

    def hours_back(row: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        return (events.time[newest[row]] - events.time[newest[row] - steps]) / HOUR

    row = np.flatnonzero(timed)
    yield "history length", "The time that the events span", feature(row, hours_back(row, timed[row] - 1))
    if sample.reach.dates:
        now = events.time[newest[row]] / HOUR
        yield "calendar time", "The date of the last event", feature(row, now)
        yield "calendar time", "The time of day of the last event", feature(row, now % 24)
    for steps in _LAST_GAPS:
        row = np.flatnonzero(timed > steps)
        what = f"The time that the last {steps + 1} events span"
        yield "time between events", what, feature(row, hours_back(row, steps))


def families(sample: Sample) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Patterns such as `DISCHARGE//DIED//*`, for a leak that is spread over codes; then patterns and rows."""
    numbers: dict[str, int] = {}
    members = []
    for number, text in enumerate(sample.data.cohort.codes):
        parts = text.split("//")[:-1][:_MOST_PARTS]
        for depth in range(1, len(parts) + 1):
            members.append((numbers.setdefault("//".join([*parts[:depth], "*"]), len(numbers)), number))
    code, row = presence(sample)
    codes, family_of = len(sample.data.cohort.codes), np.array(members, np.int64).reshape(-1, 2).T
    in_family = sparse.csr_array((np.ones(len(members)), family_of), (len(numbers), codes))
    found = (in_family @ sparse.csr_array((np.ones(len(code)), (code, row)), (codes, len(sample.rows)))).tocoo()
    return list(numbers), found.row, found.col
