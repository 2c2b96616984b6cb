"""Sorting more events than fit in memory. They wait in one file, each part in order of its subjects' lots."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from cachedsum.base.storage import Location
from cachedsum.data import writer

SCHEMA = pa.schema(
    {"subject": pa.int32(), "time": pa.int64(), "code": pa.int32(), "value": pa.float32(), "text": pa.string()}
)
_LOTS = 256
_FEWEST_SHARDS, _EVENTS_PER_SHARD = 16, 1_000_000
_MOST_WRITERS = 4


def read_ahead(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Makes the next part on another core while this one is used."""
    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = ahead.submit(next, parts, None)
            yield part


def spill(parts: Iterator[pa.Table], file: Path) -> np.ndarray:
    """Returns [parts, lots + 1]: where each lot begins in each part."""
    starts: list[np.ndarray] = [np.empty((0, _LOTS + 1), np.int64)]
    with pa.ipc.new_file(str(file), SCHEMA) as output:
        for part in filter(len, read_ahead(parts)):
            lot = (part["subject"].to_numpy() % _LOTS).astype(np.uint8)
            output.write_table(part.take(np.argsort(lot, kind="stable")).combine_chunks())
            starts.append(np.append(0, np.cumsum(np.bincount(lot, minlength=_LOTS))))
    return np.vstack(starts)


def write_shards(
    root: Location, file: Path, starts: np.ndarray, ids: np.ndarray, codes: pa.Array, notes: dict[str, str]
) -> None:
    """Neighbouring lots make a shard. `ids` has each subject's."""

    def write(number: int, lots: tuple[int, int]) -> None:
        with pa.memory_map(str(file)) as source:
            parts = pa.ipc.open_file(source)
            pieces = [parts.get_batch(at)[first:stop] for at, (first, stop) in enumerate(starts[:, lots].tolist())]
            events = pa.Table.from_batches(pieces).combine_chunks()
        subject, time, code, value = (events[name].to_numpy() for name in SCHEMA.names[:4])
        order = _in_order(np.unique(time, return_inverse=True)[1], place_by_id[subject])
        code = pa.array(code[order]).dictionary_encode()
        code = pa.DictionaryArray.from_arrays(code.indices, codes.take(code.dictionary))
        columns = (
            ids[subject[order]],
            time[order],
            code,
            value[order],
            events["text"].take(order).cast(pa.large_string()),
        )
        writer.write_events(root / f"data/{number}.parquet", *columns, notes)

    before, place_by_id = starts.sum(axis=0), np.argsort(np.argsort(ids))
    count = max(before[-1] // _EVENTS_PER_SHARD, _FEWEST_SHARDS)
    cuts = np.unique(np.searchsorted(before, np.linspace(0, before[-1], count + 1)))
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_WRITERS)) as pool:
        list(pool.map(write, itertools.count(), itertools.pairwise(cuts)))


def _in_order(*ranks: np.ndarray) -> np.ndarray:
    """As `np.lexsort`, so ties keep the table's order. Numpy sorts plain numbers several times as fast."""
    order = places = np.arange(len(ranks[0]))
    for rank in ranks:
        order = order[np.sort(rank[order] << 32 | places) & 0xFFFF_FFFF]
    return order
