"""Work on the cluster, other than trials: a Ray Data stage of plain jobs, one of encoding actors, or a single call."""

import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import ray
import ray.data
from huggingface_hub import get_token
from ray.data.exceptions import ExecutionTimeoutError

from cachedsum.base.errors import CachedsumError, InputError, explain, messages_withheld
from cachedsum.base.progress import Reporter
from cachedsum.distributed import ray_internals
from cachedsum.distributed.hardware import Hardware
from cachedsum.distributed.session import environment
from cachedsum.encoder.passages import Passages
from cachedsum.runs.costs import EncodingUnit, encoding_units
from cachedsum.summaries.store import SummaryStore

RETRIES = 3
"""How often work is started again after its worker was lost."""

GLANCE_AT_A_GPU = 0.01

_TOKENISED_AT_ONCE = 256
_TASKS_PER_CPU = 32

_Block = Mapping[str, np.ndarray]
"""One row, which holds the number of a `job`."""


@dataclass(frozen=True)
class Workers:
    hardware: Hardware
    reporter: Reporter

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a function on a worker like a trial's."""
        gpus = GLANCE_AT_A_GPU if self.hardware.reserves_gpus else 0
        remote = ray.remote(_guarded).options(num_cpus=self.hardware.wanted.cpus_per_trial, num_gpus=gpus)
        [result] = results_of([remote.remote(_with_hub_token, get_token(), function, *arguments)], self.hardware)
        return _unpacked(result)

    def run_jobs[T](
        self,
        title: str,
        jobs: Sequence[Callable[[Any], T]],
        sizes: Sequence[float],
        shared: Any,
        patience: float = 1,
        **resources: float,
    ) -> list[T]:
        """Call each job with `shared`, which a node holds once. The largest go first.

        With a `patience` of 2, the stage may take twice the usual time before it counts as stalled.
        """
        groups = _grouped(sizes, _TASKS_PER_CPU * max(self.hardware.slots(resources.get("num_cpus", 1), 1), 1))
        work = partial(_run_jobs, ray.put([[jobs[job] for job in group] for group in groups]), [ray.put(shared)])
        results: dict[int, T] = {}
        patience *= max(sum(sizes[job] for job in group) for group in groups) / (max(sizes) or 1) or 1
        with self.reporter.progress(title, len(jobs), sum(sizes)) as progress:
            for number, of_group in self._map(
                title, len(groups), lambda block: work(block), patience, max_retries=RETRIES, **resources
            ):
                results.update(zip(groups[number], of_group, strict=True))
                progress.advance(len(of_group), sum(sizes[job] for job in groups[number]))
        return [results[job] for job in range(len(jobs))]

    def encode(self, store: SummaryStore, missing: list[Passages], on_cost: Callable[[int, int, float], None]) -> None:
        """Encode the passages into the cache. `on_cost` gets each shard's texts, tokens and seconds."""
        hardware, title = self.hardware, f"Encoding {store.summarizer.name}"
        units = encoding_units(missing, hardware.device, hardware.encoders())
        in_flight = 2 if hardware.device == "cuda" else 1
        options = {
            "compute": ray.data.ActorPoolStrategy(  # it grows when nodes join
                min_size=min(hardware.encoders(), len(units)),
                max_size=len(units),
                max_tasks_in_flight_per_actor=in_flight,
            ),
            # The token goes by reference, as Ray Data logs these arguments.
            "fn_constructor_args": (store, units, list(map(ray.put, missing)), hardware, [ray.put(get_token())]),
            "memory": hardware.encoder_memory(),
            "num_cpus": hardware.encoder_cpus(),
            "num_gpus": int(hardware.reserves_gpus),
            # The bound is on restarts: a task uses up retries by the second until Ray has noticed that a node is dead.
            "max_restarts": RETRIES,
            "max_task_retries": -1,
        }
        with self.reporter.progress(title, sum(map(len, missing)), sum(unit.tokens for unit in units)) as progress:
            for job, (tokens, seconds) in self._map(title, len(units), _EncodingActor, 1, **options):
                texts = units[job].stop - units[job].first
                progress.advance(texts, units[job].tokens)
                on_cost(texts, tokens, seconds)

    def _map(self, title: str, jobs: int, work: Any, patience: float, **options: Any) -> Iterator[tuple[int, Any]]:
        # One block per job, since a block is what keeps one worker busy.
        dataset = ray.data.from_items([{"job": job} for job in range(jobs)], override_num_blocks=jobs)
        context, minutes = dataset.context, self.hardware.wanted.stall_minutes * patience
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_no_progress_timeout_s = minutes * 60
        context.max_consecutive_actor_init_deaths = RETRIES
        context.autoscaling_config.actor_pool_util_upscaling_threshold = 1  # by default, only if work queues in actors
        try:
            for row in ray_internals.rows_as_they_finish(dataset.map_batches(work, batch_size=1, **options)):
                yield row["job"], _unpacked(row["result"])
        except ExecutionTimeoutError:
            raise self.hardware.stalled(title, minutes) from None
        except (
            ray.exceptions.RayActorError,
            ray.exceptions.WorkerCrashedError,
            ray.exceptions.OutOfMemoryError,
        ) as error:
            raise CachedsumError(f"{title} stopped. {lost_worker(error)}") from None


