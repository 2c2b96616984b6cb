"""The Ray cluster of one command. A command with nothing left to do never starts it, and so never imports Ray."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location
from cachedsum.config.sweep import Resources
from cachedsum.encoder.language_model import is_folder
from cachedsum.runs.open_sweep import OpenSweep

if TYPE_CHECKING:
    from cachedsum.distributed.stages import Workers


class Cluster(ExitStack):
    def __init__(self, resources: Resources, address: str | None, reporter: Reporter) -> None:
        super().__init__()
        self.reporter, self._resources, self._address = reporter, resources, address
        self._read: dict[str, Location] = {}
        self._written: dict[str, Location] = {}
        self._workers: Workers | None = None

    @classmethod
    def for_sweep(cls, opened: OpenSweep, address: str | None, reporter: Reporter, out: Location | None = None) -> Self:
        """Its workers will have to see the sweep's files."""
        cluster = cls(opened.sweep.resources, address, reporter)
        models = [
            Location(settings.model)
            for settings in opened.sweep.summarizers.values()
            if settings.model and is_folder(settings.model)
        ]
        cluster._read = {"`data`": opened.dataset.shards[0].file} | {
            f"The model {model.name}": model for model in models
        }
        cluster._written = {"`cache`": opened.cache} | ({"--out": out} if out else {})
        return cluster

    def start(self) -> "Workers":
        """Starts or joins Ray, unless that has been done, and checks that the work can run there."""
        if self._workers is None:
            from cachedsum.distributed import checks, session, stages

            is_private = self.enter_context(session.ray_session(self._address))
            self._workers = stages.Workers(
                checks.find_hardware(self._resources, is_private, self.reporter), self.reporter
            )
            checks.check_paths(self._read, self._written, self._workers.hardware)
        return self._workers
