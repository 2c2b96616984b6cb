"""How work is handed to the workers."""

import os
from functools import partial

import numpy as np
import pytest

from cachedsum.base.progress import Reporter
from cachedsum.config.sweep import Resources
from cachedsum.distributed import stages
from cachedsum.distributed.hardware import Hardware


@pytest.mark.parametrize("sizes", [[5], [0, 0, 0], [1] * 3_000, [9_000, *range(500)], range(20)])
def test_every_job_is_in_one_of_few_tasks_and_the_largest_come_first(sizes):
    groups = stages._grouped(sizes, 64)
    order = np.concatenate(groups).tolist()
    assert sorted(order) == list(range(len(sizes))) and [sizes[job] for job in order] == sorted(sizes, reverse=True)
    assert len(groups) <= 65 and all(sum(sizes[job] for job in group[1:]) <= sum(sizes) / 64 for group in groups)


def test_results_keep_the_jobs_order_and_the_hub_token_reaches_a_worker(one_ray, monkeypatch):
    workers = stages.Workers(Hardware.find(Resources(device="cpu"), []), Reporter(quiet=True))
    jobs = [partial(pow, number) for number in range(300)]
    assert workers.run_jobs("Squaring", jobs, np.arange(300) % 7, 2) == [number**2 for number in range(300)]
    monkeypatch.setenv("HF_TOKEN", "made up")
    assert workers.call(os.getenv, "HF_TOKEN") == "made up"
