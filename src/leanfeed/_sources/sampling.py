"""The first rows of a source, whatever the budget."""

from contextlib import closing
from dataclasses import replace

from leanfeed._schema.raw import RawBatch
from leanfeed._sources.named_files import jobs_of
from leanfeed._sources.source import SAMPLE_ROWS, Source
from leanfeed._system import Room

_BLOCK = 1 << 18
_LEAST_ROWS = 20
_CELLS = 100_000
_BYTES = 1 << 21
_MOST_BATCHES = 1000  # each takes 2 kB, however few rows its file has


def take_sample(source: Source, room: Room) -> list[RawBatch]:
    """Up to 5,000 rows; fewer of wide or long ones, or of tiny files.

    Afterwards `source.done` says what was read.
    """
    batches: list[RawBatch] = []
    rows = size = 0
    names: set[tuple[str, ...]] = set()
    room = replace(room, block=_BLOCK, rows=SAMPLE_ROWS // 4, taken={})
    with closing(jobs_of(source, room)) as jobs:
        for job in jobs:
            batch = job() if callable(job) else job
            if batch.rows or tuple(batch.names) not in names:
                names.add(tuple(batch.names))
                most = min(SAMPLE_ROWS, max(_LEAST_ROWS, _CELLS // max(len(batch.names), 1)))
                sizes = batch.row_bytes().cumsum() + size
                count = min(batch.rows, most - rows, int(sizes.searchsorted(_BYTES)) + 1)
                batches.append(batch if count == batch.rows else batch.cut(0, max(count, 0)))
                rows += count
                size = sizes[count - 1] if count > 0 else size
                if rows >= most or size >= _BYTES or len(batches) == _MOST_BATCHES:
                    break
            if batch.bad_rows and (size := size + 1000 * len(batch.bad_rows)) >= _BYTES:
                batches.append(batch)
                break
    return batches
