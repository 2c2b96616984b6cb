"""Running trials with Ray Tune."""

import uuid
from datetime import UTC, datetime
from typing import Any

import ray
from ray import tune
from ray.tune.search import BasicVariantGenerator

from cachedsum.data.cohort import TaskData
from cachedsum.data.folds import TaskFold
from cachedsum.distributed import stages
from cachedsum.distributed.monitor import Monitor
from cachedsum.distributed.session import environment
from cachedsum.distributed.tensorboard import TensorBoardLogger
from cachedsum.distributed.trainable import Shared, trainable
from cachedsum.runs import costs
from cachedsum.runs.record import RunRecord
from cachedsum.runs.trials import Trial
from cachedsum.summaries.store import SummaryStore

_TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbose=0
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


class TrialRunner:
    """Starts a new Tuner for each set of trials. Tune also returns normally after Ctrl-C."""

    def __init__(
        self,
        workers: stages.Workers,
        record: RunRecord,
        data: dict[TaskFold, TaskData],
        stores: dict[str, SummaryStore],
    ) -> None:
        """Empties `data`, so that the driver holds no second copy of it."""
        self.hardware, self.reporter, self.record, self.plan = workers.hardware, workers.reporter, record, record.plan
        shared_data = {task: ray.put(data.pop(task)) for task in list(data)}
        shared_stores = {name: ray.put(store) for name, store in stores.items()}
        tables = {task: self.plan.history_table(task) for task in shared_data}
        device, resources = self.hardware.device, self.hardware.wanted
        self.shared = Shared(shared_data, shared_stores, tables, record.folder, device, resources, uuid.uuid4().hex)

    def gpu_share(self, trial: Trial) -> float:
        return costs.gpu_share(trial, self.plan.cohorts[trial.task_fold], self.shared.resources)

    def slots(self, gpu_share: float) -> int:
        return self.hardware.slots(self.shared.resources.cpus_per_trial, gpu_share)

    def run_trials(self, trials: list[Trial]) -> tune.ResultGrid:
        """The longest go first."""
        work = {trial.trial_id: costs.trial_cost(trial, self.plan.cohorts[trial.task_fold]) for trial in trials}
        trials = sorted(trials, key=lambda trial: -work[trial.trial_id])
        configs = [trial.row() | {"run_folder": str(self.record.folder.root)} for trial in trials]
        shares = {trial.trial_id: self.gpu_share(trial) for trial in trials}
        with self.reporter.progress("Training trials", len(trials), sum(work.values())) as progress:
            return self.fit(
                Monitor(progress, work, self.hardware, self.record),
                shares,
                min(self.slots(min(shares.values())), len(trials)),
                {key: tune.choice(list({config[key] for config in configs})) for key in configs[0]},
                search_alg=BasicVariantGenerator(points_to_evaluate=configs),
            )

    def fit(
        self, monitor: Monitor, shares: dict[str, float], concurrency: int, space: dict[str, Any], **options: Any
    ) -> tune.ResultGrid:
        """One trial for each id in `shares`, which gives its part of a GPU."""
        on_gpu, cpus = self.hardware.reserves_gpus, self.shared.resources.cpus_per_trial
        experiments = self.record.folder.root / "tune"
        experiments.make_private_folder()
        criteria = {cohort.kind.criterion for cohort in self.plan.cohorts.values()}
        with environment(_TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(concurrency)}):
            return tune.Tuner(
                tune.with_resources(
                    tune.with_parameters(trainable, shared=self.shared),
                    lambda config: tune.PlacementGroupFactory(
                        [{"CPU": cpus, "GPU": shares[config["trial_id"]] if on_gpu else 0}]
                    ),
                ),
                param_space=space,
                tune_config=tune.TuneConfig(
                    num_samples=len(shares),
                    reuse_actors=True,
                    trial_name_creator=lambda trial: Trial.from_row(trial.config).name,
                    trial_dirname_creator=lambda trial: (
                        f"{Trial.from_row(trial.config).name}_{trial.config['trial_id'][:6]}"
                    ),
                    **options,
                ),
                run_config=tune.RunConfig(
                    name=f"{datetime.now(UTC):%Y%m%d-%H%M%S}",
                    storage_path=experiments.path,
                    storage_filesystem=experiments.filesystem,
                    failure_config=tune.FailureConfig(max_failures=stages.RETRIES),
                    callbacks=[monitor, TensorBoardLogger(criteria)],
                    verbose=0,
                ),
            ).fit()
