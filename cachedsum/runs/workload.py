"""How much work a sweep is: the summaries still to encode, how to cut them up, and each trial's cost and memory."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from cachedsum.base.storage import Location
from cachedsum.config.sweep import Resources
from cachedsum.data.cohort import Cohort, TaskData
from cachedsum.data.splits import TRAIN
from cachedsum.encoder.passages import Passages
from cachedsum.runs.plan import Plan
from cachedsum.runs.trials import Trial
from cachedsum.summaries.cache import SummaryCache
from cachedsum.summaries.computed import VectorStore
from cachedsum.summaries.summarizers import needed_passages
from cachedsum.summaries.values import fit_categories, with_values

# A unit of encoding becomes one cache shard, and is what a lost worker costs: about a minute on either device.
_UNIT_TOKENS = {"cpu": (1_000, 16_000), "cuda": (100_000, 4_000_000)}
_UNIT_PASSAGES = (3, 4_096)  # with fewer, a shard's header would outweigh a twentieth of its vectors
_UNITS_PER_ACTOR = 16
_STEP_OVERHEAD_EVENTS = 8
_TABULAR_COST_EVENTS = 64
_GPU_CONTEXT_BYTES = 1e9
_SMALLEST_GPU_SHARE = 1 / 8


@dataclass(frozen=True)
class Encoding:
    """What one summarizer needs, by task."""

    cache: SummaryCache
    needed: dict[str, Passages]

    @classmethod
    def of(cls, plan: Plan, summarizer: str, data: Mapping[str, TaskData], trials: Iterable[Trial]) -> "Encoding":
        own = [(trial.task, trial.window) for trial in trials if trial.summarizer == summarizer and trial.window]
        settings, needed = plan.study.sweep.summarizers[summarizer], {}
        for task in dict(own):
            windows = list(dict.fromkeys(window for name, window in own if name == task))
            phrased = with_values(data[task], fit_categories(data[task])) if settings.values else data[task]
            needed[task] = needed_passages(settings.kind, phrased, windows)
        return cls(plan.caches[summarizer], needed)

    @property
    def keys(self) -> np.ndarray:
        return np.unique(np.concatenate([passages.keys for passages in self.needed.values()]))

    def without(self, cached: np.ndarray) -> list[Passages]:
        """The passages whose keys are not in `cached`, each once even if several tasks need it."""
        missing = []
        for passages in self.needed.values():
            missing.append(passages.take(~np.isin(passages.keys, cached)))
            cached = np.concatenate([cached, missing[-1].keys])
        return [passages for passages in missing if len(passages)]


def computations(store: VectorStore, data: Mapping[str, TaskData], trials: Iterable[Trial]) -> dict[Location, Trial]:
    """The files that these trials of one summarizer read, each with one of them."""
    return {store.file(data[own.task], own.window, own.seed): own for own in trials if own.window}


def encoding_units(missing: list[Passages], device: str, actors: int) -> list[dict[str, float]]:
    """Ranges [first, stop) of each `group` of passages, of about equal numbers of `tokens`, the largest first."""
    sizes = [passages.rough_tokens() for passages in missing]
    target = np.clip(sum(map(np.sum, sizes)) / (actors * _UNITS_PER_ACTOR), *_UNIT_TOKENS[device])
    units = []
    for group, tokens in enumerate(sizes):
        running, first = np.append(0, np.cumsum(tokens)), 0
        while first < len(tokens):
            count = np.clip(np.searchsorted(running, running[first] + target) - first, *_UNIT_PASSAGES)
            stop = len(tokens) if len(tokens) - first - count < _UNIT_PASSAGES[0] else int(first + count)
            units.append({"group": group, "first": first, "stop": stop, "tokens": running[stop] - running[first]})
            first = stop
    return sorted(units, key=lambda unit: -unit["tokens"])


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
