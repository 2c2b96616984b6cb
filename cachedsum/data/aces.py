"""Labels from an ACES task file, made by `es-aces` itself, shard by shard."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cachedsum.base.choices import BUILTIN
from cachedsum.base.errors import InputError, explain
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.data import tables, writer
from cachedsum.data.meds import Dataset, Shard

FORMAT_VERSION = 1
BUILTIN_TASKS = Path(__file__).parent / "builtin_tasks"


def is_task_file(source: str) -> bool:
    return source.startswith(BUILTIN) or Location.parse(source).name.lower().endswith((".yaml", ".yml"))


def _read_task_file(what: str, source: str) -> bytes:
    if source.startswith(BUILTIN):
        files = {BUILTIN + file.stem: file for file in sorted(BUILTIN_TASKS.glob("*.yaml"))}
        if source not in files:
            raise InputError(f"{what}: there is no {source}. Choose from {', '.join(files)}.")
        return files[source].read_bytes()
    if not Location.parse(source).is_file():
        raise InputError(f"{what}: {source} does not exist. Point it at an ACES task file.")
    return Location.parse(source).read_bytes()


def _aces_version() -> str:
    try:
        return version("es-aces")
    except PackageNotFoundError:
        raise InputError("ACES task files need `es-aces`, on every node: pip install 'cachedsum[aces]'.") from None


@dataclass(frozen=True)
class AcesTask:
    source: str
    definition: bytes
    predicates: bytes | None
    """A file that says what the task's predicates mean in this data."""
    dataset: Dataset
    cache: Location

    @classmethod
    def open(cls, what: str, source: str, predicates: str | None, dataset: Dataset, cache: Location) -> "AcesTask":
        contents = _read_task_file(what, source), _read_task_file(what, predicates) if predicates else None
        task = cls(source, *contents, dataset, cache)
        if task.missing_shards():
            with task._loaded():  # to refuse a bad file before any work
                pass
        return task

    @cached_property
    def folder(self) -> Location:
        key = digest(_aces_version(), self.definition.hex(), (self.predicates or b"").hex(), self.dataset.stamps)
        return self.cache / f"labels-v{FORMAT_VERSION}" / key

    def missing_shards(self) -> set[int]:
        present = self.folder.files(".parquet")
        return {at for at in range(len(self.dataset.shards)) if self.folder / f"{at}.parquet" not in present}

    @contextmanager
    def _loaded(self) -> Iterator[tuple[Any, Path]]:
        """ACES's configuration, and a private folder, since ACES reads only local files."""
        from aces.config import TaskExtractorConfig

        logging.getLogger("aces").setLevel(logging.CRITICAL)
        with tempfile.TemporaryDirectory() as folder:
            task, predicates = Path(folder, "task.yaml"), Path(folder, "predicates.yaml")
            task.write_bytes(self.definition)
            predicates.write_bytes(self.predicates or b"")
            try:
                config = TaskExtractorConfig.load(task, predicates if self.predicates else None)
            except Exception as error:
                cause = " ".join(str(error).replace(str(task), self.source).split())
                raise InputError(f"{self.source} is not a valid ACES task: {cause:.400}") from None
            for window, field in [(config.label_window, "label"), (config.index_timestamp_window, "index_timestamp")]:
                if not window:
                    raise InputError(f"{self.source}: no window has `{field}`. Give it to one of them.")
            yield config, Path(folder)

    def extract(self, number: int) -> None:
        from aces import predicates, query
        from omegaconf import DictConfig

        shard, labels = self.dataset.shards[number], pa.table({})
        with self._loaded() as (config, folder):
            others = {column for plain in config.plain_predicates.values() for column in plain.other_cols or ()}
            events, zone = _plain_events(shard, sorted(others - {"subject_id", "time", "code", "numeric_value"}))
            if len(events):
                pq.write_table(events, folder / "events.parquet")
                data = DictConfig({"standard": "meds", "path": str(folder / "events.parquet")})
                try:
                    labels = query.query(config, predicates.get_predicates_df(config, data)).to_arrow()
                except Exception as error:
                    if explain(error):
                        raise
                    raise InputError(  # without ACES's message, which can quote rows
                        f"ACES failed with a {type(error).__name__} on {self.source} and {shard.file}. "
                        "Check the task's patterns and columns; `aces-cli` shows the details."
                    ) from None
        if len(labels):
            time = labels["index_timestamp"].cast(pa.timestamp("us", zone))
            columns = {"subject_id": labels["subject_id"], "prediction_time": time}
            labels = pa.table(columns | {"boolean_value": labels["label"].cast(pa.bool_())})
        (self.folder / "about.json").write_json({"task": self.source, "data": str(self.dataset.root)})
        (self.folder / f"{number}.parquet").write_table(labels)


def _plain_events(shard: Shard, other_columns: list[str]) -> tuple[pa.Table, str | None]:
    """The shard as MEDS 0.4 has it, whichever form it came in, and its time zone."""
    file = shard.file
    table = tables.read_parquet(file, ["subject_id", "time", "code", *other_columns], ["numeric_value"])
    shard.check_unchanged()
    columns = {
        "subject_id": tables.integers(file, table, "subject_id"),
        "time": writer.timestamps(tables.microseconds(file, table, "time")),
        "code": tables.cast_column(file, table, "code", pa.string()),
        "numeric_value": pa.array(tables.numeric_values(file, table), from_pandas=True),
    }
    zone = shard.time_zone(tables.time_zone(table, "time"))
    return pa.table(columns | {name: table[name] for name in other_columns}), zone
