"""Reading a run folder. Only JSON and Parquet are read, so nothing in the folder can run code."""

import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .errors import AnalysisError
from .folders import Folder
from .manifest import Manifest, upgrade
from .measures import Measure, measure_of
from .wording import ALL

FORMAT_VERSION = 2
SETTINGS = ("max_epochs", "patience", "learning_rate", "batch_size", "width", "layers", "heads", "dropout")
AXES = (
    "task",
    "arm",
    "summarizer",
    "N",
    "S",
    "integration",
    "source",
    "refresh_hours",
    "seed",
    "lag",
    "stage",
    *SETTINGS,
)
SERVED_ARMS = ("baseline", "cached", "oracle")
"""Every other arm is a control."""
TEXT_AXES = ("task", "arm", "summarizer", "integration", "source", "stage")
_WHOLE_NUMBERS = {*AXES, "number"} - {*TEXT_AXES, "learning_rate", "dropout", "refresh_hours"}


class Run:
    """A sweep's results. Get one from `load`."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        if not (folder.has_file("run.json") and folder.has_file("results.parquet")):
            raise AnalysisError(f"{folder.address} is not a run folder: it lacks run.json or results.parquet.")
        try:
            self.manifest: Manifest = json.loads(folder.read("run.json"))
            version = self.manifest["format_version"]
        except (ValueError, KeyError, TypeError):
            raise AnalysisError(f"{folder.address_of('run.json')} is not a cachedsum manifest. Restore it.") from None
        if version > FORMAT_VERSION:
            raise AnalysisError(
                f"{folder.address} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade cachedsum."
            )
        if "searches" not in self.manifest:
            raise AnalysisError(f"{folder.address_of('run.json')} is incomplete. Run the sweep again to rewrite it.")
        upgrade(self.manifest)
        results = self._table("results.parquet").to_pandas()
        if "refresh_hours" not in results:  # format 1
            results["refresh_hours"] = np.where(results.summarizer.notna(), 0, np.nan)
            results["summaries_per_day"] = results["summarised_events_per_day"] = np.nan
        self.results: pd.DataFrame = results.astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64"))
        """One row per planned trial."""
        self._held_out: dict[str, pd.DataFrame] = {}
        self._prediction_arrays: dict[str, np.ndarray] = {}
        self.scorers: dict[Any, Any] = {}
        """Where `comparison` keeps the scores that it has computed."""

    @property
    def name(self) -> str:
        return self.manifest["sweep"]["name"]

    @property
    def tasks(self) -> list[str]:
        return list(self.manifest["tasks"])

    def __repr__(self) -> str:
        done = (self.results.status == "done").sum()
        return f"<Run {self.name!r}: {done} of {len(self.results)} trials done, tasks {self.tasks}>"

    def task(self, name: str | None = None) -> str:
        """The named task, or the only one."""
        if name in self.tasks or (name is None and len(self.tasks) == 1):
            return name or self.tasks[0]
        raise AnalysisError(f"Give one of the run's tasks: {', '.join(self.tasks)}.")

    @property
    def is_search(self) -> bool:
        return bool(self.manifest["searches"])

    def measure(self, task: str | None = None) -> Measure:
        """What the task's arms are compared on."""
        return measure_of(self.manifest["tasks"][self.task(task)]["label"])

    def select(self, status: str | None = "done", **axes: Any) -> pd.DataFrame:
        """The trials with these values, as in `run.select(arm="cached", N=[8, 16])`.

        The trials that a search drew, which have no held-out results, are left out unless `stage` asks for them.
        """
        matches = np.ones(len(self.results), bool) if status is None else (self.results.status == status).to_numpy()
        if "stage" not in axes:
            matches = matches & (self.results.stage != "search").to_numpy()
        for axis, value in axes.items():
            if axis not in AXES:
                raise AnalysisError(f"There is no axis `{axis}`. The axes are {', '.join(AXES)}.")
            values = list(value) if pd.api.types.is_list_like(value) else [value]
            values = [ALL if axis == "S" and item == "all" else item for item in values]
            matches = matches & self.results[axis].isin(values).to_numpy()
        return self.results[matches]

    def values(self, axis: str, **axes: Any) -> list[Any]:
        """The planned values of an axis: names in the sweep's order, and numbers in rising order with "all" last."""
        values = self.select(None, **axes)[axis].dropna().unique().tolist()
        return values if axis in TEXT_AXES else sorted(values, key=lambda value: (value == ALL, value))

    @property
    def controls(self) -> list[str]:
        return [arm for arm in self.values("arm") if arm not in SERVED_ARMS]

    def predictions(self, trial_id: str) -> pd.DataFrame:
        """A trial's held-out predictions. This is patient-level data."""
        return self._table(f"predictions/{trial_id}.parquet").to_pandas()

    def history(self, trial_id: str) -> pd.DataFrame:
        """A trial's training loss and tuning scores, by epoch."""
        name = "search" if self.folder.has_file(f"trials/{trial_id}/search.json") else "result"
        return pd.DataFrame(json.loads(self.folder.read(f"trials/{trial_id}/{name}.json"))["history"])

    def held_out(self, task: str) -> pd.DataFrame:
        """The held-out label rows with their `history_length`, in the order of every trial's predictions."""
        if task not in self._held_out:
            fingerprint = self.manifest["tasks"][task]["fingerprint"]
            self._held_out[task] = self._table(f"tasks/{fingerprint}/held_out.parquet").to_pandas()
        return self._held_out[task]

    def prediction_arrays(self, task: str, trial_ids: Iterable[str]) -> list[np.ndarray]:
        """Each trial's predictions for the rows of `held_out`. A file is read once."""
        trial_ids, rows = list(trial_ids), self.held_out(task)
        measure = self.measure(task)
        key = "subject_id", "prediction_time", measure.label_column

        def read(trial_id: str) -> np.ndarray:
            name = f"predictions/{trial_id}.parquet"
            table = self._table(name)
            if not all(np.array_equal(table[column].to_numpy(), rows[column].to_numpy()) for column in key):
                raise AnalysisError(
                    f"{self.folder.address_of(name)} does not hold its task's held-out rows. "
                    "Delete it, and run the sweep again."
                )
            return measure.predictions(table)

        if unread := list(set(trial_ids) - self._prediction_arrays.keys()):
            with ThreadPoolExecutor(8) as pool:
                self._prediction_arrays |= zip(unread, pool.map(read, unread), strict=True)
        return [self._prediction_arrays[trial_id] for trial_id in trial_ids]

    def _table(self, name: str) -> pa.Table:
        try:
            return pq.ParquetFile(pa.BufferReader(self.folder.read(name))).read(use_threads=False)
        except (FileNotFoundError, pa.ArrowInvalid):
            raise AnalysisError(
                f"{self.folder.address_of(name)} is missing or damaged. Copy the whole run folder, "
                "or delete the file and run the sweep again."
            ) from None


def load(source: Any) -> Run:
    """The whole run, from its folder (a path or URI), or from a Ray Tune `ResultGrid` or `Result` of any part of it."""
    if isinstance(source, Run):
        return source
    if isinstance(source, str | os.PathLike):
        return Run(Folder.at(source))
    results = [source] if hasattr(source, "config") else []
    if hasattr(source, "experiment_path"):
        results = list(source)
    for result in results:
        # RUN/tune/<experiment>/<trial> is right even if the run has been moved since Tune wrote its config.
        run_folder = Path(result.path).parent.parent.parent
        if run_folder.is_absolute() and (run_folder / "run.json").is_file():
            return Run(Folder.at(run_folder))
        if result.config and "run_folder" in result.config:
            return Run(Folder.at(result.config["run_folder"]))
    raise AnalysisError(
        f"Expected a run folder, or Tune's results of a cachedsum sweep, and got {type(source).__name__}."
    )
