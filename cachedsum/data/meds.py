"""A MEDS root, and the events of one of its shards in order."""

import os
import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cachedsum.base.errors import CachedsumError, InputError, unseen
from cachedsum.base.storage import Location
from cachedsum.data import tables, windows, writer
from cachedsum.data.subjects import MAP_FILE, SubjectMap

_CLOCK_RESOLUTION_SECONDS = 1.1


@dataclass(frozen=True)
class Shard:
    file: Location
    folder: str
    """The top folder below `data/`, which ETLs name after the split; empty if there is none."""
    size: int
    stamp: tuple[int, ...]
    """Changes whenever the file does."""
    imported_zone: str | None = None
    """As `tables.ZONE_NOTE`, from dataset.json. A shard loses its note when another program writes it again."""

    def time_zone(self, of_column: str | None) -> str | None:
        return of_column or ("UTC" if self.imported_zone == "UTC" else None)

    def check_unchanged(self) -> None:
        if not (stamp := _stamp(self.file, self.file.info())):
            raise unseen(self.file)
        if stamp != self.stamp:
            raise CachedsumError(f"{self.file} changed during the run. Let the writer finish, then run again.")


def _stamp(file: Location, info: pa.fs.FileInfo) -> tuple[int, ...]:
    if not info.is_file:
        return ()
    # A copy can preserve the modification time, but not the time of the last change to the inode.
    return info.size, info.mtime_ns, os.stat(file.path).st_ctime_ns if file.is_local else 0


@dataclass(frozen=True)
class Dataset:
    root: Location
    shards: list[Shard]

    @classmethod
    def open(cls, root: Location) -> "Dataset":
        if not root.exists():
            raise InputError(f"`data`: {root} does not exist. Point it at a MEDS root, the folder that holds data/.")
        data = root / "data"
        files = data.files(".parquet") if not root.is_file() else {}
        if not files:
            fix = f"Use {root.parent}" if root.name == "data" else "Point it at the folder that holds data/"
            raise InputError(f"`data`: {root} is not a MEDS root, as it has no data/**/*.parquet. {fix}.")
        if not root.is_local and abs(time.time() - max(i.mtime_ns for i in files.values()) / 1e9) < 2:
            # Object stores keep whole seconds: a rewrite within the same second would leave the stamp as it is.
            time.sleep(_CLOCK_RESOLUTION_SECONDS)
        shards, zone = [], writer.written_metadata(root).get(tables.ZONE_NOTE)
        for file, info in files.items():
            folder, slash, _ = file.relative_to(data).partition("/")
            shards.append(Shard(file, folder if slash else "", info.size, _stamp(file, info), zone))
        return cls(root, shards)

    @property
    def stamps(self) -> list[tuple[str, tuple[int, ...]]]:
        """For cache keys: it changes whenever a shard does."""
        return [(str(shard.file), shard.stamp) for shard in self.shards]

    def about(self) -> dict[str, str]:
        """The name and version that dataset.json gives, if any."""
        file = self.metadata_file("dataset.json")
        try:
            content = dict(file.read_json()) if file else {}
        except (ValueError, TypeError):
            raise InputError(f"{file} is not a JSON object. Correct it or remove it.") from None
        return {key: str(content[key]) for key in ("dataset_name", "dataset_version", "license") if content.get(key)}

    def subject_map(self) -> SubjectMap:
        return SubjectMap.load(self.metadata_file(MAP_FILE))

    def metadata_file(self, *names: str) -> Location | None:
        """The first of these files that `metadata/` holds."""
        files = [self.root / "metadata" / name for name in names]
        return next((file for file in files if file.is_file()), None)


@dataclass(frozen=True)
class Timeline:
    """A shard's events. Each subject's are adjacent: static rows, then by time, with ties in file order."""

    subjects: np.ndarray
    bounds: np.ndarray
    """Subject i has the events [bounds[i], bounds[i + 1])."""
    codes: list[str]
    code: np.ndarray
    """Per event, an index into `codes`."""
    time: np.ndarray
    value: np.ndarray
    """float32; NaN where missing."""
    texts: pa.Array
    text: np.ndarray | None
    """Per event, an index into `texts` or -1, if `text_value` was read."""
    time_zone: str | None


def is_birth(codes: list[str]) -> np.ndarray:
    return np.array([code.partition("//")[0] == "MEDS_BIRTH" for code in codes], bool)


def read_timeline(file: Location, with_text: bool = False) -> Timeline:
    optional = ["numeric_value", "text_value"] if with_text else ["numeric_value"]
    table = tables.read_parquet(file, ["subject_id", "time", "code"], optional)
    subject, times = tables.integers(file, table, "subject_id"), tables.microseconds(file, table, "time")
    tables.refuse_nulls(file, table, "code")
    distinct_codes, code = tables.distinct_texts(file, table, "code")
    codes, value = distinct_codes.to_pylist(), tables.numeric_values(file, table)
    texts = pa.array([], pa.string())
    text = np.full(len(table), -1, np.int32) if with_text else None
    if "text_value" in table.column_names:
        texts, text = tables.distinct_texts(file, table, "text_value")

    starts = windows.run_starts(subject)
    goes_back = np.flatnonzero(times[1:] < times[:-1]) + 1
    if len(np.unique(subject[starts])) < len(starts) or not np.isin(goes_back, starts).all():
        order = np.lexsort((times, subject))
        subject, times, code, value = subject[order], times[order], code[order], value[order]
        text = None if text is None else text[order]
        starts = windows.run_starts(subject)
    bounds = np.append(starts, len(subject))
    return Timeline(subject[starts], bounds, codes, code, times, value, texts, text, tables.time_zone(table, "time"))
