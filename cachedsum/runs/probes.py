"""Short timings on a worker, from which `plan` estimates how long a sweep will take."""

import time
from collections.abc import Callable

import numpy as np

from cachedsum.data.cohort import TaskData
from cachedsum.data.histories import Histories
from cachedsum.data.splits import TRAIN, TUNING
from cachedsum.data.windows import WHOLE
from cachedsum.encoder.encoder import Encoder
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.encoder.passages import Passages
from cachedsum.model import training
from cachedsum.model.inputs import Inputs
from cachedsum.model.network import Network
from cachedsum.runs.trials import Trial
from cachedsum.summaries.joined import Joined
from cachedsum.summaries.store import Need
from cachedsum.summaries.summarizer import Summarizer

_PROBE_TOKENS = {"cpu": 600, "cuda": 200_000}
_PROBE_ROWS = 600
_PROBE_SECONDS = 0.3
_FORWARD_SHARE = 1 / 3


def _seconds(work: Callable[[], object]) -> float:
    started, repeats = time.perf_counter(), 0
    while time.perf_counter() - started < _PROBE_SECONDS:
        work()
        repeats += 1
    return (time.perf_counter() - started) / repeats


def encoding_seconds(model: LanguageModel, missing: list[Passages], device: str) -> float:
    """For one actor: a short text is timed, and scaled by the arithmetic in each passage."""
    encoder = Encoder.load(model, device)
    config, limit = encoder.model.config, encoder.splitter.limit
    kinds = getattr(config, "layer_types", None) or ["full_attention"]
    global_share = kinds.count("full_attention") / len(kinds)

    def cost(tokens: np.ndarray) -> float:
        return float((tokens * (1 + global_share * np.minimum(tokens, limit) / (4 * config.hidden_size))).sum())

    tokens = [group.total(np.array(list(map(encoder.splitter.count, group.phrases)))) + 1 for group in missing]
    length = int(min(np.concatenate(tokens).mean(), limit, _PROBE_TOKENS[device]))
    sample = [[[0] * length]] * (_PROBE_TOKENS[device] // length)
    return _seconds(lambda: encoder.encode_tokens(sample)) * sum(map(cost, tokens)) / cost(np.full(len(sample), length))


def epoch_seconds(trial: Trial, data: TaskData, device: str) -> float:
    inputs = Inputs(data, trial.events_read, None, device)
    network = Network(trial.model, data.cohort.vocabulary_size, outputs=data.cohort.kind.outputs).to(device)
    optimiser = training.optimiser_for(network, 0.0)
    rows = data.cohort.rows(TRAIN)
    sample = np.random.default_rng(0).permutation(rows)[: trial.training.batch_size]
    pieces = next(training.training_batches(inputs, sample, len(sample)))
    training.train_step(network, optimiser, pieces, data.cohort.kind)
    per_row = _seconds(lambda: training.train_step(network, optimiser, pieces, data.cohort.kind).item()) / len(sample)
    return per_row * (len(rows) + _FORWARD_SHARE * len(data.cohort.rows(TUNING)))


def computing_seconds(summarizer: Summarizer, need: Need, histories: Histories, device: str) -> float:
    """One window is summarised for a sample of the label rows, and the time scaled to all."""
    labels = len(histories.cohort.label)
    rows = np.sort(np.random.default_rng(0).permutation(labels)[:_PROBE_ROWS])
    data = histories.take(rows).load(WHOLE).at_refreshes(need.refresh)
    started = time.perf_counter()
    (summarizer.own if isinstance(summarizer, Joined) else summarizer).fit(data, need.window, 0)
    return (time.perf_counter() - started) * labels / len(rows)
