"""What each statistic and each event of the tail adds to a model's output."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch
import torch

from cachedsum.bundle.format import Bundle
from cachedsum.data.cohort import UNKNOWN, TaskData
from cachedsum.model.attribution import attribute
from cachedsum.model.batch import Batch
from cachedsum.model.inputs import SUMMARY_LIMIT, gather_tails
from cachedsum.model.network import Network
from cachedsum.summaries.from_table import FromTable
from cachedsum.summaries.joined import Joined

SUMMARY, SUMMARY_AGE = "the summary", "hours since the summary was made"
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Contributions:
    """For some rows. `base` and all contributions add up to the log-odds, or to a numeric prediction."""

    rows: np.ndarray
    base: np.ndarray
    columns: list[tuple[str, str | None]]
    """Each statistic and its code, or a part of the summary that has no statistics."""
    statistics: np.ndarray
    of_columns: np.ndarray
    tails: TaskData
    of_events: np.ndarray
    """[rows, events], newest first."""


def contributions(bundle: Bundle, data: TaskData, summaries: list[np.ndarray | None]) -> Iterator[Contributions]:
    about, weights = bundle.about, safetensors.torch.load(bundle.read_weights())
    network = Network.from_weights(weights, bundle.architecture, about.trial.integration).requires_grad_(False)
    mean = weights.get("summary_mean", torch.zeros(1)).numpy()
    spread = weights.get("summary_spread", torch.ones(1)).numpy()
    tails = data.without_repeats() if about.is_live else data
    codes = map(bundle.vocabulary.get, data.cohort.codes)
    token_of_code = np.array([entry.token if entry else UNKNOWN for entry in codes], np.int32)
    factor, shift = (about.recalibration.slope, about.recalibration.intercept) if about.recalibration else (1.0, [0.0])
    unit, origin = about.label.get("spread", 1), about.label.get("centre", 0)
    ages = data.cohort.summary_age(bundle.refresh) if bundle.refresh else None

    for first in range(0, len(summaries), _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(summaries)))
        of_rows = replace(tails, cohort=tails.cohort.take(rows))
        tokens, features, lengths = gather_tails(of_rows, about.events * about.reads_tail, token_of_code)
        distance, has_summary = np.zeros((len(rows), len(mean))), np.zeros(len(rows), bool)
        for at, row in enumerate(rows):
            if (summary := summaries[row]) is not None:
                distance[at], has_summary[at] = (
                    (summary if ages is None else np.append(summary, ages[row])) - mean,
                    True,
                )
        scaled = (distance / spread).clip(-SUMMARY_LIMIT, SUMMARY_LIMIT).astype(np.float32)
        arrays = tokens, features, lengths if about.reads_tail else np.ones_like(lengths), scaled, has_summary
        found = attribute(network, Batch(*map(torch.from_numpy, arrays)), about.reads_tail, torch.tensor(shift), factor)

        # Per unit of the summary as the summarizer gives it.
        slopes = np.divide(found.slopes * scaled, distance, out=found.slopes / spread, where=abs(distance) > spread)
        slopes *= has_summary[:, None]
        part = replace(data, cohort=data.cohort.take(rows))
        columns, statistics, parts = _of_summary(bundle, part, slopes, distance, mean)
        if ages is not None:
            columns, statistics = [*columns, (SUMMARY_AGE, None)], np.column_stack([statistics, np.log1p(ages[rows])])
            parts = np.insert(parts, -1, slopes[:, -1] * distance[:, -1], axis=1)
        base = origin + unit * (found.base + parts[:, -1])
        yield Contributions(rows, base, columns, statistics, unit * parts[:, :-1], of_rows, unit * found.events)


def _of_summary(
    bundle: Bundle, data: TaskData, slopes: np.ndarray, distance: np.ndarray, mean: np.ndarray
) -> tuple[list[tuple[str, str | None]], np.ndarray, np.ndarray]:
    """The columns, their values, and their contributions with a constant part at the end."""
    summarizer, width, rows = bundle.summarizer, bundle.about.summary_width, len(slopes)
    amounts, of_parts = (slopes * distance)[:, :width], {}
    if isinstance(summarizer, Joined):
        of_parts = {name: amounts @ among for name, among in summarizer.dimensions(bundle.state).items()}
        summarizer = summarizer.own
    if not isinstance(summarizer, FromTable):
        whole = amounts.sum(axis=1)
        return (
            [(f"{SUMMARY} of earlier events", None)],
            np.full((rows, 1), np.nan),
            np.column_stack([whole, np.zeros(rows)]),
        )
    summarised, summary_of_row = data.cohort.at_refreshes(bundle.refresh)
    features = summarizer.features.from_state(bundle.state)
    statistics = features.table(replace(data, cohort=summarised), bundle.window)[summary_of_row].astype(np.float32)
    parts = summarizer.contributions(bundle.state, features, statistics, slopes[:, :width], mean[:width])
    columns = [*((f"{SUMMARY} \u201c{name}\u201d", None) for name in of_parts), *features.statistics_and_codes]
    statistics = np.pad(statistics, [(0, 0), (len(of_parts), 0)], constant_values=np.nan)
    return columns, statistics, np.column_stack([*of_parts.values(), parts])
