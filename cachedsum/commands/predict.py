"""`cachedsum predict`"""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location, PathLike
from cachedsum.bundle.format import Bundle
from cachedsum.commands import bundle_steps
from cachedsum.data import tables, writer
from cachedsum.data.meds import Dataset
from cachedsum.data.predictions import source_id_column

_REASONS = pa.list_(pa.struct({"reason": pa.string(), "contribution": pa.float64()}))


def predict(
    bundle: PathLike,
    data: PathLike,
    labels: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    splits: PathLike | None = None,
    descriptions: Sequence[PathLike] = (),
    codes: PathLike | None = None,
    summarizer_class: str | None = None,
    explain: bool = False,
    quiet: bool = False,
) -> int:
    """Write a prediction for every label row, or for those of one `split`. Returns how many there are."""
    target, reporter = bundle_steps.check_output("predict", out, data, labels), Reporter(quiet)
    opened, dataset = Bundle.read(Location.parse(bundle), summarizer_class), Dataset.open(Location.parse(data))
    request = bundle_steps.read_request(
        opened, dataset, labels, split, splits, descriptions, codes, reporter, wants_outputs=True
    )
    answered = bundle_steps.apply_bundle(replace(request, extra="reasons" if explain else None), dataset, reporter)
    rows, answers, outputs = answered.rows, answered.answers, answered.outputs(opened)

    given, kind = request.labels, request.labels.kind
    if (lacks_outcome := ~given.has_outcome[rows]).any():
        reporter.note(f"{lacks_outcome.sum():,} label rows have no outcome, and get a null for it.")
    columns = {"subject_id": given.subject_id[rows], "prediction_time": writer.timestamps(given.prediction_time[rows])}
    columns |= kind.label_column(given.value[rows], lacks_outcome)
    columns |= kind.prediction_columns(
        kind.predict(outputs if kind.outputs > 1 else outputs[:, 0]), opened.about.threshold
    )
    columns |= source_id_column(dataset.subject_map().source_ids(given.subject_id), given.subject_id[rows])
    if any(answer.is_empty for answer in answers):  # only then, since meds-evaluation refuses any further column
        columns["empty_history"] = pa.array([answer.is_empty for answer in answers])
    if explain:
        explanations = [answer.explanation for answer in answers]
        columns["base_output"] = pa.array([found and found.base for found in explanations], pa.float64())
        columns["reasons"] = pa.array([found and found.reasons for found in explanations], _REASONS)
    target.write_table(
        pa.table(columns), {bundle_steps.WRITTEN_BY: "predict"} | tables.zone_note(bool(given.time_zone))
    )
    return len(rows)
