"""Reading a run folder. Only JSON and Parquet are read, so nothing in the folder can run code."""

import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .by_fold import ByFold
from .errors import AnalysisError
from .folders import Folder
from .manifest import Manifest, upgrade
from .measures import Measure, measure_of
from .performance.subgroups import named_groups
from .wording import ALL

FORMAT_VERSION = 3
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
    "fold",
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
        if "fold" not in results:
            results["fold"] = None
        self.results: pd.DataFrame = results.astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64"))
        """One row per planned trial."""
        self._first_fingerprints = {name: task["fingerprint"] for name, task in self.manifest["tasks"].items()}
        self._subgroups: dict[tuple[str, str], pd.Series] = {}
        self._forget()

    def _forget(self) -> None:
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

    @cached_property
    def folds(self) -> list["Run"]:
        """Under cross-validation, each fold as a run of its own. Otherwise none."""
        records, folds = self.manifest["tasks"], []
        for number in range(len(records[self.tasks[0]].get("folds", ()))):
            fold = copy(self)
            fold.manifest = self.manifest | {"tasks": {name: task["folds"][number] for name, task in records.items()}}
            fold.results = self.results[self.results.fold == number]
            fold._forget()
            folds.append(fold)
        return folds

    def measure(self, task: str | None = None) -> Measure:
        """What the task's arms are compared on."""
        record = self.manifest["tasks"][self.task(task)]
        label = record["label"].copy()
        if "classes" in label:  # a fold's train split can lack a rare one
            of_folds = (fold["label"]["classes"] for fold in record.get("folds", [record]))
            label["classes"] = list(dict.fromkeys(chain(*of_folds)))
        return measure_of(label)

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
            if isinstance(value, ByFold):
                of_fold = (self.results.fold == fold for fold in range(len(value.values)))
                chosen = (
                    rows & self.results[axis].isin([one]) for rows, one in zip(of_fold, value.values, strict=True)
                )
                matches = matches & np.any([rows.to_numpy(bool) for rows in chosen], axis=0)
                continue
            values = list(value) if pd.api.types.is_list_like(value) else [value]
            values = [ALL if axis == "S" and item == "all" else item for item in values]
            matches = matches & self.results[axis].isin(values).to_numpy()
        return self.results[matches]

    def pooled(self, **axes: Any) -> pd.DataFrame:
        """As `select`, but under cross-validation one row stands for a trial of every fold, and has their means.

        Its `trial_id` joins theirs with a plus, and an axis on which they differ is empty.
        """
        trials = self.select(**axes)
        if not self.folds:
            return trials
        trials = trials[trials.stage != "search"].sort_values("fold", kind="stable")
        shared = trials[[axis for axis in AXES if axis != "fold" and not isinstance(axes.get(axis), ByFold)]].copy()
        if self.is_search:  # each fold has a winner of its own
            shared.loc[shared.arm != "oracle", shared.columns.difference(["task", "arm", "seed", "stage"])] = None
        groups = trials.groupby(shared.groupby(list(shared), dropna=False, sort=False).ngroup(), sort=False)
        pooled = groups.first().assign(trial_id=groups.trial_id.agg("+".join))
        figures = trials.select_dtypes("number").columns.difference([*AXES, "number"])
        pooled[figures] = groups[figures].mean()
        pooled[list(AXES)] = pooled[list(AXES)].where(groups[list(AXES)].nunique() == 1)
        return pooled[groups.size() == len(self.folds)]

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
        """The held-out label rows with their `history_length` and attributes, in the order of the predictions."""
        if task in self._held_out:
            return self._held_out[task]
        if self.folds:
            rows = pd.concat([fold.held_out(task) for fold in self.folds], ignore_index=True)
        else:
            rows = self._table(self.task_file(task, "held_out.parquet")).to_pandas()
            if len(attributes := self.attributes(task)):
                attributes = attributes[attributes.split == "held_out"].drop(columns=["subject_id", "split"])
                rows = rows.join(attributes.reset_index(drop=True))
        return self._held_out.setdefault(task, rows)

    def task_file(self, task: str, name: str) -> str:
        return f"tasks/{self.manifest['tasks'][task]['fingerprint']}/{name}"

    def attributes(self, task: str) -> pd.DataFrame:
        """Per label row of any split: `subject_id`, `split`, `group`, `score:NAME` and `subgroup:NAME`."""
        sweep = self.manifest["sweep"]
        scores = [*sweep.get("scores", ()), *sweep["tasks"].get(task, {}).get("scores", ())]
        names = [*(f"score:{name}" for name in scores), *(f"subgroup:{name}" for name in sweep.get("subgroups", ()))]
        if not (names := names + ["group"] * bool(sweep.get("split_by"))):
            return pd.DataFrame()
        rows = self._table(self.task_file(task, "attributes.parquet")).to_pandas()
        rows = rows.filter(list(dict.fromkeys(["subject_id", "split", *names])))
        return rows.assign(**{name: self._subgroup(task, name, rows) for name in rows if name.startswith("subgroup:")})

    def _subgroup(self, task: str, column: str, rows: pd.DataFrame) -> pd.Series:
        """One grouping serves all tables and folds, since a small count could be worked out from two."""
        if (task, column) not in self._subgroups:
            if self._first_fingerprints[task] != self.manifest["tasks"][task]["fingerprint"]:
                rows = self._table(f"tasks/{self._first_fingerprints[task]}/attributes.parquet").to_pandas()
            self._subgroups[task, column] = named_groups(rows[column], rows.subject_id, rows.split)
        return self._subgroups[task, column]

    def vocabulary(self, task: str) -> pd.DataFrame:
        return self._table(self.task_file(task, "vocabulary.parquet")).to_pandas()

    def tuning_predictions(self, trial_id: str) -> pd.DataFrame:
        return self._table(f"trials/{trial_id}/tuning.parquet").to_pandas()

    def prediction_arrays(self, task: str, trial_ids: Iterable[str]) -> list[np.ndarray]:
        """Each trial's predictions for the rows of `held_out`. A file is read once."""
        trial_ids, rows = list(trial_ids), self.held_out(task)  # before any thread needs it
        measure = self.measure(task)
        key = "subject_id", "prediction_time", measure.label_column

        def read(trial_id: str) -> np.ndarray:
            if self.folds:
                return self._joined_predictions(task, trial_id.split("+"))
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

    def _joined_predictions(self, task: str, trial_ids: list[str]) -> np.ndarray:
        parts = []
        for fold, trial_id in zip(self.folds, trial_ids, strict=True):
            [part] = fold.prediction_arrays(task, [trial_id])
            if classes := fold.measure(task).label.get("classes"):
                every_class = self.measure(task).label["classes"]
                part = pd.DataFrame(part, columns=classes).reindex(columns=every_class, fill_value=0.0).to_numpy()
            parts.append(part)
        return np.concatenate(parts)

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
