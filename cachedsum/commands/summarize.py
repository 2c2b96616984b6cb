"""`cachedsum summarize`"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location, PathLike
from cachedsum.bundle.format import Bundle
from cachedsum.commands import bundle_steps
from cachedsum.data import tables, writer
from cachedsum.data.meds import Dataset
from cachedsum.data.predictions import source_id_column
from cachedsum.data.windows import last_refresh, next_refresh


def summarize(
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
    quiet: bool = False,
) -> int:
    """The offline step alone: write a row for `Predictor.predict` per label row. Returns how many there are."""
    target, reporter = bundle_steps.check_output("summarize", out, data, labels), Reporter(quiet)
    opened, dataset = Bundle.read(Location.parse(bundle), summarizer_class), Dataset.open(Location.parse(data))
    request = bundle_steps.read_request(
        opened, dataset, labels, split, splits, descriptions, codes, reporter, wants_outputs=False
    )
    rows, answers, _ = bundle_steps.apply_bundle(request, dataset, reporter)

    given, zone = request.labels, "UTC" if request.labels.time_zone else None
    columns = {
        "subject_id": given.subject_id[rows],
        "prediction_time": writer.timestamps(given.prediction_time[rows]),
        "summary": pa.array([answer.summary for answer in answers], pa.list_(pa.float32())),
        # With its zone, so that the predictor can refuse local times that lack theirs.
        "previous_time": writer.timestamps(np.array([answer.previous_time for answer in answers]), zone),
        "trial_id": pa.repeat(opened.about.trial.trial_id, len(rows)),
        "tail_check": pa.array([answer.tail_check for answer in answers], pa.int64()),
    }
    if opened.about.is_live:
        columns["state"] = pa.array([answer.state for answer in answers], pa.large_binary())
    if opened.refresh:
        for name, refresh in [("refresh_time", last_refresh), ("next_refresh_time", next_refresh)]:
            columns[name] = writer.timestamps(refresh(given.prediction_time[rows], opened.refresh), zone)
    columns |= source_id_column(dataset.subject_map().source_ids(given.subject_id), given.subject_id[rows])
    target.write_table(pa.table(columns), {bundle_steps.WRITTEN_BY: "summarize"} | tables.zone_note(bool(zone)))
    return len(rows)