def results_of(references: list[Any], hardware: Hardware) -> list[Any]:
    try:
        return ray.get(references, timeout=hardware.wanted.stall_minutes * 60)
    except ray.exceptions.GetTimeoutError:
        raise hardware.stalled("The run") from None


def lost_worker(error: BaseException | None) -> str:
    cause = "it ran out of memory" if isinstance(error, ray.exceptions.OutOfMemoryError) else "it died or lost its node"
    return (
        f"The worker was lost {RETRIES + 1} times; the last time {cause}. "
        "Check the nodes' memory, then run the same command again."
    )


def _guarded(function: Callable[..., object], *arguments: Any) -> bytes:
    """A failure with a known cause comes back as the result, without Ray's tracebacks around it."""
    try:
        with messages_withheld():
            return pickle.dumps(function(*arguments))
    except Exception as error:
        if not (message := explain(error)):
            raise
        return pickle.dumps(InputError(message) if isinstance(error, InputError) else CachedsumError(message))


def _unpacked(guarded: bytes) -> Any:
    if isinstance(result := pickle.loads(guarded), CachedsumError):
        raise result
    return result


def _grouped(sizes: Sequence[float], most: int) -> list[list[int]]:
    """The jobs' numbers, largest first. Small jobs share a task, as each task unpickles all that the jobs share."""
    order = sorted(range(len(sizes)), key=lambda job: -sizes[job])
    per_task = sum(sizes) / most or 1
    task = np.cumsum([sizes[job] for job in order]) // per_task
    return [group.tolist() for group in np.split(order, np.flatnonzero(np.diff(task)) + 1)]


def _run_jobs(groups: "ray.ObjectRef[Any]", shared: list[Any], block: _Block) -> dict[str, Any]:
    jobs, content = ray.get(groups)[block["job"][0]], ray.get(shared[0])
    return {"job": block["job"], "result": [_guarded(lambda: [job(content) for job in jobs])]}


def _with_hub_token[T](token: str | None, function: Callable[..., T], *arguments: Any) -> T:
    """The driver's, for gated models. In a runtime environment it would show in Ray's dashboard and logs."""
    with environment({"HF_TOKEN": token} if token else {}):
        return function(*arguments)


class _EncodingActor:
    def __init__(
        self, store: SummaryStore, units: list[EncodingUnit], groups: list[Any], hardware: Hardware, token: list[Any]
    ) -> None:
        self._hub_token = ray.get(token[0])
        self._store, self._units, self._groups, self._hardware = store, units, groups, hardware
        self._encoder: Any = None

    def __call__(self, block: _Block) -> dict[str, Any]:
        return {"job": block["job"], "result": [_guarded(self._encode, self._units[block["job"][0]])]}

    def _encode(self, unit: EncodingUnit) -> tuple[int, float]:
        """Returns the tokens and the seconds that it took."""
        cache = self._store.texts
        assert cache
        if self._encoder is None:  # not in __init__, where a failure would look like a crash
            import torch

            from cachedsum.encoder.encoder import Encoder

            self._store.check_visible()
            torch.set_num_threads(1)
            options = self._hardware.device, self._hardware.wanted.encoder_batch_tokens
            self._encoder = _with_hub_token(self._hub_token, Encoder.load, cache.model, *options)
        passages: Passages = ray.get(self._groups[unit.group])
        first, stop, encoder = unit.first, unit.stop, self._encoder
        started, tokens_before = time.perf_counter(), encoder.tokens_encoded
        if not cache.shard_for(passages.keys[first:stop]).is_file():
            parts = [slice(at, min(at + _TOKENISED_AT_ONCE, stop)) for at in range(first, stop, _TOKENISED_AT_ONCE)]
            with ThreadPoolExecutor(1) as ahead:  # tokenises the next part while the model works on this one
                tokenised = ahead.map(lambda part: encoder.splitter.split(passages.texts(part)), parts)
                vectors = np.concatenate([encoder.encode_tokens(part) for part in tokenised])
            cache.write(passages.keys[first:stop], vectors)
        return encoder.tokens_encoded - tokens_before, time.perf_counter() - started
