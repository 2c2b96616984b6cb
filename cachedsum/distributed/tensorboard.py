"""TensorBoard's curves and HParams table, in place of the bookkeeping that Tune would log."""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.logger import TBXLoggerCallback
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboardX.summary import hparams

_CURVES = {"train_loss": "train/loss", "tuning_loss": "tuning/loss", "tuning_auroc": "tuning/auroc"}
_FINAL = {
    "tuning_auroc": "best/tuning_auroc",
    "auroc": "held_out/auroc",
    "auprc": "held_out/auprc",
    "loss": "held_out/loss",
    "epochs": "cost/epochs",
    "train_seconds": "cost/train_seconds",
    "peak_memory_mb": "cost/peak_memory_mb",
}


def _show_axes_first(plugin_data: Any) -> None:
    """TensorBoard opens with five columns: those that are marked as differing, then the others by name."""
    content = HParamsPluginData.FromString(plugin_data.content)
    for column in content.experiment.hparam_infos:
        column.differs = column.name in ("arm", "N", "S", "integration", "source")
    plugin_data.content = content.SerializeToString()


class TensorBoardLogger(TBXLoggerCallback):
    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        if trial not in self._trial_writer:
            self.log_trial_start(trial)
        writer = self._trial_writer[trial]
        if not self._trial_result[trial]:
            # TensorBoard takes its columns from any one trial and hides rows with a gap, so every trial has them all.
            values = {key: value for key, value in trial.config.items() if key != "run_folder"}
            values = {key: value if value is not None else 0 if key == "S" else "none" for key, value in values.items()}
            experiment, *session = hparams(values, dict.fromkeys(_FINAL.values()))
            _show_axes_first(experiment.value[0].metadata.plugin_data)
            for summary in (experiment, *session):
                writer.file_writer.add_summary(summary)
            self._trial_result[trial] = values
        points = [(_CURVES, record, record["epoch"]) for record in result["new_epochs"]]
        for tags, record, step in points + [(_FINAL, result, result.get("epochs"))] * ("status" in result):
            for key, tag in tags.items():
                if record.get(key) is not None:
                    writer.add_scalar(tag, record[key], step)
        writer.flush()

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        self._trial_result[trial] = {}  # or the base class would write hyperparameters of its own
        super().log_trial_end(trial, failed)
