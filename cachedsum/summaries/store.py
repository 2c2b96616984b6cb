"""One summarizer's place in the cache: its encoded texts, if it has a language model, and its stored summaries."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from cachedsum.base.errors import DamagedFileError, unseen
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.data.cohort import TaskData
from cachedsum.data.folds import TaskFold
from cachedsum.data.histories import Histories
from cachedsum.data.windows import Window
from cachedsum.encoder.passages import Passages
from cachedsum.summaries.cache import CacheIndex, TextCache
from cachedsum.summaries.from_table import FromTable
from cachedsum.summaries.stored_table import StoredTable
from cachedsum.summaries.summarizer import State, Summarizer

FORMAT_VERSION = 1


class Need(NamedTuple):
    """The summaries that one or more trials read."""

    task: TaskFold
    window: Window
    seed: int
    refresh: int = 0
    """The period, in microseconds."""


@dataclass(frozen=True)
class SummaryStore:
    summarizer: Summarizer
    cache: Location
    encoded: CacheIndex | None = None
    """Where its texts' vectors are, once they have all been encoded."""

    @property
    def texts(self) -> TextCache | None:
        model = self.summarizer.language_model
        return TextCache(self.cache, model) if model else None

    @property
    def folder(self) -> Location:
        return self.cache / f"vectors-v{FORMAT_VERSION}" / self.summarizer.key

    def need(self, task: TaskFold, window: Window, seed: int, refresh: int = 0) -> Need:
        return Need(task, window, seed if self.summarizer.uses_labels else 0, refresh)

    def passages(self, data: Mapping[TaskFold, TaskData], needs: Iterable[Need]) -> list[Passages]:
        """Per task and refresh period."""
        windows: dict[tuple[TaskFold, int], dict[Window, None]] = {}
        for need in needs:
            windows.setdefault((need.task, need.refresh), {})[need.window] = None
        return [
            self.summarizer.passages(data[task].at_refreshes(refresh), list(wanted))
            for (task, refresh), wanted in windows.items()
        ]

    def table(self, histories: Mapping[TaskFold, Histories], need: Need) -> StoredTable | None:
        """The statistics that these summaries are made from, if they are."""
        if not isinstance(self.summarizer, FromTable):
            return None
        return StoredTable.of(need.task, histories[need.task], self.summarizer.features, need.window, need.refresh)

    def file(self, data: TaskData, need: Need) -> Location:
        hashes = self.summarizer.data_hashes(data.cohort, data.descriptions)
        schedule = [need.refresh] if need.refresh else []  # stored names have none
        return self.folder / f"{digest(self.summarizer.key, hashes, need.window, need.seed, *schedule)}.npz"

    def files(self, data: Mapping[TaskFold, TaskData], needs: Iterable[Need]) -> dict[Location, Need]:
        """Tasks that have the same histories can share a file."""
        return {self.file(data[need.task], need): need for need in needs if self.summarizer.is_stored}

    def begin(self) -> None:
        """Before workers write. What it notes is shown by `cachedsum cache`."""
        entries = {self.folder: {"summarizer": self.summarizer.about}} if self.summarizer.is_stored else {}
        for folder, about in (entries | ({self.texts.folder: asdict(self.texts.model)} if self.texts else {})).items():
            folder.parent.keep_from_uploads()
            (folder / "about.json").write_json(about)

    def check_visible(self) -> None:
        """On a worker, after `begin`. A node that lacks the mount would write to its own disk."""
        if not ((self.texts or self).folder / "about.json").is_file():
            raise unseen(self.cache)

    def compute(self, need: Need, table: StoredTable | None, data: Mapping[TaskFold, TaskData]) -> None:
        self.check_visible()
        if table and isinstance(self.summarizer, FromTable):
            state, vectors = self.summarizer.fit_table(table.open(data[need.task].cohort), need.seed)
        else:
            state, vectors = self._fit(need, data[need.task])
        self.file(data[need.task], need).write_arrays(state | {"vectors": vectors.astype(np.float32)})

    def read(self, need: Need, data: TaskData) -> tuple[State, np.ndarray]:
        """What the summarizer fitted, and the summaries, as `Cohort.at_refreshes` numbers them."""
        if not self.summarizer.is_stored:
            return self._fit(need, data)
        state = self.file(data, need).read_arrays()
        return state, state.pop("vectors")

    def _fit(self, need: Need, data: TaskData) -> tuple[State, np.ndarray]:
        return self.summarizer.fit(data.at_refreshes(need.refresh), need.window, need.seed, self.encoded)


def is_sound(file: Location) -> bool:
    try:
        return file.is_file() and bool(file.read_arrays())
    except DamagedFileError:
        return False


def keys_of(passages: list[Passages]) -> np.ndarray:
    return np.unique(np.concatenate([group.keys for group in passages]))


def not_yet_encoded(passages: list[Passages], cached: np.ndarray) -> list[Passages]:
    """Those whose keys are not in `cached`, each once even if several tasks need it."""
    missing = []
    for group in passages:
        missing.append(group.take(~np.isin(group.keys, cached)))
        cached = np.concatenate([cached, missing[-1].keys])
    return [group for group in missing if len(group)]
