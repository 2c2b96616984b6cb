"""How much of a shared machine is ours."""

import os
import subprocess
import sys

import pytest

from cachedsum.base import machine

GB = 1 << 30


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Lays out the kernel's files for a process on a machine with 64 cores and 512 GB."""

    def lay_out(membership, files):
        for name, text in {"of_process": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    for name in [name for name in os.environ if name.startswith(("SLURM", "CUDA"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_GROUPS_OF_PROCESS", tmp_path / "of_process")
    monkeypatch.setattr(machine, "installed_memory", lambda: 512 * GB)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    return lay_out


def test_the_tightest_group_above_the_process_counts(groups):
    files = {"job/cpu.max": "350000 100000", "job/step/cpu.max": "max 100000"}
    groups("0::/job/step", files | {"job/memory.max": 8 * GB, "job/step/memory.max": "max"})
    assert (machine.allowed_cpus(), machine.memory_limit(), machine.allowed_gpus()) == (3, 8 * GB, None)


def test_also_in_the_first_version_of_cgroups(groups):
    quota = {"cpu,cpuacct/job/cpu.cfs_quota_us": 50_000, "cpu,cpuacct/job/cpu.cfs_period_us": 100_000}
    quota |= {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100_000}
    memory = {"memory/job/memory.limit_in_bytes": 4 * GB, "memory/memory.limit_in_bytes": 2**63 - 4096}
    groups("4:memory:/job\n3:cpu,cpuacct:/job\n1:name=systemd:/", quota | memory)
    assert (machine.allowed_cpus(), machine.memory_limit()) == (1, 4 * GB)


def test_a_slurm_job_takes_what_it_was_given_though_nothing_enforces_it(groups, monkeypatch):
    assert (machine.allowed_cpus(), machine.memory_limit()) == (64, None)
    for name, value in {"JOB_ID": "7", "CPUS_ON_NODE": "6", "MEM_PER_CPU": "2048"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (machine.allowed_cpus(), machine.memory_limit(), machine.allowed_gpus()) == (6, 12 * GB, 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert machine.allowed_gpus() is None


def test_a_submitted_driver_gets_its_threads_back_unless_the_job_limits_them():
    script = "import os; from cachedsum.cli import app; app._undo_thread_limit_of_job()\n"
    script += "print(os.environ.get('OMP_NUM_THREADS'))"
    for job, expected in [("{}", "None"), ('{"runtime_env": {"env_vars": {"OMP_NUM_THREADS": "1"}}}', "1"), ("", "1")]:
        variables = os.environ | {"OMP_NUM_THREADS": "1", "RAY_JOB_CONFIG_JSON_ENV_VAR": job}
        assert subprocess.check_output([sys.executable, "-c", script], env=variables, text=True).strip() == expected
