"""Running a command as a user does, and watching its time and memory."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

_STAGE_OF_LINE = {
    "Preparing": "prepare",
    "Encoding": "encode",
    "Choosing": "encode",
    "Computing": "encode",
    "Training": "train",
}


@dataclass
class Watched:
    """Per stage, which lasts until the next one's first line of progress. Start-up counts as `prepare`."""

    seconds: dict[str, float] = field(default_factory=dict)
    peak_gb: dict[str, float] = field(default_factory=dict)
    output: str = ""

    @property
    def total(self):
        return sum(self.seconds.values())


def _family_bytes(process):
    """Proportional set sizes, so that a page which processes share counts once."""
    total = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def watch(*arguments, module="cachedsum", memory=False):
    watched, stage, log = Watched(), ["prepare"], []
    since = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:

        def sample():
            while process.returncode is None:
                watched.peak_gb[stage[0]] = max(watched.peak_gb.get(stage[0], 0), _family_bytes(process) / 1e9)
                time.sleep(1)

        if memory:
            threading.Thread(target=sample, daemon=True).start()
        for line in process.stdout:
            log.append(line)
            if (named := _STAGE_OF_LINE.get(line.partition(" ")[0], stage[0])) != stage[0]:
                watched.seconds[stage[0]], since, stage[0] = time.perf_counter() - since, time.perf_counter(), named
        if process.wait():
            raise RuntimeError("".join(log))
    watched.seconds[stage[0]], watched.output = time.perf_counter() - since, "".join(log)
    return watched
