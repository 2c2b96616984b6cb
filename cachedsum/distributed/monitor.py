"""The driver's side of running trials: it passes outcomes on, shows progress and stops a sweep that has stalled."""

import time
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from cachedsum.base.errors import CachedsumError, without_patient_data
from cachedsum.base.progress import Progress
from cachedsum.distributed import ray_internals, stages
from cachedsum.distributed.hardware import Hardware
from cachedsum.runs.outcome import SCHEMA, Outcome
from cachedsum.runs.record import RunRecord

_NOTICING_SECONDS = 45


class Monitor(tune.Callback):
    def __init__(self, progress: Progress, work: dict[str, float], hardware: Hardware, record: RunRecord) -> None:
        self._progress, self._work, self._work_left, self._hardware = progress, work, dict(work), hardware
        self._record, self._stop_because = record, ""
        self._last_advance = time.monotonic()
        self._same_loss_until: dict[str, float] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks into the run folder, and never needs this one back

    def on_trial_result(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: Any, **_: Any) -> None:
        self._last_advance, trial_id = time.monotonic(), trial.config["trial_id"]
        if "stop_run" in result:
            self._stop_because = result["stop_run"]
        elif "status" in result:
            self.finish(trial_id, Outcome(**{name: result[name] for name in SCHEMA.names if name in result}))
        elif trial_id in self._work_left and result["new_epochs"]:
            work = self._work[trial_id] * len(result["new_epochs"]) / trial.config["max_epochs"]
            self._progress.advance(0, work := min(work, self._work_left[trial_id]))
            self._work_left[trial_id] -= work

    def on_trial_recover(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        """Until Ray has noticed that a node is dead, Tune sends the trial back there. That is one loss, not many.

        Ray has several errors for it, so only an exception in the trial's own code always counts.
        """
        if isinstance(ray_internals.last_error(trial), ray.exceptions.RayTaskError):
            return
        if time.monotonic() < self._same_loss_until.get(trial.trial_id, 0):
            ray_internals.forgive_one_failure(trial)
        else:
            self._same_loss_until[trial.trial_id] = time.monotonic() + _NOTICING_SECONDS

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        error = ray_internals.last_error(trial)
        if isinstance(error, ray.exceptions.RayTaskError):
            message = f"{without_patient_data(error.cause)} (traceback: tune/*/{trial}_*/error.txt)"
        else:
            message = stages.lost_worker(error)
        self.finish(trial.config["trial_id"], Outcome("failed", error=message))

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **_: Any) -> None:
        if self._stop_because:  # raised here, where Tune does not take it for one trial's error
            raise CachedsumError(self._stop_because)
        self._record.save_now_and_then()
        self._progress.advance()
        if time.monotonic() - self._last_advance > self._hardware.wanted.stall_minutes * 60:
            raise self._hardware.stalled("Training")

    def finish(self, trial_id: str, outcome: Outcome) -> None:
        """Only a trial's first outcome counts."""
        if trial_id in self._work_left:
            self._record.add_outcome(trial_id, outcome)
            self._progress.advance(1, self._work_left.pop(trial_id))
