"""Every use of a name that Ray does not make public. `tests/distributed/test_ray_internals.py` holds Ray to each."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import ray
import ray.data
from ray._private import ray_constants, worker
from ray.tune.experiment import Trial


@contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def loopback_only() -> AbstractContextManager[None]:
    """Ray reads the variable for this only when it is imported, which the user's program may have done already."""
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


def no_upload_under_uv() -> AbstractContextManager[None]:
    """Under `uv run`, Ray would upload the working directory, patient files and all. It too reads this at import."""
    return _replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def node_messages_to(listener: Callable[[list[str]], None]) -> AbstractContextManager[None]:
    """Ray would print pages of coloured log for a lost node, whatever it is told."""
    return _replaced(worker, "print_to_stdstream", lambda message, **_: listener(message["lines"]))


def files_in(folder: str) -> Mapping[str, str]:
    """Options of `ray.init` that put its logs and spilled data into a folder which is deleted with the cluster."""
    return {"_temp_dir": folder}


def memory_for_workers(size: int) -> Mapping[str, int]:
    """Options of `ray.init` for a node that may use less memory than the machine has."""
    return {"_memory": size}


def rows_as_they_finish(dataset: ray.data.Dataset) -> Iterator[dict[str, Any]]:
    """The public iterators read ahead, and so report progress and errors late."""
    for bundle in dataset.iter_internal_ref_bundles():
        for table in ray.get(list(bundle.block_refs)):
            yield from table.to_pylist()


def last_error(trial: Trial) -> BaseException | None:
    """From the file that this process has just written. Tune's accessor reads the run folder, which lags."""
    file = trial.pickled_error_file
    return pickle.loads(Path(file).read_bytes()) if file else None


def forgive_one_failure(trial: Trial) -> None:
    """Tune has no call that gives a trial one of its retries back."""
    trial.run_metadata.num_failures = max(trial.num_failures - 1, 0)
