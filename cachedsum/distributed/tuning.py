"""Running trials with Ray Tune."""

import pickle
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.search import BasicVariantGenerator

from cachedsum.config import Resources
from cachedsum.data.cohort import TaskData
from cachedsum.distributed import stages
from cachedsum.distributed.hardware import Hardware
from cachedsum.distributed.session import environment
from cachedsum.distributed.tensorboard import TensorBoardLogger
from cachedsum.errors import CachedsumError, explain
from cachedsum.progress import Reporter, Stage
from cachedsum.runs import workload
from cachedsum.runs.folder import RESULTS, Outcome, RunFolder
from cachedsum.runs.ledger import Ledger
from cachedsum.runs.study import Plan
from cachedsum.runs.trials import Trial
from cachedsum.summaries.cache import CacheIndex

_SIGNS_OF_LIFE_PER_STALL = 5
_REPORT_INTERVAL_SECONDS = 1
_NOTICING_SECONDS = 45
_TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbose=0
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


@dataclass(frozen=True)
class _Shared:
    """What every trial is given. The large parts stay in the object store, one copy per node."""

    trials: "ray.ObjectRef[dict[str, Trial]]"
    data: dict[str, "ray.ObjectRef[TaskData]"]
    summaries: dict[str, tuple[str, "ray.ObjectRef[CacheIndex]"]]
    """By summarizer: its kind, and where its vectors are."""
    folder: RunFolder
    device: str
    resources: Resources
    session: str


class _Reports:
    """Tune makes a trial wait for the driver at each report, so epochs that take under a second go together."""

    def __init__(self, stall_minutes: float) -> None:
        self._silence = stall_minutes * 60 / _SIGNS_OF_LIFE_PER_STALL
        self._epochs: list[dict[str, Any]] = []
        self._sent_at = time.monotonic()

    def on_epoch(self, record: dict[str, Any]) -> None:
        self._epochs.append(record)
        if time.monotonic() - self._sent_at > _REPORT_INTERVAL_SECONDS:
            self.send(record)

    def on_step(self) -> None:
        if time.monotonic() - self._sent_at > self._silence:  # so that a long epoch is not taken for a hang
            self.send({})

    def send(self, metrics: dict[str, Any]) -> None:
        tune.report(metrics | {"new_epochs": self._epochs})
        self._epochs, self._sent_at = [], time.monotonic()


def _trainable(config: dict[str, Any], shared: _Shared) -> None:
    trial_id, reports = config["trial_id"], _Reports(shared.resources.stall_minutes)
    try:
        # A worker can be lost after it has stored its result, and before Tune has heard of it.
        outcome = shared.folder.finished(trial_id) or _train(ray.get(shared.trials)[trial_id], shared, reports)
    except Exception as error:
        if not (message := explain(error)):
            raise  # Tune tries again in a new process
        if isinstance(error, OSError):  # storage has failed, and would fail every other trial after its training
            return reports.send({"stop_run": message})
        outcome = {"status": "failed", "error": message}
    reports.send({key: value for key, value in outcome.items() if key in RESULTS.names})


def _train(trial: Trial, shared: _Shared, reports: _Reports) -> Outcome:
    import torch

    from cachedsum.model.training import Listener
    from cachedsum.runs import execution

    torch.set_num_threads(shared.resources.cpus_per_trial)
    data, summaries = ray.get(shared.data[trial.task]), None
    if trial.summarizer:
        kind, index = shared.summaries[trial.summarizer]
        summaries = execution.load_summaries(trial, kind, data, ray.get(index), shared.session)
    listener = Listener(reports.on_epoch, reports.on_step)
    cuda_graphs = shared.resources.cuda_graphs and shared.device == "cuda"
    try:
        return execution.run_trial(trial, data, summaries, shared.folder, shared.device, listener, cuda_graphs)
    finally:
        torch.cuda.empty_cache()


def _last_error(trial: TuneTrial) -> BaseException | None:
    """From the file that this process has just written. Tune's own accessor reads the run folder, which lags."""
    file = trial.pickled_error_file
    return pickle.loads(Path(file).read_bytes()) if file else None


