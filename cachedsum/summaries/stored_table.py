"""A table of statistics in the cache, beside the excerpts that it is made from and in as many files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cachedsum.base.errors import DamagedFileError
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.data.cohort import Cohort
from cachedsum.data.folds import TaskFold
from cachedsum.data.histories import Histories
from cachedsum.data.windows import WHOLE, Window
from cachedsum.tabular.table import Features, Table, sampled_rows


@dataclass(frozen=True)
class StoredTable:
    task: TaskFold
    kind: type[Features]
    window: Window
    refresh: int
    folder: Location

    @classmethod
    def of(cls, task: TaskFold, histories: Histories, kind: type[Features], window: Window, refresh: int = 0) -> Self:
        key = digest(kind.__name__, kind.version, histories.cohort.history_fingerprint, window, refresh)
        return cls(task, kind, window, refresh, histories.folder / f"table-{key}")

    @property
    def columns_file(self) -> Location:
        return self.folder / "columns.npz"

    def shard_file(self, shard: int) -> Location:
        return self.folder / f"{shard}.npz"

    def choose_columns(self, histories: Mapping[TaskFold, Histories]) -> None:
        cohort = histories[self.task].cohort.at_refreshes(self.refresh)[0]
        sample = replace(histories[self.task], cohort=cohort).take(sampled_rows(cohort))
        self.columns_file.write_arrays(self.kind.fit(sample.each_shard(WHOLE), cohort, self.window).state())

    def features(self) -> Features:
        return self.kind.from_state(self._read(self.columns_file))

    def open(self, cohort: Cohort) -> Table:
        summarised, row_of_label = cohort.at_refreshes(self.refresh)

        def parts() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for shard, rows in summarised.rows_by_shard().items():
                yield rows, self._read(self.shard_file(shard))["statistics"]

        return Table(self.features(), parts, cohort, row_of_label, summarised.has_window(self.window))

    def _read(self, file: Location) -> dict[str, np.ndarray]:
        try:
            return file.read_arrays()
        except DamagedFileError:
            file.delete()  # so that the next run makes it again
            raise


def compute_shard(tables: list[StoredTable], shard: int, histories: Mapping[TaskFold, Histories]) -> None:
    """For tables of one task."""
    of_task = histories[tables[0].task]
    data = of_task.take(np.flatnonzero(of_task.cohort.shard == shard)).load(WHOLE)
    for table in tables:
        statistics = table.features().table(data.at_refreshes(table.refresh), table.window)
        table.shard_file(shard).write_arrays({"statistics": statistics})
