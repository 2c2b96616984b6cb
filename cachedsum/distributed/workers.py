"""Single tasks on workers: checking that they see the sweep's paths, and timing probes."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cachedsum.config import Resources
from cachedsum.distributed.hardware import Hardware
from cachedsum.distributed.stages import RETRIES, stalled
from cachedsum.errors import CachedsumError, InputError, explain
from cachedsum.storage import Location

T = TypeVar("T")


def _unseen(paths: Mapping[str, Location]) -> str | None:
    for what, location in paths.items():
        try:
            if not location.exists():
                return f"{what} cannot be seen from"
        except OSError as error:
            return f"{what} cannot be read ({error}) from"
    return None


def check_paths(
    read: Mapping[str, Location], written: Mapping[str, Location], hardware: Hardware, wanted: Resources
) -> None:
    """Every worker node has to see the same files as the driver. A cluster without workers is made to start one."""
    own_node = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    placements: dict[str, dict[str, Any]] = {
        f"the node {node['NodeManagerAddress']}": {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
        }
        for node in nodes
        if node["NodeID"] != own_node
    }
    if not hardware.slots(wanted.cpus_per_trial, 1, now=True):
        placements["a new worker"] = {"num_cpus": 1, "num_gpus": 0.01 * (hardware.device == "cuda")}
    if not placements:
        return
    # A folder of the same name on the worker's own disk would not hold these.
    markers = {f"{what} ({folder})": folder / f".seen-{uuid.uuid4().hex}" for what, folder in written.items()}
    paths = {f"{what} ({location})": location for what, location in read.items()} | markers
    try:
        for marker in markers.values():
            marker.write_bytes(b"")
        look = ray.remote(max_retries=RETRIES)(_unseen)
        answers = _get([look.options(**options).remote(paths) for options in placements.values()], wanted)
    finally:
        for marker in markers.values():
            marker.delete()
    for node, problem in zip(placements, answers, strict=True):
        if problem:
            raise InputError(f"{problem} {node}. Put it on S3, or on a mount that every node has at the same path.")


def call(function: Callable[..., T], *arguments: Any, hardware: Hardware, wanted: Resources) -> T:
    """Run a function on a worker like a trial's, with the device as its last argument."""
    remote = ray.remote(num_cpus=wanted.cpus_per_trial, num_gpus=int(hardware.device == "cuda"))(function)
    return _get([remote.remote(*arguments, hardware.device)], wanted)[0]


def _get(references: list[Any], wanted: Resources) -> list[Any]:
    try:
        return ray.get(references, timeout=wanted.stall_minutes * 60)
    except ray.exceptions.GetTimeoutError:
        raise stalled("The run", wanted) from None
    except ray.exceptions.RayTaskError as error:
        if message := explain(error.cause):
            raise (InputError if isinstance(error.cause, InputError) else CachedsumError)(message) from None
        raise
