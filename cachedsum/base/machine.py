"""What this machine has, and how much of it this process may use. Ray by itself would take all of a shared machine."""

import os
import resource
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_PROCESSORS, _GROUPS_OF_PROCESS, _GROUPS = Path("/proc/cpuinfo"), Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def cpu_has_bfloat16() -> bool:
    """Without such instructions it is emulated, and slower than float32."""
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_words(_PROCESSORS))


def allowed_cpus() -> int:
    limits: list[float] = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if quota and quota[0].isdigit():
            limits.append(int(quota[0]) / int(quota[1]))
    if given := os.environ.get("SLURM_CPUS_ON_NODE"):  # not every site enforces it
        limits.append(int(given))
    return max(int(min(limits)), 1)


def allowed_gpus() -> int | None:
    """None for those that are visible. SLURM hides the others from a job with GPUs, but not always from one without."""
    return 0 if "SLURM_JOB_ID" in os.environ and "CUDA_VISIBLE_DEVICES" not in os.environ else None


def memory_limit() -> int | None:
    """In bytes, for all our processes together, if it is less than the machine has."""
    files = [group / name for group in _control_groups("memory") for name in ("memory.max", "memory.limit_in_bytes")]
    limits = [int(word) for file in files for word in _words(file) if word.isdigit()]
    megabytes = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    limits.append((megabytes or int(os.environ.get("SLURM_MEM_PER_NODE", 0))) << 20)
    return min((limit for limit in limits if 0 < limit < installed_memory()), default=None)


def installed_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def address_space_limit() -> int | None:
    """`ulimit -v` in bytes, which holds for each process."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's and those above it, in either version of cgroups. Ray reads only the topmost."""
    for line in _words(_GROUPS_OF_PROCESS, "\n"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_GROUPS / controllers / folder for folder in (group, *group.parents))


def _words(file: Path, separator: str | None = None) -> list[str]:
    return file.read_text().strip().split(separator) if os.access(file, os.R_OK) else []
