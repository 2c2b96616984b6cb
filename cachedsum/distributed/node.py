"""A Ray node on a machine that others use too: what it may take, and where its files go."""

import math
import os
import shutil
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cachedsum.base import machine
from cachedsum.base.errors import InputError
from cachedsum.distributed import ray_internals

# Ray's sockets lie about 70 characters below its folder, and a socket's path holds little more than 100.
_LONGEST_FOLDER = 28
_SHORT_FOLDERS = "/tmp", "/dev/shm", "/var/tmp"
_OBJECT_STORE_SHARE = 0.3  # Ray's own, of all the machine's memory
_LARGEST_STORE_ON_DISK = 10**10  # Ray refuses a larger one that does not fit in shared memory
_LEAST_ADDRESS_SPACE = 16 << 30
_OBJECT_STORE_SHARE_OF_ADDRESS_SPACE = 0.1


def allowance() -> dict[str, int]:
    """Options of `ray.init`."""
    options = {"num_cpus": machine.allowed_cpus()}
    if (gpus := machine.allowed_gpus()) is not None:
        options["num_gpus"] = gpus
    memory, addresses = machine.memory_limit(), machine.address_space_limit()
    if addresses and addresses < _LEAST_ADDRESS_SPACE:
        raise InputError(
            f"`ulimit -v` allows {addresses >> 30} GB of address space, and Ray and PyTorch reserve more than they "
            f"use. Raise it to {_LEAST_ADDRESS_SPACE >> 30} GB (`ulimit -v {_LEAST_ADDRESS_SPACE >> 10}`), "
            "or have your scheduler limit the memory instead."
        )
    if memory or addresses:
        options["object_store_memory"] = _object_store(memory or machine.installed_memory(), addresses)
    if memory:
        options |= ray_internals.memory_for_workers(memory - options["object_store_memory"])
    return options


def _object_store(memory: int, addresses: int | None) -> int:
    shared = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0
    limits = [_OBJECT_STORE_SHARE * memory, max(0.95 * shared, _LARGEST_STORE_ON_DISK)]
    return int(min(*limits, _OBJECT_STORE_SHARE_OF_ADDRESS_SPACE * (addresses or math.inf)))


@contextmanager
def ray_folder() -> Iterator[str]:
    """For Ray's logs and the patient data that it spills, so it is in the folder that the user chose, and no other."""
    variable = next((name for name in ("RAY_TMPDIR", "TMPDIR") if os.environ.get(name)), None)
    parent = os.path.abspath(os.environ[variable]) if variable else None
    with ExitStack() as stack:
        try:
            if parent:
                os.makedirs(parent, exist_ok=True)
            folder = stack.enter_context(_temporary_folder(parent))
        except OSError as error:
            raise InputError(
                f"Ray cannot write to {parent or 'any temporary folder'} ({error.strerror}). "
                f"Set {variable or 'RAY_TMPDIR'} to a folder that may hold patient data."
            ) from None
        # Ray asks three clouds' metadata addresses who it is, unless its home holds this file.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        if len(os.fsencode(folder)) > _LONGEST_FOLDER:
            if not (short := next((place for place in _SHORT_FOLDERS if os.access(place, os.W_OK)), None)):
                raise InputError(f"The path of {parent} is too long for Ray. Set RAY_TMPDIR to a shorter one.")
            os.symlink(folder, folder := f"{stack.enter_context(_temporary_folder(short))}/r")
        yield folder


def home_in(folder: str) -> dict[str, str]:
    """For Ray's own processes. Workers have to be given the user's home back."""
    return {"HOME": folder, "PYTHONUSERBASE": site.getuserbase(), "RAY_TMPDIR": folder}


def _temporary_folder(parent: str | None) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="cs-", dir=parent, ignore_cleanup_errors=True)
