"""How much work a sweep is: how to cut up its encoding, and each trial's time and memory, and a ward's day."""

import math
from typing import NamedTuple

import numpy as np

from cachedsum.base.durations import DAY
from cachedsum.config.sweep import Resources
from cachedsum.data.cohort import Cohort
from cachedsum.data.splits import HELD_OUT, TRAIN
from cachedsum.data.windows import run_starts
from cachedsum.encoder.passages import Passages
from cachedsum.runs.trials import Trial
from cachedsum.summaries.store import Need

# A unit of encoding becomes one cache shard, and is what a lost worker costs: about a minute on either device.
_UNIT_TOKENS = {"cpu": (1_000, 16_000), "cuda": (100_000, 4_000_000)}
_UNIT_PASSAGES = (3, 4_096)  # with fewer, a shard's header would outweigh a twentieth of its vectors
_UNITS_PER_ACTOR = 16
_STEP_OVERHEAD_EVENTS = 8
_TABULAR_COST_EVENTS = 64
_GPU_CONTEXT_BYTES = 1e9
_SMALLEST_GPU_SHARE = 1 / 8


class EncodingUnit(NamedTuple):
    """The passages [first, stop) of one group."""

    group: int
    first: int
    stop: int
    tokens: float


def encoding_units(missing: list[Passages], device: str, actors: int) -> list[EncodingUnit]:
    """Of about equal numbers of tokens, the largest first."""
    sizes = [passages.rough_tokens() for passages in missing]
    target = np.clip(sum(map(np.sum, sizes)) / (actors * _UNITS_PER_ACTOR), *_UNIT_TOKENS[device])
    units = []
    for group, tokens in enumerate(sizes):
        running, first = np.append(0, np.cumsum(tokens)), 0
        while first < len(tokens):
            count = np.clip(np.searchsorted(running, running[first] + target) - first, *_UNIT_PASSAGES)
            stop = len(tokens) if len(tokens) - first - count < _UNIT_PASSAGES[0] else int(first + count)
            units.append(EncodingUnit(group, first, stop, float(running[stop] - running[first])))
            first = stop
    return sorted(units, key=lambda unit: -unit.tokens)


def _events_per_row(trial: Trial, cohort: Cohort) -> int:
    return min(trial.events_read, int(cohort.length.max()))


def trial_cost(trial: Trial, cohort: Cohort) -> float:
    """Proportional to the time of one epoch: the linear layers' share of each event, and attention's."""
    lengths, model = cohort.length[cohort.split == TRAIN], trial.model
    events = np.minimum(lengths, trial.events_read).mean() if trial.has_network else _TABULAR_COST_EVENTS
    events += _STEP_OVERHEAD_EVENTS
    return len(lengths) * events * (1 + events / (5 * model.width)) * max(model.layers - 1, 0.25) * model.width**1.5


def gpu_share(trial: Trial, cohort: Cohort, resources: Resources) -> float:
    """1/8, 1/4, 1/2 or 1: twice the trial's own arrays, weights and activations, beside a process's CUDA context."""
    if resources.gpu_per_trial:
        return resources.gpu_per_trial
    if not trial.has_network:
        return _SMALLEST_GPU_SHARE  # it uses no GPU, but the nodes that can run trials are those that have one
    events, width, layers = _events_per_row(trial, cohort) + 1, trial.model.width, trial.model.layers
    inputs = len(cohort.label) * (4 * events + (1_024 if trial.summarizer else 0))
    weights = 4 * width * (cohort.vocabulary_size + 12 * width * layers)
    activations = trial.training.batch_size * events * width * 20 * layers
    share = (_GPU_CONTEXT_BYTES + 2 * 4 * (inputs + weights + activations)) / (resources.gpu_memory_gb * 1e9)
    return min(max(2.0 ** math.ceil(math.log2(share)), _SMALLEST_GPU_SHARE), 1.0)


def daily_work(cohort: Cohort, need: Need, is_live: bool) -> dict[str, float]:
    """What keeping these summaries takes, per held-out subject and calendar day on which it has a prediction."""
    held_out = cohort.take(cohort.rows(HELD_OUT))
    days = len(np.unique([held_out.subject_id, held_out.prediction_time // DAY], axis=1).T)
    summarised = held_out.at_refreshes(need.refresh)[0]
    start, stop = need.window.bounds(summarised.length)
    events = stop - start
    if is_live:  # which takes each event in once
        events = np.maximum.reduceat(events, run_starts(summarised.subject_id))
    return {"summaries_per_day": len(stop) / days, "summarised_events_per_day": int(events.sum()) / days}
