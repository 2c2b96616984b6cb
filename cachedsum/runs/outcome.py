"""What came of a trial."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

import pyarrow as pa

TrialStatus = Literal["pending", "done", "pruned", "failed"]
Point = dict[str, Any]
"""The values that a search drew, by axis."""


@dataclass(frozen=True)
class Columns:
    """Those of `results.parquet`, in order. docs/run-folder.md says what each means."""

    status: TrialStatus
    auroc: float | None = None
    auprc: float | None = None
    accuracy: float | None = None
    loss: float | None = None
    mae: float | None = None
    rmse: float | None = None
    r2: float | None = None
    tuning_auroc: float | None = None
    tuning_mae: float | None = None
    tuning_loss: float | None = None
    epochs: int | None = None
    best_epoch: int | None = None
    train_seconds: float | None = None
    peak_memory_mb: float | None = None
    inference_ms: float | None = None
    inference_kb: float | None = None
    summaries_per_day: float | None = None
    summarised_events_per_day: float | None = None
    stopped_on: str | None = None
    device: str | None = None
    error: str | None = None

    def columns(self) -> dict[str, str | float]:
        """Those that have a value."""
        return {name: getattr(self, name) for name in SCHEMA.names if getattr(self, name) is not None}


_ARROW_TYPES = {float: pa.float64(), int: pa.int64()}
SCHEMA = pa.schema({field.name: _ARROW_TYPES.get(get_args(field.type)[0], pa.string()) for field in fields(Columns)})


@dataclass(frozen=True)
class Outcome(Columns):
    """With what only the trial's own file holds."""

    history: list[dict[str, float | None]] | None = None
    threads: int | None = None
    reads_summary: bool | None = None
    """False if no train row had a summary, so that no weight which reads one was trained."""
    summarizer_file: str | None = None
    oldest_summary_hours: float | None = None
    """Of a scheduled summary: up to which age it can be served."""
    point: Point | None = None
    score: float | None = None
    """Both of a search trial. The score is on `tuning`, and signed so that higher is better."""

    def with_scores(self, scores: dict[str, Any]) -> "Outcome":
        return Outcome(**vars(self) | scores)


PENDING = Outcome("pending")
