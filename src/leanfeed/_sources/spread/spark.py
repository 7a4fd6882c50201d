"""Spark DataFrames, as Arrow batches. pandas stays out of it."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from leanfeed._errors import InputError, quote
from leanfeed._schema.raw import RawBatch, distinct_names
from leanfeed._sources.arrow import batch_of, batch_rows, empty_batch
from leanfeed._sources.metadata.schemas import Schemas
from leanfeed._sources.metadata.vectors import MEMBERS
from leanfeed._sources.source import Reading, Replayed
from leanfeed._sources.spread.source import Frame, Task
from leanfeed._system import Room
from leanfeed._workers.engines.spark import Batches, SparkEngine, each_partition

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_LARGE_TYPES = ("binary", "array", "map", "struct", "variant", "vectorudt")


class SparkFrame(Frame):
    name = "the Spark DataFrame"

    def __init__(self, frame: "DataFrame") -> None:
        from pyspark.sql import functions

        if frame.isStreaming:
            raise InputError("This DataFrame is a stream. Pack each batch of it with append=True.")
        self._names = distinct_names(frame.columns)
        kinds = dict(zip(self._names, (it.dataType for it in frame.schema.fields), strict=True))
        # `mapInArrow` can't take names that are repeated or have dots, so they are numbered.
        frame = frame.toDF(*(f"c{number}" for number in range(len(kinds))))
        names = [name for name, kind in kinds.items() if type(kind).__name__ == "VectorUDT"]
        for name in (f"c{self._names.index(name)}" for name in names):
            vector = functions.unwrap_udt(frame[name])
            # Built anew, the members may be null; otherwise `toArrow` refuses a null vector.
            members = (vector[it].alias(it) for it in MEMBERS)
            frame = frame.withColumn(name, functions.struct(*members))
        self._frame = frame
        self.engine = SparkEngine(frame.sparkSession)
        self._schemas = Schemas(Reading())
        self.columns = len(kinds)
        self.has_large_cells = any(it.typeName() in _LARGE_TYPES for it in kinds.values())

    def head(self, rows: int, room: Room) -> list[RawBatch]:
        table = self._frame.limit(rows).toArrow().rename_columns(self._names)
        self._schemas.meet(table.schema)
        batches = list(_batches(table.to_batches(), self._schemas, self.name, room))
        for name, vectors in self._schemas.vectors.items():
            if len(table) and not vectors.width:
                raise InputError(
                    f"Column {quote(name)} has no vector in its first rows, so its width is "
                    "unknown.\nDrop that column, or those rows."
                )
        empty = empty_batch(table.schema, self.name)
        return batches or list(self._schemas.interpreted(empty, room, None))

    def map(self, task: Task) -> list[bytes]:
        read = partial(_read_partition, task, self._names, self._schemas)
        return each_partition(self._frame, read)


class _SparkPartition(Replayed):
    def __init__(self, number: int, arrays: Batches, schemas: Schemas) -> None:
        super().__init__()
        self.name = f"partition {number} of {SparkFrame.name}"
        self._begin = partial(_batches, arrays, schemas, self.name)
        self._batches: Iterator[RawBatch] | None = None

    def next_batch(self, room: Room) -> RawBatch | None:
        self._batches = self._batches or self._begin(room)
        return next(self._batches, None)


def _read_partition(
    task: Task, names: list[str], schemas: Schemas, number: int, arrays: Batches
) -> bytes:
    return task(_SparkPartition(number, (it.rename_columns(names) for it in arrays), schemas))


def _batches(
    stream: Iterable[pa.RecordBatch], schemas: Schemas, origin: str, room: Room
) -> Iterator[RawBatch]:
    first = 0
    for arrays in stream:
        row_bytes = arrays.get_total_buffer_size() / max(arrays.num_rows, 1)
        step = batch_rows(room, row_bytes, arrays.num_columns)
        for start in range(0, arrays.num_rows, step):
            batch = batch_of(arrays.slice(start, step), origin, first + start)
            yield from schemas.interpreted(batch, room, None)
        first += arrays.num_rows
