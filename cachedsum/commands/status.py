"""`cachedsum status`"""

import time
from dataclasses import dataclass

from cachedsum.base.storage import Location, PathLike
from cachedsum.runs.folder import RunFolder, results_table
from cachedsum.runs.lease import DEAD_AFTER_SECONDS, Lease
from cachedsum.runs.trials import Row


@dataclass(frozen=True)
class Status:
    name: str
    running: bool
    """Whether a driver is at work on the folder."""
    trials: list[Row]
    """The rows of results.parquet, brought up to date from the trials' own files."""

    def count(self, status: str) -> int:
        return sum(trial["status"] == status for trial in self.trials)

    @property
    def failures(self) -> list[Row]:
        return [trial for trial in self.trials if trial["status"] == "failed"]

    @property
    def complete(self) -> bool:
        return self.count("done") + self.count("pruned") == len(self.trials)


def status(run: PathLike) -> Status:
    """The progress and failures of a run folder, local or remote, finished or not."""
    folder = RunFolder(Location.parse(run))
    planned, manifest, holder = folder.planned(), folder.manifest(), Lease(folder.root).holder()
    trials = results_table(planned, folder.outcomes(row["trial_id"] for row in planned)).to_pylist()
    running = holder is not None and time.time() - holder["time"] < 5 * DEAD_AFTER_SECONDS
    return Status(manifest["sweep"]["name"] if manifest else folder.root.name, running, trials)
