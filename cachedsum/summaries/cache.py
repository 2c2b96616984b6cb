"""The cache of encoded passages: immutable, checksummed Parquet shards, in one folder per language model."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cachedsum.base.errors import CachedsumError, DamagedFileError, explain, is_s3_failure
from cachedsum.base.hashing import digest
from cachedsum.base.storage import Location
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.encoder.passages import KEY

FORMAT_VERSION = 1
_READERS = 8


def _to_arrow(rows: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(rows.nbytes // len(rows)), len(rows), [None, pa.py_buffer(rows.tobytes())])


def _read_column(file: Location, name: str, dtype: np.dtype) -> np.ndarray:
    try:
        with file.open() as source:
            table = pq.ParquetFile(source, page_checksum_verification=True).read([name], use_threads=False)
        column = table[name].combine_chunks()
        content = np.frombuffer(column.buffers()[1], np.uint8, len(column) * column.type.byte_width)
        return content.view(dtype).reshape(len(column), -1)
    except (pa.ArrowException, OSError, KeyError, ValueError, TypeError) as error:
        if explain(error) or is_s3_failure(error):  # the shard may be sound
            raise
        raise DamagedFileError(f"{file} is damaged or gone. Run the same command again to rebuild it.") from None


@dataclass(frozen=True)
class CacheIndex:
    """Where each cached key is. `keys` is sorted."""

    files: list[Location]
    sizes: np.ndarray
    """Bytes per vector in each file."""
    keys: np.ndarray
    file: np.ndarray
    row: np.ndarray

    def holds(self, keys: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.keys, keys, "right") > np.searchsorted(self.keys, keys, "left")

    def restricted_to(self, keys: np.ndarray) -> "CacheIndex":
        at = np.unique(np.searchsorted(self.keys, keys[self.holds(keys)]))
        return CacheIndex(self.files, self.sizes, self.keys[at], self.file[at], self.row[at])

    @property
    def stored_bytes(self) -> int:
        return round(self.sizes[self.file].sum())

    def vectors(self, keys: np.ndarray) -> np.ndarray:
        """[keys, width]; needs at least one key."""
        if not self.holds(keys).all():
            raise DamagedFileError("Summaries are missing from the cache. Run the same command again to encode them.")
        at = np.searchsorted(self.keys, keys)
        order = np.argsort(self.file[at], kind="stable")
        numbers, firsts = np.unique(self.file[at[order]], return_index=True)

        def read(number: int, wanted: np.ndarray) -> np.ndarray:
            return _read_column(self.files[number], "vector", np.dtype("<f4"))[self.row[at[wanted]]]

        with ThreadPoolExecutor(_READERS) as pool:
            return np.concatenate(list(pool.map(read, numbers, np.split(order, firsts[1:]))))[np.argsort(order)]


@dataclass(frozen=True)
class TextCache:
    root: Location
    model: LanguageModel

    @property
    def folder(self) -> Location:
        return self.root / f"summaries-v{FORMAT_VERSION}" / self.model.key

    def shard_for(self, keys: np.ndarray) -> Location:
        """Named after its keys, so that work which is retried or done twice leaves one file."""
        return self.folder / f"{digest(keys)}.parquet"

    def write(self, keys: np.ndarray, vectors: np.ndarray) -> None:
        if not np.isfinite(vectors).all():
            raise CachedsumError(
                f"{self.model.name} gave a summary that is not finite in {self.model.precision}; it was not cached. "
                "Check the model's weights, or pass --set resources.precision=float32."
            )
        self.shard_for(keys).write_table(
            pa.table({"key": _to_arrow(keys), "vector": _to_arrow(vectors.astype("<f4"))}),
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            store_schema=False,
            write_page_checksum=True,
        )

    def index(self, keys: np.ndarray, verify: bool = False) -> CacheIndex:
        """Where these keys are, as far as they are cached. Damaged shards are deleted, so their keys are missing.

        `verify` also reads the vectors, to find damage in them now and not in a trial.
        """

        def read_keys(file: Location) -> np.ndarray | None:
            try:
                stored = _read_column(file, "key", KEY)[:, 0]
                return stored if file == self.shard_for(stored) else None
            except DamagedFileError:
                return None

        def is_sound(file: Location) -> bool:
            try:
                return bool(np.isfinite(_read_column(file, "vector", np.dtype("<f4"))).all())
            except DamagedFileError:
                return False

        listing = self.folder.files(".parquet")
        with ThreadPoolExecutor(_READERS) as pool:
            found = dict(zip(listing, pool.map(read_keys, listing), strict=True))
            shards = {file: stored for file, stored in found.items() if stored is not None}
            index = _build_index(shards, [listing[file].size for file in shards]).restricted_to(keys)
            used = [index.files[number] for number in np.unique(index.file)] if verify else []
            damaged = [file for file, sound in zip(used, pool.map(is_sound, used), strict=True) if not sound]
        for file in [*damaged, *found.keys() - shards.keys()]:
            file.delete()
        return self.index(keys, verify) if damaged else index


def _build_index(shards: dict[Location, np.ndarray], sizes: list[int]) -> CacheIndex:
    counts = np.array([len(keys) for keys in shards.values()], np.int64)
    keys, first = np.unique(np.concatenate([np.empty(0, KEY), *shards.values()]), return_index=True)
    file = np.repeat(np.arange(len(shards)), counts)[first]
    return CacheIndex(list(shards), np.array(sizes) / counts, keys, file, first - (np.cumsum(counts) - counts)[file])
