"""What the cluster has, or can start, and what a sweep should take of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import ray
from ray._private.state import state

from cachedsum.config import Precision, Resources
from cachedsum.errors import InputError

_UNBOUNDED_NODES = 1_000
_WITHOUT_BFLOAT16 = ("K80", "M60", "P4", "P40", "P100", "V100", "T4", "T4G")


@dataclass(frozen=True)
class Hardware:
    live: list[Mapping[str, float]]
    """Each running node's resources."""
    possible: list[Mapping[str, float]]
    """The same for the cluster at its largest."""
    device: str

    @classmethod
    def find(cls, wanted: Resources) -> "Hardware":
        live = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        config = state.get_cluster_config()
        startable = [
            dict(group.resources)
            for group in (config.node_group_configs if config else ())
            for _ in range(group.max_count if group.max_count >= 0 else _UNBOUNDED_NODES)
        ]
        possible = max(live, startable, key=lambda nodes: (_total(nodes, "GPU"), _total(nodes, "CPU")))
        has_gpus = _total(possible, "GPU") > 0
        device = wanted.device if wanted.device != "auto" else "cuda" if has_gpus else "cpu"
        hardware = cls(live, possible, device)
        if not has_gpus and (device == "cuda" or (wanted.gpu_per_trial and wanted.device == "auto")):
            key = "device" if device == "cuda" else "gpu_per_trial"
            raise InputError(
                f"`resources.{key}` asks for a GPU, but this Ray cluster has none and can start none. "
                "Remove the setting, or run on a cluster with GPU workers."
            )
        if not hardware.slots(wanted.cpus_per_trial, 1):
            raise InputError(
                f"`resources.cpus_per_trial` is {wanted.cpus_per_trial}, but no node that can run a trial has that "
                "many CPUs. Lower it, or use larger nodes."
            )
        return hardware

    def slots(self, cpus: float, gpu_share: float, now: bool = False) -> int:
        """How many such workers fit. The GPU share counts only if the sweep runs on GPUs."""

        def fitting(node: Mapping[str, float]) -> int:
            count = int(node.get("CPU", 0) // cpus)
            return min(count, int(node.get("GPU", 0)) * int(1 / gpu_share)) if self.device == "cuda" else count

        return sum(map(fitting, self.live if now else self.possible))

    def encoder_cpus(self) -> int:
        """A GPU actor takes up to 4 CPUs, to tokenise on. CPU actors scale best with one each."""
        with_gpus = [node for node in self.possible if node.get("GPU") and self.device == "cuda"]
        return max(min([4, *(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus)]), 1) if with_gpus else 1

    def encoders(self, bytes_each: float) -> int:
        """One per GPU, or one per CPU as far as memory goes."""
        if self.device == "cuda":
            return self.slots(self.encoder_cpus(), 1)
        by_memory = (min(node.get("CPU", 0), max(node.get("memory", 1e18) // bytes_each, 1)) for node in self.possible)
        return int(sum(by_memory))

    def best_precision(self) -> Precision:
        kinds = {name.rpartition(":")[2] for node in self.possible for name in node if "accelerator_type" in name}
        return "bfloat16" if self.device == "cuda" and kinds.isdisjoint(_WITHOUT_BFLOAT16) else "float32"

    def __str__(self) -> str:
        def size(nodes: list[Mapping[str, float]]) -> str:
            return f"{_total(nodes, 'CPU'):g} CPUs and {_total(nodes, 'GPU'):g} GPUs"

        growth = f", growing to at most {size(self.possible)}" if self.possible is not self.live else ""
        return size(self.live) + growth


def _total(nodes: list[Mapping[str, float]], resource: str) -> float:
    return sum(node.get(resource, 0) for node in nodes)
