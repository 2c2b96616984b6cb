"""The Ray Data stages: extracting labels, preparing shards, computing summaries, and encoding them on actors."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray
import ray.data
from ray.data.exceptions import ExecutionTimeoutError

from cachedsum.base.errors import CachedsumError, InputError, explain, messages_withheld
from cachedsum.base.progress import Reporter
from cachedsum.data.aces import AcesTask
from cachedsum.data.cohort import TaskData
from cachedsum.data.prepared import PreparedTask, prepare_shard
from cachedsum.distributed.hardware import Hardware
from cachedsum.encoder.passages import Passages
from cachedsum.runs.trials import Trial
from cachedsum.runs.workload import encoding_units
from cachedsum.summaries.cache import SummaryCache
from cachedsum.summaries.computed import VectorStore

RETRIES = 3
"""How often work is started again after its worker was lost."""

_TOKENISED_AT_ONCE = 256
_LABELS_PER_STALL = 10_000

Row = dict[str, Any]
Job = Callable[[Any], None]


def _guarded(work: Callable[[Row], Row], batch: Mapping[str, np.ndarray]) -> dict[str, list[Any]]:
    """Do one unit of work. A failure with a known cause comes back as data, without Ray's tracebacks around it."""
    unit = {name: column[0].item() for name, column in batch.items()}
    try:
        with messages_withheld():
            result = unit | work(unit)
    except Exception as error:
        if not (message := explain(error)):
            raise
        result = {"error": message, "is_bad_input": isinstance(error, InputError)}
    return {name: [value] for name, value in result.items()}


