"""The time of a training epoch, validation included, with MIMIC's 7,000 codes and histories that fill the tail."""

import numpy as np

from benchmarks import baselines
from benchmarks.inputs import PaperSettings, random_summaries, random_task
from benchmarks.measuring import CORES, Row, one_process_per_core, speed_up
from cachedsum.model import training
from cachedsum.model.inputs import Inputs

TRAIN_ROWS = {8: 3_200, 32: 1_280, 128: 384, 512: 128}
ARMS = ("plain", None, "film", "token")


def epoch_seconds(arm, events, train_rows, device="cpu", cuda_graphs=False):
    """Of the second epoch, which is past any warming up."""
    data, settings = random_task(train_rows, events), PaperSettings()
    if arm == "plain":
        return baselines.fit(data, events, settings, device).epoch_seconds[-1]
    inputs = Inputs(data, events, random_summaries(data) if arm else None, device)
    return training.fit(inputs, settings, settings, arm, 0, cuda_graphs=cuda_graphs).history[-1]["seconds"]


def _take_turns(events):
    return [[epoch_seconds(arm, events, TRAIN_ROWS[events]) for arm in ARMS] for _ in range(4)]


def rows(data):
    with one_process_per_core() as pool:
        for events in TRAIN_ROWS:
            plain, ours, film, token = np.median(np.concatenate(pool.map(_take_turns, [events] * CORES)), axis=0)
            yield speed_up(f"Training epoch, N={events}", ours, plain, 2, f", {TRAIN_ROWS[events]:,} rows")
            if events >= 32:
                measured = f"{film / ours:.2f}x with FiLM, {token / ours:.2f}x with a token"
                yield Row(
                    f"Cached epoch against baseline epoch, N={events}",
                    measured,
                    "at most 1.1x",
                    max(film, token) <= 1.1 * ours,
                )
