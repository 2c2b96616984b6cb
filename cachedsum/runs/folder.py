"""The run folder, which is all that `analysis` sees of a sweep. docs/run-folder.md describes its format."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.config.sweep import Sweep
from cachedsum.data.cohort import Cohort
from cachedsum.data.descriptions import Described
from cachedsum.data.excerpt import unpack_texts
from cachedsum.data.label_kinds import METRICS
from cachedsum.data.splits import HELD_OUT
from cachedsum.runs.trials import AXES

FORMAT_VERSION = 1
TEXT_AXES = ("task", "arm", "summarizer", "integration", "source", "stage")
PLANNED = pa.schema(
    {"trial_id": pa.string()}
    | {axis: pa.string() if axis in TEXT_AXES else pa.int64() for axis in AXES}
    | dict.fromkeys(("learning_rate", "dropout"), pa.float64())
    | {"number": pa.int64()}
)
OUTCOME = pa.schema(
    {"status": pa.string()}
    | dict.fromkeys((*METRICS, "tuning_auroc", "tuning_mae", "tuning_loss"), pa.float64())
    | dict.fromkeys(("epochs", "best_epoch"), pa.int64())
    | dict.fromkeys(("train_seconds", "peak_memory_mb", "inference_ms", "inference_kb"), pa.float64())
    | dict.fromkeys(("stopped_on", "device", "error"), pa.string())
)

Outcome = dict[str, Any]
"""The columns of `OUTCOME`, and what else a trial's own file holds."""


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
        rows |= source_id_column(cohort, held_out)
        (folder / "held_out.parquet").write_table(pa.table(rows))
        vocabulary = {
            "code": cohort.codes,
            "token": cohort.token_of_code,
            "description": described.texts,
            "description_source": described.sources,
            "train_subjects": cohort.train_subjects,
            "value_centre": cohort.centre,
            "value_spread": cohort.spread,
            "scaling_subjects": np.broadcast_to(cohort.scaling_subjects, len(cohort.codes)),
        }
        (folder / "vocabulary.parquet").write_table(pa.table(vocabulary).filter(cohort.is_known))

    def trial_file(self, trial_id: str, name: str) -> Location:
        return self.root / "trials" / trial_id / name

    def predictions_file(self, trial_id: str) -> Location:
        return self.root / "predictions" / f"{trial_id}.parquet"

    def record(self, trial_id: str, outcome: Outcome) -> None:
        """For a finished trial call it last: `result.json` is what marks it as finished."""
        name = "search.json" if "point" in outcome else "result.json" if outcome["status"] == "done" else "failure.json"
        self.trial_file(trial_id, name).write_json(outcome)

    def write_summarizer(self, state: Mapping[str, np.ndarray]) -> str:
        """Keep what a summarizer fitted, once for all its trials. Returns its path in the run."""
        name = f"summarizers/{digest(list(state), *state.values())}.npz"
        if not (self.root / name).is_file():
            if "names" in state:
                (self.root / name.replace(".npz", ".json")).write_json({"dimensions": unpack_texts(state["names"])})
            (self.root / name).write_arrays(state)
        return name

    def finished(self, trial_id: str) -> Outcome | None:
        result = self.trial_file(trial_id, "result.json")
        return result.read_json() if result.is_file() and self.predictions_file(trial_id).is_file() else None

    def outcomes(self, trial_ids: Iterable[str]) -> dict[str, Outcome]:
        """Of those trials that are done, pruned or failed."""
        present = (self.root / "trials").files(".json") | (self.root / "predictions").files(".parquet")

        def read(trial_id: str) -> Outcome | None:
            result, searched, failure = (
                self.trial_file(trial_id, f"{name}.json") for name in ("result", "search", "failure")
            )
            try:
                if result in present and self.predictions_file(trial_id) in present:
                    return result.read_json()
                other = next((file for file in (searched, failure) if file in present), None)
                return other.read_json() if other else None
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
        return pq.ParquetFile(pa.BufferReader(file.read_snapshot())).read(PLANNED.names).to_pylist()

    def write_results(self, table: pa.Table) -> None:
        (self.root / "results.parquet").write_table(table)


def results_table(planned: Sequence[Mapping[str, Any]], outcomes: Mapping[str, Outcome]) -> pa.Table:
    rows = [{**row, **outcomes.get(row["trial_id"], {"status": "pending"})} for row in planned]
    return pa.Table.from_pylist(rows, pa.schema([*PLANNED, *OUTCOME]))


def predictions_table(
    cohort: Cohort, rows: np.ndarray, prediction: np.ndarray, lacks_outcome: np.ndarray | None = None
) -> pa.Table:
    """For a binary label and ids that were not numbered, meds-evaluation's five columns."""
    columns = _label_columns(cohort, rows, lacks_outcome) | cohort.kind.prediction_columns(prediction)
    return pa.table(columns | source_id_column(cohort, rows))


def source_id_column(cohort: Cohort, rows: np.ndarray) -> dict[str, pa.Array]:
    if not cohort.source_ids:
        return {}
    return {"source_id": pa.array(map(cohort.source_ids.get, cohort.subject_id[rows].tolist()), pa.string())}


def _label_columns(cohort: Cohort, rows: np.ndarray, lacks_outcome: np.ndarray | None = None) -> dict[str, Any]:
    return {
        "subject_id": cohort.subject_id[rows],
        "prediction_time": cohort.prediction_time[rows].view("datetime64[us]"),
        **cohort.kind.label_column(cohort.label[rows], lacks_outcome),
    }