class _Monitor(tune.Callback):
    """On the driver: passes outcomes on, shows progress and stops a sweep that has stalled."""

    def __init__(
        self,
        stage: Stage,
        work: dict[str, float],
        max_epochs: int,
        hardware: Hardware,
        ledger: Ledger,
    ) -> None:
        self._stage, self._work_left, self._hardware = stage, dict(work), hardware
        self._epoch_work = {trial_id: whole / max_epochs for trial_id, whole in work.items()}
        self._ledger, self._stop_because = ledger, ""
        self._last_advance = time.monotonic()
        self._same_loss_until: dict[str, float] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks into the run folder, and never needs this one back

    def on_trial_result(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: Any, **_: Any) -> None:
        self._last_advance, trial_id = time.monotonic(), trial.config["trial_id"]
        if "stop_run" in result:
            self._stop_because = result["stop_run"]
        elif "status" in result:
            self._finish(trial_id, {key: result[key] for key in RESULTS.names[1:] if key in result})
        elif trial_id in self._work_left:
            work = min(self._epoch_work[trial_id] * len(result["new_epochs"]), self._work_left[trial_id])
            self._work_left[trial_id] -= work
            self._stage.advance(0, work)

    def on_trial_recover(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        """Until Ray has noticed that a node is dead, Tune sends the trial back there. That is one loss, not many."""
        if not isinstance(_last_error(trial), ray.exceptions.RayActorError):
            return
        if time.monotonic() < self._same_loss_until.get(trial.trial_id, 0):
            trial.run_metadata.num_failures = max(trial.num_failures - 1, 0)
        else:
            self._same_loss_until[trial.trial_id] = time.monotonic() + _NOTICING_SECONDS

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        error = _last_error(trial)
        if isinstance(error, ray.exceptions.RayTaskError):
            message = f"{type(error.cause).__name__}: {error.cause!s:.300} (traceback: tune/*/{trial}_*/error.txt)"
        else:
            message = stages.lost_worker(error)
        self._finish(trial.config["trial_id"], {"status": "failed", "error": message})

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **_: Any) -> None:
        if self._stop_because:  # raised here, where Tune does not take it for one trial's error
            raise CachedsumError(self._stop_because)
        self._ledger.save_now_and_then()
        self._stage.advance()
        if time.monotonic() - self._last_advance > self._hardware.wanted.stall_minutes * 60:
            raise self._hardware.stalled("Training")

    def _finish(self, trial_id: str, outcome: Outcome) -> None:
        if trial_id in self._work_left:
            self._ledger.add_outcome(trial_id, outcome)
            self._stage.advance(1, self._work_left.pop(trial_id))


def run_trials(
    plan: Plan,
    trials: list[Trial],
    data: dict[str, TaskData],
    indexes: dict[str, CacheIndex],
    ledger: Ledger,
    hardware: Hardware,
    reporter: Reporter,
) -> tune.ResultGrid:
    """Run these trials under a new Tuner, the longest first. Tune also returns normally after Ctrl-C."""
    sweep, folder = plan.study.sweep, ledger.folder
    resources = sweep.resources
    work = {trial.trial_id: workload.trial_cost(trial, plan.cohorts[trial.task]) for trial in trials}
    trials = sorted(trials, key=lambda trial: -work[trial.trial_id])
    names = {trial.trial_id: trial.name for trial in trials}
    shares = {trial.trial_id: workload.gpu_share(trial, plan.cohorts[trial.task], resources) for trial in trials}
    on_gpu, cpus = hardware.reserves_gpus, resources.cpus_per_trial
    shared = _Shared(
        ray.put({trial.trial_id: trial for trial in trials}),
        {task: ray.put(data.pop(task)) for task in list(data)},
        {name: (sweep.summarizers[name].kind, ray.put(index)) for name, index in indexes.items()},
        folder,
        hardware.device,
        resources,
        uuid.uuid4().hex,
    )
    trainable = tune.with_resources(
        tune.with_parameters(_trainable, shared=shared),
        lambda config: tune.PlacementGroupFactory([{"CPU": cpus, "GPU": shares[config["trial_id"]] if on_gpu else 0}]),
    )
    common = sweep.training.model_dump() | sweep.model.model_dump() | {"run_folder": str(folder.root)}
    configs = [{"trial_id": trial.trial_id, **trial.axes(), **common} for trial in trials]
    concurrency = min(hardware.slots(cpus, min(shares.values())), len(trials))
    experiments = folder.root / "tune"
    experiments.make_private_folder()

    with (
        reporter.stage("Training trials", len(trials), sum(work.values())) as stage,
        environment(_TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(concurrency)}),
    ):
        monitor = _Monitor(stage, work, sweep.training.max_epochs, hardware, ledger)
        return tune.Tuner(
            trainable,
            param_space={key: tune.choice(list({config[key] for config in configs})) for key in configs[0]},
            tune_config=tune.TuneConfig(
                search_alg=BasicVariantGenerator(points_to_evaluate=configs),
                num_samples=len(configs),
                reuse_actors=True,
                trial_name_creator=lambda trial: names[trial.config["trial_id"]],
                trial_dirname_creator=lambda trial: f"{names[trial.config['trial_id']]}_{trial.config['trial_id'][:6]}",
            ),
            run_config=tune.RunConfig(
                name=f"{datetime.now(UTC):%Y%m%d-%H%M%S}",
                storage_path=experiments.path,
                storage_filesystem=experiments.filesystem,
                failure_config=tune.FailureConfig(max_failures=stages.RETRIES),
                callbacks=[monitor, TensorBoardLogger()],
                verbose=0,
            ),
        ).fit()
