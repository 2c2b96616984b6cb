"""The run folder, which is all that `analysis` sees of a sweep. docs/run-folder.md describes its format."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cachedsum.config import Sweep
from cachedsum.data.cohort import Cohort
from cachedsum.data.descriptions import Described
from cachedsum.data.splits import HELD_OUT
from cachedsum.errors import InputError
from cachedsum.model.metrics import decide
from cachedsum.runs.trials import AXES
from cachedsum.storage import Location

FORMAT_VERSION = 1
RESULTS = pa.schema(
    {"trial_id": pa.string()}
    | {axis: pa.int64() if axis in ("N", "S", "seed") else pa.string() for axis in AXES}
    | {"status": pa.string()}
    | dict.fromkeys(("auroc", "auprc", "accuracy", "loss", "tuning_auroc", "tuning_loss"), pa.float64())
    | dict.fromkeys(("epochs", "best_epoch"), pa.int64())
    | dict.fromkeys(("train_seconds", "peak_memory_mb"), pa.float64())
    | dict.fromkeys(("stopped_on", "device", "error"), pa.string())
)

Outcome = dict[str, Any]
"""A trial's `status` and the columns of `RESULTS` that follow it."""


@dataclass(frozen=True)
class RunFolder:
    root: Location

    def manifest(self) -> dict[str, Any] | None:
        file = self.root / "run.json"
        if not file.is_file():
            return None
        try:
            manifest = file.read_json()
            version = manifest["format_version"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is not a cachedsum manifest. Restore it, or choose another folder.") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{file} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade cachedsum."
            )
        return manifest

    def holds(self, sweep_name: str) -> bool:
        manifest = self.manifest()
        return manifest is not None and manifest["sweep"]["name"] == sweep_name

    def manifest_of(self, sweep: Sweep) -> dict[str, Any] | None:
        """The manifest, if the sweep has run here before. Refuses a folder that holds anything else."""
        manifest = self.manifest()
        if manifest and manifest["sweep"]["name"] != sweep.name:
            raise InputError(f"{self.root} belongs to the sweep `{manifest['sweep']['name']}`. Choose another --out.")

        def is_foreign(child: Location) -> bool:
            return not child.name.startswith(".") and not f"{sweep.cache}/".startswith(f"{child}/")

        if not manifest and (self.root.is_file() or any(map(is_foreign, self.root.children()))):
            raise InputError(f"{self.root} is not a run folder, and not empty. Choose another --out.")
        return manifest

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        (self.root / "run.json").write_json({"format_version": FORMAT_VERSION, **manifest})
        self.root.keep_from_uploads()
        if self.root.is_local and os.stat(self.root.path).st_uid == os.getuid():
            os.chmod(self.root.path, 0o700)

    def write_task(self, cohort: Cohort, described: Described) -> None:
        folder = self.root / "tasks" / cohort.fingerprint
        held_out = cohort.rows(HELD_OUT)
        rows = _label_columns(cohort, held_out) | {"history_length": cohort.length[held_out]}
        (folder / "held_out.parquet").write_table(pa.table(rows))
        vocabulary = {
            "code": cohort.codes,
            "token": cohort.token_of_code,
            "description": described.texts,
            "description_source": described.sources,
            "value_centre": cohort.centre,
            "value_spread": cohort.spread,
        }
        (folder / "vocabulary.parquet").write_table(pa.table(vocabulary).filter(cohort.train_counts > 0))

    def trial_file(self, trial_id: str, name: str) -> Location:
        return self.root / "trials" / trial_id / name

    def predictions_file(self, trial_id: str) -> Location:
        return self.root / "predictions" / f"{trial_id}.parquet"

    def record(self, trial_id: str, outcome: Outcome) -> None:
        """For a finished trial call it last: `result.json` is what marks it as finished."""
        self.trial_file(trial_id, "result.json" if outcome["status"] == "done" else "failure.json").write_json(outcome)

    def finished(self, trial_id: str) -> Outcome | None:
        result = self.trial_file(trial_id, "result.json")
        return result.read_json() if result.is_file() and self.predictions_file(trial_id).is_file() else None

    def outcomes(self, trial_ids: Iterable[str]) -> dict[str, Outcome]:
        """Of those trials that are done or failed."""
        present = (self.root / "trials").files(".json") | (self.root / "predictions").files(".parquet")

        def read(trial_id: str) -> Outcome | None:
            result, failure = self.trial_file(trial_id, "result.json"), self.trial_file(trial_id, "failure.json")
            try:
                if result in present and self.predictions_file(trial_id) in present:
                    return result.read_json()
                return failure.read_json() if failure in present else None
            except FileNotFoundError:  # a driver has just begun to retry the trial
                return None

        trial_ids = list(trial_ids)
        with ThreadPoolExecutor(1 if self.root.is_local else 16) as pool:
            return {key: found for key, found in zip(trial_ids, pool.map(read, trial_ids), strict=True) if found}

    def planned(self) -> list[dict[str, Any]]:
        """The id and the axes of each trial in the current plan."""
        file = self.root / "results.parquet"
        if not file.is_file():
            raise InputError(f"{self.root} is not a run folder: it has no results.parquet. Give the --out of a run.")
        return pq.read_table(pa.BufferReader(file.read_snapshot()), columns=["trial_id", *AXES]).to_pylist()

    def write_results(self, table: pa.Table) -> None:
        (self.root / "results.parquet").write_table(table)


def results_table(planned: Sequence[Mapping[str, Any]], outcomes: Mapping[str, Outcome]) -> pa.Table:
    rows = [{**row, **outcomes.get(row["trial_id"], {"status": "pending"})} for row in planned]
    return pa.Table.from_pylist(rows, RESULTS)


def predictions_table(cohort: Cohort, rows: np.ndarray, probability: np.ndarray) -> pa.Table:
    """meds-evaluation's five columns."""
    predicted = {"predicted_boolean_value": decide(probability), "predicted_boolean_probability": probability}
    return pa.table(_label_columns(cohort, rows) | predicted)


def _label_columns(cohort: Cohort, rows: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "subject_id": cohort.subject_id[rows],
        "prediction_time": cohort.prediction_time[rows].view("datetime64[us]"),
        "boolean_value": cohort.label[rows],
    }
