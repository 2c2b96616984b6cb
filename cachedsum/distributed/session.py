"""Joining a Ray cluster, or starting a private one on this machine."""

import logging
import os
import secrets
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray

from cachedsum.base.errors import InputError
from cachedsum.distributed import ray_internals, slurm
from cachedsum.distributed.node import allowance, home_in, ray_folder

_NODE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # an opted-out cluster would still post one notice
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other job on the machine starves the workers
}
PRIVATE_RAY_ENVIRONMENT = _NODE_ENVIRONMENT | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system: listen on loopback, and look up no route
}
WORKER_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TORCH_DISABLE_NATIVE_JIT": "1",  # or on a GPU, a batch of one row needs a C compiler
    # glibc would return each freed tensor's pages to the system, and fault them in again on the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these variables for a while, leaving all others alone."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def ray_session(address: str | None = None) -> Iterator[bool]:
    """Use the caller's Ray if there is one, else the cluster at `address` or RAY_ADDRESS, else a private one.

    Gives whether it is a private one.
    """
    is_private = False
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        if not ray.is_initialized():
            address = address or os.environ.get("RAY_ADDRESS", "local")
            stack.enter_context(ray_internals.no_upload_under_uv())
            stack.enter_context(ray_internals.node_messages_to(_tell_of_lost_nodes))
            on_terminate = signal.getsignal(signal.SIGTERM)
            is_private = address in ("local", "") or (address == "slurm" and slurm.node_count() == 1)
            if is_private:
                _start_private(stack)
            elif address == "slurm":
                stack.enter_context(environment(_NODE_ENVIRONMENT | _token()))
                stack.enter_context(slurm.cluster(lambda head: _init(head, _users_home())))
            else:
                _join(address, stack)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray replaces the handler
        yield is_private


def _tell_of_lost_nodes(lines: list[str]) -> None:
    if any("marked dead" in line for line in lines):
        print("A node was lost. Its work in flight starts again.", file=sys.stderr)


def _init(address: str, worker_environment: Mapping[str, str], **options: Any) -> None:
    # A submitted job has its own runtime environment, and Ray refuses a variable that both of them set.
    inherited = {name: value for name, value in WORKER_ENVIRONMENT.items() if name not in os.environ}
    # Ray's C++ core prints an error about constructor arguments for every Ray Data actor pool, and means no harm.
    # Told to be quiet, it prints that it has been told.
    with environment({"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}), _without_stderr():
        ray.init(
            address,
            runtime_env={"env_vars": inherited | dict(worker_environment)},
            logging_level=logging.CRITICAL,
            log_to_driver=False,
            **options,
        )


@contextmanager
def _without_stderr() -> Iterator[None]:
    with open(os.dup(2), "wb") as saved, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


def _join(address: str, stack: ExitStack) -> None:
    if "://" in address:
        raise InputError(
            f"{address} is the address of a job server or of Ray Client. Send the command there with "
            "`ray job submit -- cachedsum ...`, or unset RAY_ADDRESS to run on this machine."
        )
    stack.callback(ray.shutdown)
    try:
        _init(address, {})
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster at `{address}`: {str(error).splitlines()[0]}") from None


def _start_private(stack: ExitStack) -> None:
    options, folder = allowance(), stack.enter_context(ray_folder())
    stack.enter_context(environment(PRIVATE_RAY_ENVIRONMENT | _token()))
    stack.enter_context(ray_internals.loopback_only())
    stack.callback(ray.shutdown, wait_for_processes=True)
    users_home = _users_home()
    with environment(home_in(folder)):
        _init("local", users_home, include_dashboard=False, **ray_internals.files_in(folder), **options)


def _users_home() -> dict[str, str]:
    return {"HOME": str(Path.home())}


def _token() -> dict[str, str]:
    return {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _process_token}


_process_token = secrets.token_hex(32)
"""Ray caches the first token that a process sees, so every private cluster of this process has the same."""


@contextmanager
def _quiet() -> Iterator[None]:
    # Ray resets its loggers' levels as its libraries load, but leaves filters alone.
    def is_not_rays(record: logging.LogRecord) -> bool:
        return not record.name.startswith("ray")

    import ray.data
    import ray.tune

    loggers = [logging.getLogger(name) for name in ("ray", "ray.data", "ray.tune", "ray.train")]
    handlers = [handler for logger in loggers for handler in logger.handlers if not hasattr(handler, "baseFilename")]
    for handler in handlers:
        handler.addFilter(is_not_rays)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            warnings.filterwarnings("ignore", category=ray.util.annotations.RayDeprecationWarning)
            yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_not_rays)
