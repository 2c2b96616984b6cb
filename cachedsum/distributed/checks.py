"""Before any work: waiting for the first worker, and checking what the workers have and what they can see."""

import uuid
from collections.abc import Mapping
from dataclasses import replace

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cachedsum.base.errors import InputError
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location
from cachedsum.config.sweep import Resources
from cachedsum.distributed.hardware import Hardware, launchable_nodes, live_nodes, total
from cachedsum.distributed.stages import RETRIES, Workers, results_of


def find_hardware(wanted: Resources, is_private: bool, reporter: Reporter) -> Hardware:
    """Returns once a worker is up, so that what is wrong with the workers is known before any work begins."""
    launchable = [] if is_private else launchable_nodes()
    if not total(live_nodes() + launchable, "CPU"):  # a bare head, whose workers' sizes are not known yet
        _wait_for_worker(Hardware(wanted, launchable, wanted.device), reporter)
    hardware = Hardware.find(wanted, launchable)
    if not hardware.has_worker:
        _wait_for_worker(hardware, reporter)
    if hardware.device == "cuda" and not Workers(hardware, reporter).call(_has_cuda):
        problem = "Ray has a GPU, but PyTorch cannot use it: check that torch is a CUDA build, and the NVIDIA driver."
        if not is_private or wanted.device == "cuda":
            raise InputError(f"{problem} To do without, pass --set resources.device=cpu.")
        reporter.note(f"{problem} Running on CPUs.")
        hardware = replace(hardware, device="cpu")
    reporter.note(f"Ray has {hardware}.")
    return hardware


def _wait_for_worker(hardware: Hardware, reporter: Reporter) -> None:
    reporter.note(f"Waiting for the cluster's first worker, for at most {hardware.wanted.stall_minutes:g} minutes.")
    Workers(hardware, reporter).call(bool)  # a task that waits is what makes an autoscaler add a node


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def _unseen(paths: Mapping[str, Location]) -> str | None:
    for what, location in paths.items():
        try:
            if not location.exists():
                return f"{what} cannot be seen from"
        except OSError as error:
            return f"{what} cannot be read ({error}) from"
    return None


def check_paths(read: Mapping[str, Location], written: Mapping[str, Location], hardware: Hardware) -> None:
    """Every worker node has to see the same files as the driver."""
    driver_node = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not (nodes := [node for node in nodes if node["NodeID"] != driver_node]):
        return
    # A folder of the same name on the worker's own disk would not hold these.
    markers = {f"{what} ({folder})": folder / f".seen-{uuid.uuid4().hex}" for what, folder in written.items()}
    paths = {f"{what} ({location})": location for what, location in read.items()} | markers
    try:
        for marker in markers.values():
            marker.write_bytes(b"")
        look = ray.remote(num_cpus=0, max_retries=RETRIES)(_unseen)
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
        answers = results_of([look.options(scheduling_strategy=place).remote(paths) for place in places], hardware)
    finally:
        for marker in markers.values():
            marker.delete()
    for node, problem in zip(nodes, answers, strict=True):
        if problem:
            raise InputError(
                f"{problem} the node {node['NodeManagerAddress']}. "
                "Put it on S3, or on a mount that every node has at the same path."
            )
