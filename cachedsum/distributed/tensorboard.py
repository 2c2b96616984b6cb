"""TensorBoard's curves and HParams table, in place of the bookkeeping that Tune would log."""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.logger import TBXLoggerCallback
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboardX import SummaryWriter
from tensorboardX.summary import hparams

from cachedsum.runs.folder import TEXT_AXES

_CURVES = {name: name.replace("_", "/") for name in ("train_loss", "tuning_loss", "tuning_auroc", "tuning_mae")}
_FINAL = {
    "tuning_auroc": "best/tuning_auroc",
    "tuning_mae": "best/tuning_mae",
    "mae": "held_out/mae",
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
    """It overrides every step. Were it not of this class, Tune would add a logger of its own."""

    def __init__(self, criteria: set[str]) -> None:
        """`criteria` are those of the sweep's kinds of label."""
        super().__init__()
        metrics = criteria | {"auprc"} if "auroc" in criteria else criteria
        unused = {"mae", "auroc", "auprc"} - metrics
        self._final = {key: tag for key, tag in _FINAL.items() if key.removeprefix("tuning_") not in unused}
        self._writers: dict[Trial, SummaryWriter] = {}

    def log_trial_start(self, trial: Trial) -> None:
        """The file is begun with the first result, so that a trial which never ran leaves no empty row."""

    def _new_writer(self, trial: Trial) -> SummaryWriter:
        trial.init_local_path()
        writer = SummaryWriter(trial.local_path)
        # TensorBoard takes its columns from any one trial and hides rows with a gap, so every trial has them all.
        values = {key: value for key, value in trial.config.items() if key not in ("run_folder", "max_events")}
        if values["fold"] is None:
            del values["fold"]
        values = {
            key: value if value is not None else "none" if key in TEXT_AXES else 0 for key, value in values.items()
        }
        experiment, *session = hparams(values, dict.fromkeys(self._final.values()))
        _show_axes_first(experiment.value[0].metadata.plugin_data)
        for summary in (experiment, *session):
            writer.file_writer.add_summary(summary)
        return writer

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        writer = self._writers[trial] = self._writers.get(trial) or self._new_writer(trial)
        points = [(_CURVES, epoch, epoch["epoch"]) for epoch in result["new_epochs"]]
        if "status" in result:
            points.append((self._final, result, result.get("epochs")))
        for tags, figures, step in points:
            for key, tag in tags.items():
                if figures.get(key) is not None:
                    writer.add_scalar(tag, figures[key], step)
        writer.flush()

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        if writer := self._writers.pop(trial, None):
            writer.close()
