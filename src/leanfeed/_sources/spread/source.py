"""Sources whose rows are read on a cluster: DataFrames of Spark and Dask, and shared files."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._schema.raw import RawBatch
from leanfeed._sources.files.source import Files
from leanfeed._sources.source import Jobs, Reading, Source
from leanfeed._system import Room
from leanfeed._workers.engines import DaskEngine, Engine

if TYPE_CHECKING:
    import pandas as pd
    from dask.dataframe import DataFrame

Task = Callable[[Source], bytes]

_SAMPLE_ROWS = 5000
_SAMPLE_CELLS = 100_000
_SAMPLE_BYTES = 1 << 22
_FIRST_LOOK = 20  # rows
_GROUP_BYTES = 1 << 28


class Frame(Source):
    """A DataFrame in partitions. On the driver, reading it gives only its first rows."""

    libraries = ("pyarrow", "pyarrow.compute")
    is_spread = True
    engine: Engine
    columns: int
    has_large_cells = True

    @abstractmethod
    def head(self, rows: int, room: Room) -> list[RawBatch]: ...

    @abstractmethod
    def map(self, task: Task) -> list[bytes]:
        """Run `task` on each partition, where it lies, and list the results in order."""

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        yield from self._sample

    @cached_property
    def _sample(self) -> list[RawBatch]:
        room = Room(1 << 18, _SAMPLE_ROWS, 1 << 62)
        rows = min(_SAMPLE_ROWS, max(_FIRST_LOOK, _SAMPLE_CELLS // max(self.columns, 1)))
        if self.has_large_cells:
            first = self.head(_FIRST_LOOK, room)
            size = sum(int(batch.row_bytes().sum()) for batch in first)
            rows = min(rows, _SAMPLE_BYTES * _FIRST_LOOK // max(size, 1))
            if rows <= _FIRST_LOOK or sum(batch.rows for batch in first) < _FIRST_LOOK:
                return first
        return self.head(rows, room)


class DaskFrame(Frame):
    name = "the Dask DataFrame"
    engine: DaskEngine

    def __init__(self, frame: "DataFrame") -> None:
        frame = frame.to_frame() if frame.ndim == 1 else frame
        self._partitions = frame.to_delayed()
        self.columns = len(frame.columns)
        self.engine = DaskEngine()

    def head(self, rows: int, room: Room) -> list[RawBatch]:
        from leanfeed._sources.frames.tables import Pandas

        batches: list[RawBatch] = []
        done = 0
        while rows > 0 and done < len(self._partitions):  # 1, 2, 4... since many may be empty
            some = self._partitions[done : 2 * done + 1]
            for table in self.engine.compute([part.head(rows) for part in some]):
                if not batches or (len(table) and rows > 0):
                    batches += Pandas(table.head(rows), Reading()).batches(0, min(len(table), rows))
                    rows -= len(table)
            done += len(some)
        return batches

    def map(self, task: Task) -> list[bytes]:
        import dask

        read = dask.delayed(partial(_read_pandas, task))
        return self.engine.compute([read(*numbered) for numbered in enumerate(self._partitions)])


def _read_pandas(task: Task, number: int, table: "pd.DataFrame") -> bytes:
    from leanfeed._sources.frames.tables import Pandas

    source = Pandas(table, Reading())
    source.name = f"partition {number} of {DaskFrame.name}"
    return task(source)


def groups_of(files: Files, slots: int) -> Iterator[Files]:
    """Runs of files of about equal size: enough to keep all slots busy, but not needlessly many."""
    assert files.listing is not None
    sizes = np.fromiter((size for _, size, _ in files.listing), np.int64) + 1
    group_bytes = min(_GROUP_BYTES, -(-int(sizes.sum()) // (2 * slots)))
    groups = (sizes.cumsum() - sizes) // group_bytes
    bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(groups)]
    runs = (slice(*pair) for pair in pairwise(bounds))
    return (files.narrowed(some) for some in runs)
