"""Tables with one row per label row of a cohort, as a run writes them."""

import numpy as np
import pyarrow as pa

from cachedsum.data.cohort import Cohort
from cachedsum.data.tables import zone_note


def label_table(cohort: Cohort, rows: np.ndarray, columns: dict[str, pa.Array | np.ndarray]) -> pa.Table:
    """The rows' subjects, times and labels, then these columns, then `source_id` if the ids were numbered."""
    subject_id, time = cohort.subject_id[rows], cohort.prediction_time[rows].view("datetime64[us]")
    labels = {"subject_id": subject_id, "prediction_time": time, **cohort.kind.label_column(cohort.label[rows])}
    source_id = source_id_column(cohort.source_ids, subject_id)
    return pa.table(labels | columns | source_id, metadata=zone_note(cohort.is_utc))


def predictions_table(cohort: Cohort, rows: np.ndarray, prediction: np.ndarray, threshold: float) -> pa.Table:
    """For a binary label and ids that were not numbered, meds-evaluation's five columns."""
    return label_table(cohort, rows, cohort.kind.prediction_columns(prediction, threshold))


def source_id_column(source_ids: dict[int, str], subject_id: np.ndarray) -> dict[str, pa.Array]:
    return {"source_id": pa.array(map(source_ids.get, subject_id.tolist()), pa.string())} if source_ids else {}
