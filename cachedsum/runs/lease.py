"""One driver at a time per run folder, on any storage and without trusting clocks.

The driver rewrites a small file every few seconds. A newcomer that sees it change is refused, and one that sees it
stand still takes over. A driver that finds another's name in the file has been taken for dead, and stops.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from typing import Any, Self

from cachedsum.base.errors import CachedsumError, InputError
from cachedsum.base.storage import Location

BEAT_SECONDS = 2.0
DEAD_AFTER_SECONDS = 12.0
_SETTLING_SECONDS = 0.3


def _machine() -> list[object]:
    """Equal for two processes only if one's process id means something to the other."""
    namespace = "/proc/self/ns/pid"
    return [socket.gethostname(), os.readlink(namespace) if os.path.exists(namespace) else None]


class Lease:
    def __init__(self, run: Location) -> None:
        self._run, self._file = run, run / ".driver.json"
        self._token = uuid.uuid4().hex
        self._released, self._lost = threading.Event(), False
        self._heart = threading.Thread(target=self._keep_alive, daemon=True)

    def holder(self) -> dict[str, Any] | None:
        """The driver that last held the folder, unless it let go or is known to be dead."""
        try:
            holder = self._file.read_json()
            if holder["machine"] == _machine():
                with contextlib.suppress(PermissionError):
                    os.kill(holder["pid"], 0)
            return holder
        except (FileNotFoundError, ProcessLookupError):
            return None

    def __enter__(self) -> Self:
        holder, deadline = self.holder(), time.monotonic() + DEAD_AFTER_SECONDS
        while holder and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            earlier, holder = holder, self.holder()
            if holder and holder != earlier:
                raise self._in_use(holder)
        self._beat()
        time.sleep(_SETTLING_SECONDS)  # of two that arrive together, the later writer stays
        if (holder := self.holder()) and holder["token"] != self._token:
            raise self._in_use(holder)
        self._heart.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heart.join()
        with contextlib.suppress(OSError):
            if not self._lost:
                self._file.delete()
            if self._run.is_local:
                os.rmdir(self._run.path)  # succeeds only if the run never began

    def check(self) -> None:
        if self._lost:
            raise CachedsumError(f"Another run has taken over {self._run}, so this one stops. No result is lost.")

    def _in_use(self, holder: dict[str, Any]) -> InputError:
        return InputError(
            f"{self._run} is in use by another run (process {holder['pid']} on {holder['machine'][0]}). "
            "Wait for it, stop it, or choose another --out."
        )

    def _beat(self) -> None:
        self._file.write_json({"token": self._token, "machine": _machine(), "pid": os.getpid(), "time": time.time()})

    def _keep_alive(self) -> None:
        while not self._lost and not self._released.wait(BEAT_SECONDS):
            # The run's own writes will meet the same storage failure, and report it.
            with contextlib.suppress(OSError):
                holder = self.holder()
                self._lost = holder is not None and holder["token"] != self._token
                if not self._lost:
                    self._beat()
