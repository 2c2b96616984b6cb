"""Sorting more events than fit in memory: they are dealt by subject into piles on disk, and each becomes a shard."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from cachedsum.base.storage import Location
from cachedsum.data import writer

MAX_EVENTS_PER_PILE = 4_000_000
_PILES = 16
_MOST_WRITERS = 4
_BUFFERED_ROWS = 500_000
SCHEMA = pa.schema(
    {"subject": pa.int64(), "time": pa.int64(), "code": pa.int32(), "value": pa.float32(), "text": pa.large_string()}
)


def read_ahead(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Makes the next part on another core while this one is used."""
    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = ahead.submit(next, parts, None)
            yield part


def deal(parts: Iterator[pa.Table], stem: Path, stride: int = 1) -> list[Path]:
    """Deal the rows by subject, in order, into files that each hold few enough events or a single subject."""
    files = [stem.with_name(f"{stem.name}-{number}") for number in range(_PILES)]
    counts, lowest, highest = np.zeros(_PILES, np.int64), np.full(_PILES, np.inf), np.zeros(_PILES)
    with ExitStack() as stack:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        outputs = [stack.enter_context(pa.ipc.new_stream(str(file), SCHEMA, options=options)) for file in files]
        for part in read_ahead(parts):
            subject = part["subject"].to_numpy()
            pile = (subject // stride % _PILES).astype(np.uint8)
            order = np.argsort(pile, kind="stable")
            for number, rows in enumerate(np.split(order, np.cumsum(np.bincount(pile, minlength=_PILES))[:-1])):
                if len(rows):
                    outputs[number].write_table(part.take(rows))
                    counts[number] += len(rows)
                    lowest[number] = min(lowest[number], subject[rows].min())
                    highest[number] = max(highest[number], subject[rows].max())
    piles = []
    for file, count, has_several in zip(files, counts, lowest < highest, strict=True):
        if count > MAX_EVENTS_PER_PILE and has_several:
            piles += deal(_parts_of(file), file, stride * _PILES)
            file.unlink()
        elif count:
            piles.append(file)
    return piles


def _parts_of(file: Path) -> Iterator[pa.Table]:
    batches: list[pa.RecordBatch] = []
    with pa.OSFile(str(file)) as source:
        for batch in pa.ipc.open_stream(source):
            batches.append(batch)
            if sum(map(len, batches)) > _BUFFERED_ROWS:
                yield pa.Table.from_batches(batches).combine_chunks()
                batches = []
    yield pa.Table.from_batches(batches, SCHEMA).combine_chunks()


def write_shards(root: Location, piles: list[Path], ids: np.ndarray, codes: pa.Array, notes: dict[str, str]) -> int:
    def write(number: int, file: Path) -> int:
        pile = pa.concat_tables(_parts_of(file))
        file.unlink()
        pile = pile.set_column(0, "subject", [ids[pile["subject"].to_numpy()]]).combine_chunks()
        pile = pile.sort_by([("subject", "ascending"), ("time", "ascending")])  # stable, so ties keep the table's order
        subject, time, value = (pile[name].to_numpy() for name in ("subject", "time", "value"))
        code = pile["code"].combine_chunks().dictionary_encode()
        code = pa.DictionaryArray.from_arrays(code.indices, codes.take(code.dictionary))
        writer.write_events(root / f"data/{number}.parquet", subject, time, code, value, pile["text"], notes)
        return len(pile)

    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_WRITERS)) as pool:
        return sum(pool.map(write, range(len(piles)), piles))