def _map(title: str, units: list[Row], work: Any, hardware: Hardware, **options: Any) -> Iterator[Row]:
    # One block per unit, since a block is what keeps one worker busy.
    dataset = ray.data.from_items(units, override_num_blocks=len(units))
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = hardware.wanted.stall_minutes * 60
    context.max_consecutive_actor_init_deaths = RETRIES
    try:
        for block in dataset.map_batches(work, batch_size=1, **options).iter_internal_ref_bundles():
            for row in (row for table in ray.get(list(block.block_refs)) for row in table.to_pylist()):
                if "error" in row:
                    raise (InputError if row["is_bad_input"] else CachedsumError)(row["error"])
                yield row
    except ExecutionTimeoutError:
        raise hardware.stalled(title) from None
    except (ray.exceptions.RayActorError, ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
        raise CachedsumError(f"{title} stopped. {lost_worker(error)}") from None


def lost_worker(error: BaseException | None) -> str:
    cause = "it ran out of memory" if isinstance(error, ray.exceptions.OutOfMemoryError) else "it died or lost its node"
    return (
        f"The worker was lost {RETRIES + 1} times; the last time {cause}. "
        "Check the nodes' memory, then run the same command again."
    )


def _run_job(jobs: "ray.ObjectRef[list[Job]]", shared: list[Any], unit: Row) -> Row:
    ray.get(jobs)[unit["job"]](ray.get(shared[0]))
    return {}


def _run_jobs(
    title: str, jobs: list[tuple[Job, float]], shared: Any, hardware: Hardware, reporter: Reporter, **options: Any
) -> None:
    """Call each job with `shared`, which a node holds once. The jobs come with their sizes; the largest go first."""
    units = sorted(({"job": at, "size": size} for at, (_, size) in enumerate(jobs)), key=lambda unit: -unit["size"])
    work = partial(_guarded, partial(_run_job, ray.put([job for job, _ in jobs]), [ray.put(shared)]))
    with reporter.stage(title, len(units), sum(size for _, size in jobs)) as stage:
        for row in _map(title, units, lambda batch: work(batch), hardware, max_retries=RETRIES, **options):
            stage.advance(1, row["size"])


def extract(tasks: list[AcesTask], hardware: Hardware, reporter: Reporter) -> None:
    tasks[0].folder.parent.keep_from_uploads()
    jobs: list[tuple[Job, float]] = [
        (partial(_extract, at, shard), task.dataset.shards[shard].size)
        for at, task in enumerate(tasks)
        for shard in task.missing_shards()
    ]
    _run_jobs("Running ACES on shards", jobs, tasks, hardware, reporter)


def _extract(task: int, shard: int, tasks: list[AcesTask]) -> None:
    tasks[task].extract(shard)


def prepare(tasks: list[PreparedTask], shards: set[int], hardware: Hardware, reporter: Reporter) -> None:
    tasks[0].folder.parent.keep_from_uploads()
    jobs: list[tuple[Job, float]] = [
        (partial(prepare_shard, shard_number=shard), tasks[0].dataset.shards[shard].size) for shard in shards
    ]
    _run_jobs("Preparing shards", jobs, tasks, hardware, reporter)


def compute(
    name: str,
    store: VectorStore,
    trials: list[Trial],
    data: dict[str, TaskData],
    hardware: Hardware,
    reporter: Reporter,
) -> None:
    """Fit the summarizer and store its vectors, once for each of these trials."""
    store.describe()
    jobs: list[tuple[Job, float]] = [
        (partial(_compute, store, own), len(data[own.task].cohort.label)) for own in trials
    ]
    # A fit shows no progress until it ends, so a large one is given longer before it counts as stalled.
    minutes = hardware.wanted.stall_minutes * max(max(size for _, size in jobs) / _LABELS_PER_STALL, 1)
    patient = replace(hardware, wanted=hardware.wanted.model_copy(update={"stall_minutes": minutes}))
    _run_jobs(f"Computing {name}", jobs, data, patient, reporter, num_cpus=hardware.wanted.cpus_per_trial)


def _compute(store: VectorStore, trial: Trial, data: dict[str, TaskData]) -> None:
    assert trial.window
    store.compute(data[trial.task], trial.window, trial.seed)


class _EncodingActor:
    def __init__(self, cache: SummaryCache, shared: list[Any], device: str, batch_tokens: int | None) -> None:
        self._cache, self._shared, self._device, self._batch_tokens = cache, shared, device, batch_tokens
        self._encoder: Any = None

    def __call__(self, batch: Mapping[str, np.ndarray]) -> dict[str, list[Any]]:
        return _guarded(self._encode, batch)

    def _encode(self, unit: Row) -> Row:
        if self._encoder is None:  # not in __init__, where a failure would look like a crash
            import torch

            from cachedsum.encoder.encoder import Encoder

            self._cache.check_visible()
            torch.set_num_threads(1)
            self._encoder = Encoder.load(self._cache.model, self._device, self._batch_tokens)
        passages: Passages = ray.get(self._shared[unit["group"]])
        first, stop, encoder = unit["first"], unit["stop"], self._encoder
        started, tokens_before = time.perf_counter(), encoder.tokens_encoded
        if not self._cache.shard_for(passages.keys[first:stop]).is_file():
            parts = [slice(at, min(at + _TOKENISED_AT_ONCE, stop)) for at in range(first, stop, _TOKENISED_AT_ONCE)]
            with ThreadPoolExecutor(1) as ahead:  # tokenises the next part while the model works on this one
                tokenised = ahead.map(lambda part: encoder.splitter.split(passages.texts(part)), parts)
                vectors = np.concatenate([encoder.encode_tokens(part) for part in tokenised])
            self._cache.write(passages.keys[first:stop], vectors)
        return {"seconds": time.perf_counter() - started, "exact_tokens": encoder.tokens_encoded - tokens_before}


def encode(
    name: str, cache: SummaryCache, missing: list[Passages], hardware: Hardware, reporter: Reporter
) -> Generator[Row, None, None]:
    """Encode the passages into the cache, giving each shard's cost. At the end the actors release their GPUs."""
    units = encoding_units(missing, hardware.device, hardware.encoders())
    on_gpu = hardware.device == "cuda"
    pool = ray.data.ActorPoolStrategy(
        size=min(hardware.encoders(), len(units)), max_tasks_in_flight_per_actor=2 if on_gpu else 1
    )
    options = {
        "compute": pool,
        "fn_constructor_args": (
            cache,
            [ray.put(own) for own in missing],
            hardware.device,
            hardware.wanted.encoder_batch_tokens,
        ),
        "num_cpus": hardware.encoder_cpus(),
        "num_gpus": int(hardware.reserves_gpus),
        # The bound is on restarts: a task uses up retries by the second until Ray has noticed that a node is dead.
        "max_restarts": RETRIES,
        "max_task_retries": -1,
    }
    cache.describe()
    title = f"Encoding {name}"
    with reporter.stage(title, sum(map(len, missing)), sum(unit["tokens"] for unit in units)) as stage:
        for row in _map(title, units, _EncodingActor, hardware, **options):
            stage.advance(count := row["stop"] - row["first"], row["tokens"])
            yield {"encoded": count, "tokens": row["exact_tokens"], "actor_seconds": row["seconds"]}
