"""Spark DataFrames, as Arrow batches. pandas stays out of it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from leanfeed._errors import InputError, quote
from leanfeed._schema import Array
from leanfeed._schema.raw import Lists, RawBatch, Values, distinct_names
from leanfeed._sources.arrow import batch_of, batch_rows, empty_batch, named_columns
from leanfeed._sources.source import Replayed
from leanfeed._sources.spread.source import Frame, Task
from leanfeed._system import Room
from leanfeed._workers.engines.spark import Batches, SparkEngine, each_partition

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ALWAYS_DENSE = 4096  # wider vectors stay sparse, if most of their values are absent
_DENSE = 1  # a vector's `type`
_LARGE_TYPES = ("binary", "array", "map", "struct", "variant", "vectorudt")


class Vectors(NamedTuple):
    """How a column of ML vectors is packed. Spark mixes dense and sparse ones at will."""

    width: int
    is_sparse: bool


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
            members = (vector[it].alias(it) for it in ("type", "size", "indices", "values"))
            frame = frame.withColumn(name, functions.struct(*members))
        self._frame = frame
        self.engine = SparkEngine(frame.sparkSession)
        self._vector_names = names
        self._vectors = dict[str, Vectors]()
        self.columns = len(kinds)
        self.has_large_cells = any(it.typeName() in _LARGE_TYPES for it in kinds.values())

    def usual_types(self) -> dict[str, str]:
        return dict.fromkeys(self._vector_names, "float32")

    def head(self, rows: int, room: Room) -> list[RawBatch]:
        table = self._frame.limit(rows).toArrow().rename_columns(self._names)
        self._vectors = {name: _vectors_in(table[name], name) for name in self._vector_names}
        batches = list(_batches(table.to_batches(), self._vectors, self.name, room))
        return batches or [empty_batch(table.schema, self.name)]

    def map(self, task: Task) -> list[bytes]:
        read = partial(_read_partition, task, self._names, self._vectors)
        return each_partition(self._frame, read)


class _SparkPartition(Replayed):
    def __init__(self, number: int, arrays: Batches, vectors: Mapping[str, Vectors]) -> None:
        super().__init__()
        self.name = f"partition {number} of {SparkFrame.name}"
        self._begin = partial(_batches, arrays, vectors, self.name)
        self._batches: Iterator[RawBatch] | None = None

    def next_batch(self, room: Room) -> RawBatch | None:
        self._batches = self._batches or self._begin(room)
        return next(self._batches, None)


def _read_partition(
    task: Task, names: list[str], vectors: Mapping[str, Vectors], number: int, arrays: Batches
) -> bytes:
    return task(_SparkPartition(number, (it.rename_columns(names) for it in arrays), vectors))


def _batches(
    stream: Iterable[pa.RecordBatch], vectors: Mapping[str, Vectors], origin: str, room: Room
) -> Iterator[RawBatch]:
    dense_bytes = sum(8 * it.width for it in vectors.values() if not it.is_sparse)
    first = 0
    for arrays in stream:
        row_bytes = arrays.get_total_buffer_size() / max(arrays.num_rows, 1) + dense_bytes
        step = batch_rows(room, row_bytes, arrays.num_columns)
        for start in range(0, arrays.num_rows, step):
            piece = plain = arrays.slice(start, step)
            for name in vectors:  # a stand-in keeps the column's place
                plain = plain.set_column(plain.schema.names.index(name), name, pa.nulls(len(piece)))
            batch = batch_of(plain, origin, first)
            for name, how in vectors.items():
                batch.values[name] = _decoded(piece[name], name, how, batch)
            first += batch.rows
            yield batch


def _members(column: pa.Array) -> tuple[Array, Array, Lists, Lists]:
    """Which vectors are dense, their widths (0 for a null), their indices and their values."""
    found: dict[str, Any] = dict(named_columns("", column))
    is_dense = np.ma.filled(found[".type"], 0) == _DENSE
    widths = np.where(is_dense, found[".values"].lengths, np.ma.filled(found[".size"], 0))
    return is_dense, widths, found[".indices"], found[".values"]


def _vectors_in(column: pa.Array, name: str) -> Vectors:
    if not len(column):
        return Vectors(1, False)
    _, widths, _, values = _members(column)
    if not widths.any():
        raise InputError(
            f"Column {quote(name)} has no vector in its first rows, so its width is unknown.\n"
            "Drop that column, or those rows."
        )
    width = int(widths[widths > 0][0])
    return Vectors(width, width > _ALWAYS_DENSE and 4 * len(values.values) < widths.sum())


def _decoded(column: pa.Array, name: str, how: Vectors, batch: RawBatch) -> Values:
    is_dense, widths, given, values = _members(column)
    if (odd := (widths != how.width) & (widths > 0)).any():
        row = int(odd.argmax())
        raise InputError(
            f"{batch.where(batch.place(row))}, column {quote(name)}: expected a vector of "
            f"{how.width:,} values, found one of {widths[row]:,}.\nMake them equally long, "
            "or turn them into lists with pyspark.ml.functions.vector_to_array."
        )
    rows = np.repeat(np.arange(len(widths)), values.lengths)
    indices = np.arange(len(rows)) - values.offsets[rows]
    indices[~is_dense[rows]] = given[~is_dense].values
    if how.is_sparse:
        batch.notes["{} missing vectors were packed as zeros."] += int((widths == 0).sum())
        return Lists.sparse(indices, values.values, values.offsets, how.width)
    matrix = np.zeros((len(widths), how.width))
    matrix[rows, indices] = values.values
    matrix[widths == 0] = np.nan
    return matrix
