"""Looking at what is stored: a run's progress and report, and the cache."""

import importlib.util
import os
import re
import sys
import time
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.config.sweep_file import default_cache
from cachedsum.data import synthetic, writer
from cachedsum.runs.folder import RunFolder, results_table
from cachedsum.runs.lease import DEAD_AFTER_SECONDS, Lease

_KEY = "[0-9a-f]{32}"
_CACHE_FILES = {
    "summaries": rf"{_KEY}/(about\.json|{_KEY}\.parquet)",
    "vectors": rf"{_KEY}/(about\.json|{_KEY}\.npz)",
    "prepared": rf"{_KEY}/(about\.json|audit-{_KEY}\.json|(\d+|cohort)\.npz)",
    "labels": rf"{_KEY}/(about\.json|\d+\.parquet)",
    "synthetic": r"\d+/((data|labels/\w+)/\d+\.parquet|metadata/((codes|subject_splits)\.parquet|dataset\.json))",
}
"""The names under which each kind of entry is written. Nothing else is listed, or deleted."""


@dataclass(frozen=True)
class Status:
    name: str
    running: bool
    """Whether a driver is at work on the folder."""
    trials: list[dict[str, Any]]
    """The rows of results.parquet, brought up to date from the trials' own files."""

    def count(self, status: str) -> int:
        return sum(trial["status"] == status for trial in self.trials)

    @property
    def failures(self) -> list[dict[str, Any]]:
        return [trial for trial in self.trials if trial["status"] == "failed"]

    @property
    def complete(self) -> bool:
        return self.count("done") + self.count("pruned") == len(self.trials)


@dataclass(frozen=True)
class CacheEntry:
    id: str
    kind: str
    about: str
    bytes: int
    location: Location
    files: tuple[Location, ...]

    def delete(self) -> None:
        """Whatever a later sweep needs of it is made again. Files that someone else has put there stay."""
        for file in self.files:
            file.delete()
        self.location.delete_if_empty()


def status(run: str | os.PathLike[str]) -> Status:
    """The progress and failures of a run folder, local or remote, finished or not."""
    folder = RunFolder(Location.parse(run))
    planned, manifest, holder = folder.planned(), folder.manifest(), Lease(folder.root).holder()
    trials = results_table(planned, folder.outcomes(row["trial_id"] for row in planned)).to_pylist()
    running = holder is not None and time.time() - holder["time"] < 5 * DEAD_AFTER_SECONDS
    return Status(manifest["sweep"]["name"] if manifest else folder.root.name, running, trials)


def report(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, margin: float | None = None) -> str:
    """Write the run's report to `out` (by default `report/` in the run) and return the place of its index.html.

    A report that is up to date is left as it is. `margin` is the AUROC difference that counts as equivalent.
    """
    analysis = analysis_package()
    try:
        return analysis.write_report(analysis.load(run), out, **({} if margin is None else {"margin": margin}))
    except analysis.AnalysisError as error:
        raise InputError(str(error)) from None


def analysis_package() -> Any:
    """The `analysis` that was installed with cachedsum, even where a user's own analysis.py would hide it."""
    name = "cachedsum._analysis"
    if name not in sys.modules:
        home = Path(__file__).parents[2] / "analysis"
        found = sys.modules["analysis"].__spec__ if "analysis" in sys.modules else PathFinder.find_spec("analysis")
        if found and found.origin == str(home / "__init__.py"):
            return importlib.import_module("analysis")
        spec = importlib.util.spec_from_file_location(name, home / "__init__.py")
        assert spec and spec.loader
        module: ModuleType = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        spec.loader.exec_module(module)
    return sys.modules[name]


def list_cache(cache: str | os.PathLike[str] | None = None) -> list[CacheEntry]:
    """What a cache folder (by default the user's) holds: an entry per summarizer, prepared task and ACES task."""
    root = Location.parse(cache) if cache else default_cache()
    if root.is_file() or (cache and not root.exists()):
        raise InputError(f"{root} is not a folder. Give the `cache` of a sweep.")
    entries: list[CacheEntry] = []
    for group in root.children():
        kind, _, version = group.name.partition("-v")
        if kind in _CACHE_FILES and version.isdigit() and not group.is_file():
            entries += filter(None, (_cache_entry(kind, folder) for folder in group.children()))
    return entries


def _cache_entry(kind: str, folder: Location) -> CacheEntry | None:
    found = {} if folder.is_file() else folder.files()
    files = [file for file in found if re.fullmatch(_CACHE_FILES[kind], file.relative_to(folder.parent))]
    about = folder / "about.json"
    if kind == "synthetic":
        is_ours = writer.written_dataset(folder) == synthetic.NAME
    else:
        is_ours = about in files or (kind == "prepared" and bool(files))  # which is described only once it is whole
    if not is_ours:
        return None
    text = ", ".join(map(str, about.read_json().values())) if about in files else ""
    # The file that marks the entry goes last, so that a deletion which was cut short can be repeated.
    files.sort(key=lambda file: file.name.endswith(".json"))
    return CacheEntry(folder.name[:10], kind, text, sum(found[file].size for file in files), folder, tuple(files))
