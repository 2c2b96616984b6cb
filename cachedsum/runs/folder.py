"""The run folder, which is all that `analysis` sees of a sweep. docs/run-folder.md describes its format."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cachedsum.base.errors import InputError
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location, PathLike
from cachedsum.config.sweep import Architecture, Sweep, Training
from cachedsum.data.cohort import Cohort
from cachedsum.data.descriptions import Described
from cachedsum.data.excerpt import unpack_texts
from cachedsum.data.predictions import label_table, source_id_column
from cachedsum.data.splits import HELD_OUT, SPLITS
from cachedsum.runs.outcome import PENDING, SCHEMA, Outcome
from cachedsum.runs.trials import AXES, Row, safe_name
from cachedsum.summaries.summarizer import State, Summarizer

if TYPE_CHECKING:
    from analysis.manifest import Manifest

FORMAT_VERSION = 3
TEXT_AXES = ("task", "arm", "summarizer", "integration", "source", "stage")
PLANNED = pa.schema(
    {"trial_id": pa.string()}
    | {axis: pa.string() if axis in TEXT_AXES else pa.int64() for axis in AXES}
    | {name: pa.float64() for name, value in (*Training(), *Architecture()) if isinstance(value, float)}
    | {"refresh_hours": pa.float64(), "number": pa.int64()}
)


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @classmethod
    def of(cls, sweep: Sweep, out: PathLike | None) -> Self:
        return cls(Location.parse(out or f"runs/{safe_name(sweep.name)}"))

    def manifest(self) -> "Manifest | None":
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

    def manifest_of(self, sweep: Sweep) -> "Manifest | None":
        """The manifest, if the sweep has run here before. Refuses a folder that holds anything else."""
        manifest = self.manifest()
        if manifest and manifest["sweep"]["name"] != sweep.name:
            raise InputError(f"{self.root} belongs to the sweep `{manifest['sweep']['name']}`. Choose another --out.")

        def is_foreign(child: Location) -> bool:
            return not child.name.startswith(".") and not f"{sweep.cache}/".startswith(f"{child}/")

        if not manifest and (self.root.is_file() or any(map(is_foreign, self.root.children()))):
            raise InputError(f"{self.root} is not a run folder, and not empty. Choose another --out.")
        return manifest

    def write_manifest(self, manifest: "Manifest") -> None:
        (self.root / "run.json").write_json(manifest)
        self.root.keep_from_uploads()
        if self.root.is_local and os.stat(self.root.path).st_uid == os.getuid():
            os.chmod(self.root.path, 0o700)

    def write_task(self, cohort: Cohort, described: Described) -> None:
        folder = self.root / "tasks" / cohort.fingerprint
        held_out = cohort.rows(HELD_OUT)
        held_out_table = label_table(cohort, held_out, {"history_length": cohort.length[held_out]})
        (folder / "held_out.parquet").write_table(held_out_table)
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
        if profile := cohort.profile:
            vocabulary["is_static"] = profile.is_static
            for split, subjects, quartiles in zip(SPLITS, profile.subjects, profile.quartiles, strict=True):
                vocabulary |= {f"{split}_subjects": subjects, f"{split}_quartiles": quartiles.tolist()}
        (folder / "vocabulary.parquet").write_table(pa.table(vocabulary).filter(cohort.is_known))

    def write_attributes(self, cohort: Cohort, attributes: pa.Table | None) -> None:
        file = self.root / "tasks" / cohort.fingerprint / "attributes.parquet"
        if attributes:
            file.write_table(attributes)

    def write_splits(self, whole_cohort: Cohort, fingerprint: str) -> None:
        """Splits that the data does not have, as `predict --splits` takes them."""
        subjects, first = np.unique(whole_cohort.subject_id, return_index=True)
        ids = source_id_column(whole_cohort.source_ids, subjects).get("source_id", subjects)
        table = pa.table({"subject_id": ids, "split": pa.array(SPLITS).take(whole_cohort.split[first])})
        (self.root / "tasks" / fingerprint / "splits.parquet").write_table(table)

    def vocabulary(self, fingerprint: str) -> pa.Table:
        return pq.ParquetFile(
            pa.BufferReader((self.root / "tasks" / fingerprint / "vocabulary.parquet").read_bytes())
        ).read()

    def trial_file(self, trial_id: str, name: str) -> Location:
        return self.root / "trials" / trial_id / name

    def predictions_file(self, trial_id: str) -> Location:
        return self.root / "predictions" / f"{trial_id}.parquet"

    def record(self, trial_id: str, outcome: Outcome) -> None:
        """For a finished trial call it last: `result.json` is what marks it as finished."""
        name = "search" if outcome.point is not None else "result" if outcome.status == "done" else "failure"
        content = {key: value for key, value in vars(outcome).items() if value is not None}
        self.trial_file(trial_id, f"{name}.json").write_json(content)

    def write_summarizer(self, summarizer: Summarizer, state: State) -> str:
        """Keep what a summarizer fitted, once for all its trials. Returns its path in the run."""
        name = f"summarizers/{digest(list(state), *state.values())}.npz"
        if not (self.root / name).is_file():
            if "names" in state:
                (self.root / name.replace(".npz", ".json")).write_json({"dimensions": unpack_texts(state["names"])})
            summarizer.save(state, self.root / name)
        return name

    def finished(self, trial_id: str) -> Outcome | None:
        result = self.trial_file(trial_id, "result.json")
        is_whole = result.is_file() and self.predictions_file(trial_id).is_file()
        return Outcome(**result.read_json()) if is_whole else None

    def outcomes(self, trial_ids: Iterable[str]) -> dict[str, Outcome]:
        """Of those trials that are done, pruned or failed."""
        present = (self.root / "trials").files(".json") | (self.root / "predictions").files(".parquet")

        def read(trial_id: str) -> Outcome | None:
            result, searched, failure = (
                self.trial_file(trial_id, f"{name}.json") for name in ("result", "search", "failure")
            )
            try:
                if result in present and self.predictions_file(trial_id) in present:
                    return Outcome(**result.read_json())
                other = next((file for file in (searched, failure) if file in present), None)
                return Outcome(**other.read_json()) if other else None
            except FileNotFoundError:  # a driver has just begun to retry the trial
                return None

        trial_ids = list(trial_ids)
        with ThreadPoolExecutor(1 if self.root.is_local else 16) as pool:
            return {key: found for key, found in zip(trial_ids, pool.map(read, trial_ids), strict=True) if found}

    def planned(self) -> list[Row]:
        """The id and the axes of each trial in the current plan."""
        file = self.root / "results.parquet"
        if not file.is_file():
            raise InputError(f"{self.root} is not a run folder: it has no results.parquet. Give the --out of a run.")
        rows = pq.ParquetFile(pa.BufferReader(file.read_snapshot())).read(PLANNED.names).to_pylist()
        return [{"refresh_hours": row["summarizer"] and 0.0, "fold": None} | row for row in rows]  # earlier formats

    def write_results(self, table: pa.Table) -> None:
        (self.root / "results.parquet").write_table(table)


def results_table(planned: Sequence[Row], outcomes: Mapping[str, Outcome]) -> pa.Table:
    rows = [row | outcomes.get(row["trial_id"], PENDING).columns() for row in planned]
    return pa.Table.from_pylist(rows, pa.schema([*PLANNED, *SCHEMA]))
