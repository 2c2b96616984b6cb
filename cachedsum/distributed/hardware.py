"""What the cluster has, or can start, and what a sweep should take of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import ray
import yaml

from cachedsum.base.choices import Precision
from cachedsum.base.errors import CachedsumError, InputError
from cachedsum.config.sweep import Resources

Node = Mapping[str, float]

_MOST_ENCODER_CPUS = 4
_CPU_ENCODER_BYTES = 2.5e9


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def launchable_nodes() -> list[Node]:
    """The cluster at its largest, from the file that `ray up` leaves on the head. Ray has no call that tells it."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    config = yaml.safe_load(file.read_bytes()) if file.is_file() else {}
    heads, workers = [], []
    for name, kind in config.get("available_node_types", {}).items():
        if name == config["head_node_type"]:
            heads.append(kind["resources"])
        workers += [kind["resources"]] * kind.get("max_workers", config["max_workers"])
    return heads + sorted(workers, key=lambda node: -node.get("GPU", 0))[: config.get("max_workers")]


def total(nodes: list[Node], resource: str) -> float:
    return sum(node.get(resource, 0) for node in nodes)


@dataclass(frozen=True)
class Hardware:
    wanted: Resources
    launchable: list[Node]
    device: str
    best_precision: Precision = "float32"

    @classmethod
    def find(cls, wanted: Resources, launchable: list[Node]) -> "Hardware":
        has_gpus = total(live_nodes() + launchable, "GPU") > 0
        hardware = cls(wanted, launchable, wanted.device if wanted.device != "auto" else "cuda" if has_gpus else "cpu")
        if hardware.reserves_gpus and not has_gpus:
            raise InputError(
                f"`resources.{'device' if wanted.device == 'cuda' else 'gpu_per_trial'}` asks for a GPU, but this Ray "
                "cluster has none and can start none. Remove the setting, or run on a cluster with GPU workers."
            )
        if not hardware.slots(wanted.cpus_per_trial, 1):
            raise InputError(
                f"`resources.cpus_per_trial` is {wanted.cpus_per_trial}, but no node that can run a trial has that "
                "many CPUs. Lower it, or use larger nodes."
            )
        return hardware

    @property
    def reserves_gpus(self) -> bool:
        """Also with `device: cpu` if a GPU share is given, which rehearses a GPU cluster's placement."""
        return self.device == "cuda" or self.wanted.gpu_per_trial is not None

    @property
    def possible(self) -> list[Node]:
        return max(live_nodes(), self.launchable, key=lambda nodes: (total(nodes, "GPU"), total(nodes, "CPU")))

    @property
    def has_worker(self) -> bool:
        """Whether a node that can run a trial is up now."""
        return any(self._fitting(node, self.wanted.cpus_per_trial, 1) for node in live_nodes())

    def slots(self, cpus: float, gpu_share: float) -> int:
        """How many such workers fit in the cluster at its largest."""
        return sum(self._fitting(node, cpus, gpu_share) for node in self.possible)

    def _fitting(self, node: Node, cpus: float, gpu_share: float) -> int:
        count = int(node.get("CPU", 0) // cpus)
        return min(count, int(node.get("GPU", 0)) * int(1 / gpu_share)) if self.reserves_gpus else count

    def encoder_cpus(self) -> int:
        """A GPU actor takes a few CPUs, to tokenise on. CPU actors scale best with one each."""
        per_gpu = [int(node.get("CPU", 0) // node["GPU"]) for node in self.possible if node.get("GPU")]
        return max(min([_MOST_ENCODER_CPUS, *per_gpu]), 1) if self.reserves_gpus else 1

    def encoders(self) -> int:
        """One per GPU, or one per CPU as far as memory goes."""
        if self.reserves_gpus:
            return self.slots(self.encoder_cpus(), 1)
        return sum(
            int(min(node.get("CPU", 0), max(node.get("memory", 1e18) // _CPU_ENCODER_BYTES, 1)))
            for node in self.possible
        )

    def encoder_memory(self) -> float:
        """What a CPU actor reserves, so that a node which joins later gets no more actors than fit."""
        nodes = [node for node in self.possible if node.get("CPU")]
        return 0 if self.reserves_gpus else min(_CPU_ENCODER_BYTES, *(node.get("memory", 0) for node in nodes))

    def stalled(self, title: str, minutes: float | None = None) -> CachedsumError:
        cause = "a worker hangs, or other jobs hold the cluster"
        if not self.has_worker:
            worker = "GPU worker" if self.reserves_gpus else "worker"
            cause = f"no {worker} has arrived (see `ray status`, and your cloud's quota)"
        minutes = minutes or self.wanted.stall_minutes
        return CachedsumError(
            f"{title} has not advanced for {minutes:g} minutes and was stopped: {cause}. Finished "
            "work is kept. Run the same command again, with a higher resources.stall_minutes if it was only slow."
        )

    def __str__(self) -> str:
        now, most = (
            f"{total(nodes, 'CPU'):g} CPUs and {total(nodes, 'GPU'):g} GPUs" for nodes in (live_nodes(), self.possible)
        )
        return now if now == most else f"{now}, growing to at most {most}"
