"""Writing a MEDS root, for the importers and the synthetic cohort."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from cachedsum.base.storage import Location
from cachedsum.data.label_kinds import Binary, LabelKind
from cachedsum.data.tables import STATIC

MEDS_VERSION = "0.4.1"
ATTRIBUTES_FILE = "metadata/attributes.parquet"
"""What is known of subjects beside their events. No model reads it."""


@contextmanager
def all_or_nothing(root: Location) -> Iterator[None]:
    """For writing into an empty root. Half a data set would look like a whole one."""
    root.keep_from_uploads()
    try:
        yield
    except BaseException:
        for file in root.files():
            file.delete()
        raise


def timestamps(microseconds: np.ndarray, zone: str | None = None) -> pa.Array:
    return pa.array(microseconds, pa.timestamp("us", zone), mask=microseconds == STATIC)


def write_events(
    file: Location,
    subject: np.ndarray,
    time: np.ndarray,
    code: pa.Array,
    value: np.ndarray,
    text: pa.Array | None = None,
    notes: Mapping[str, str] | None = None,
) -> None:
    columns = {
        "subject_id": pa.array(subject, pa.int64()),
        "time": timestamps(time),
        "code": code,
        "numeric_value": pa.array(value.astype(np.float32), from_pandas=True),
    }
    if text is not None:
        columns["text_value"] = text
    # Without Arrow's own schema, dictionary-encoded codes read back as the plain strings that MEDS asks for.
    options = {"use_dictionary": ["subject_id", "code", "text_value"], "write_statistics": ["subject_id", "time"]}
    file.write_table(pa.table(columns), notes, store_schema=False, compression="zstd", **options)


def write_labels(
    root: Location,
    task: str,
    subject: np.ndarray,
    time: np.ndarray,
    value: np.ndarray,
    kind: LabelKind | None = None,
    notes: Mapping[str, str] | None = None,
) -> None:
    columns = {
        "subject_id": pa.array(subject, pa.int64()),
        "prediction_time": timestamps(time),
        **(kind or Binary()).label_column(np.asarray(value)),
    }
    (root / "labels" / task / "0.parquet").write_table(pa.table(columns), notes)


def write_metadata(root: Location, descriptions: Mapping[str, str | None], about: Mapping[str, str]) -> None:
    """Call it last: dataset.json marks the root as complete."""
    codes = {
        "code": pa.array(descriptions, pa.string()),
        "description": pa.array(descriptions.values(), pa.string()),
        "parent_codes": pa.nulls(len(descriptions), pa.list_(pa.string())),
    }
    (root / "metadata/codes.parquet").write_table(pa.table(codes))
    (root / "metadata/dataset.json").write_json({"etl_name": "cachedsum", "meds_version": MEDS_VERSION, **about})


def written_metadata(root: Location) -> dict[str, str]:
    """The content of dataset.json, if cachedsum wrote it."""
    try:
        about = (root / "metadata/dataset.json").read_json()
        return about if about["etl_name"] == "cachedsum" else {}
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return {}
