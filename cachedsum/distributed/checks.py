"""Before any work: waiting for the first worker, and checking what the workers have and what they can see."""

import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cachedsum.base.errors import InputError
from cachedsum.base.machine import cpu_has_bfloat16
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location
from cachedsum.config.sweep import Resources
from cachedsum.distributed.hardware import Hardware, launchable_nodes, live_nodes, total
from cachedsum.distributed.stages import GLANCE_AT_A_GPU, RETRIES, Workers, results_of


def find_hardware(wanted: Resources, is_private: bool, reporter: Reporter) -> Hardware:
    """Returns once a worker is up, so that what is wrong with the workers is known before any work begins."""
    launchable = [] if is_private else launchable_nodes()
    if not total(live_nodes() + launchable, "CPU"):  # a bare head, whose workers' sizes are not known yet
        _wait_for_worker(Hardware(wanted, launchable, wanted.device), reporter)
    hardware = Hardware.find(wanted, launchable)
    if not hardware.has_worker:
        _wait_for_worker(hardware, reporter)
    if hardware.device == "cuda":
        hardware = _after_rehearsal(hardware, is_private, reporter)
    if hardware.device == "cpu":
        is_native = cpu_has_bfloat16() if is_private else all(_on_nodes(_worker_nodes(), hardware, cpu_has_bfloat16))
        hardware = replace(hardware, best_precision="bfloat16" if is_native else "float32")
    reporter.note(f"Ray has {hardware}.")
    return hardware


def _after_rehearsal(hardware: Hardware, is_private: bool, reporter: Reporter) -> Hardware:
    """One node of each kind of card rehearses."""
    one_of_each_kind = {
        frozenset(name for name in node["Resources"] if name.startswith("accelerator_type")): node
        for node in _worker_nodes()
        if node["Resources"].get("GPU")
    }
    rehearsals = _on_nodes(list(one_of_each_kind.values()), hardware, _rehearse, GLANCE_AT_A_GPU)
    if problem := next((found["problem"] for found in rehearsals if found["problem"]), None):
        if not is_private or hardware.wanted.device == "cuda" or "SLURM_JOB_ID" in os.environ:
            raise InputError(f"{problem} To do without, pass --set resources.device=cpu.")
        reporter.note(f"{problem} Running on CPUs.")
        return replace(hardware, device="cpu")
    if hardware.wanted.cuda_graphs and not all(found["replays_steps"] for found in rehearsals):
        reporter.note("CUDA graphs do not give the plain steps' results here, so trials take plain steps.")
        hardware = replace(hardware, wanted=hardware.wanted.model_copy(update={"cuda_graphs": False}))
    if any(found["is_exclusive"] for found in rehearsals):
        reporter.note("A GPU takes only one process at a time, so trials do not share cards.")
        hardware = replace(hardware, wanted=hardware.wanted.model_copy(update={"gpu_per_trial": 1.0}))
    is_native = all(found["has_bfloat16"] for found in rehearsals)
    return replace(hardware, best_precision="bfloat16" if is_native else "float32")


def _rehearse() -> dict[str, Any]:
    """Imports torch on the worker, and returns nothing that would make the driver import it."""
    from cachedsum.runs.rehearsal import rehearse

    return asdict(rehearse("cuda"))


def _worker_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _on_nodes[T](
    nodes: list[dict[str, Any]], hardware: Hardware, function: Callable[[], T], gpus: float = 0
) -> list[T]:
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
    remote = ray.remote(num_cpus=0, num_gpus=gpus, max_retries=RETRIES)(lambda: function())
    return results_of([remote.options(scheduling_strategy=place).remote() for place in places], hardware)


def _wait_for_worker(hardware: Hardware, reporter: Reporter) -> None:
    reporter.note(f"Waiting for the cluster's first worker, for at most {hardware.wanted.stall_minutes:g} minutes.")
    Workers(hardware, reporter).call(bool)  # a task that waits is what makes an autoscaler add a node


def _path_problem(paths: Mapping[str, Location], markers: Mapping[str, Location]) -> str | None:
    for what, location in {**paths, **markers}.items():
        try:
            if not location.exists():
                return f"{what} cannot be seen from"
            if what in markers:
                location.write_bytes(b"")
        except OSError as error:
            return f"{what} cannot be {'written' if what in markers else 'read'} ({error}) from"
    return None


def check_paths(read: Mapping[str, Location], written: Mapping[str, Location], hardware: Hardware) -> None:
    """Every worker node has to see the same files as the driver, and to be able to write where it does."""
    driver_node = ray.get_runtime_context().get_node_id()
    if not (nodes := [node for node in _worker_nodes() if node["NodeID"] != driver_node]):
        return
    # A folder of the same name on the worker's own disk would not hold these.
    markers = {f"{what} ({folder})": folder / f".seen-{uuid.uuid4().hex}" for what, folder in written.items()}
    paths = {f"{what} ({location})": location for what, location in read.items()}
    try:
        for marker in markers.values():
            marker.write_bytes(b"")
        answers = _on_nodes(nodes, hardware, partial(_path_problem, paths, markers))
    finally:
        for marker in markers.values():
            marker.delete()
    for node, problem in zip(nodes, answers, strict=True):
        if problem:
            raise InputError(
                f"{problem} the node {node['NodeManagerAddress']}. "
                "Put it on S3, or on a mount that every node has at the same path."
            )
