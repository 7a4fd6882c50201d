"""Tables of other libraries: pandas, Polars, DuckDB, and any Arrow stream."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from leanfeed._errors import InputError
from leanfeed._schema.raw import RawBatch, distinct_names
from leanfeed._sources.arrow import batch_of, batch_rows, empty_batch, named_columns
from leanfeed._sources.frames.arrays import array_column
from leanfeed._sources.metadata.schemas import Schemas
from leanfeed._sources.source import Jobs, Reading, Replayed, Source
from leanfeed._system import Room

_STREAM_ROWS = 2048


class SlicedTable(Source):
    """A `pyarrow.Table` or `RecordBatch`, and the base of other tables that can be sliced."""

    libraries = ("pyarrow", "pyarrow.compute")
    features: object = None  # Hugging Face's, where they aren't in the schema

    def __init__(self, table: Any, reading: Reading) -> None:
        self._schemas = Schemas(reading)
        self.table = table
        self.total = len(table)
        self.name = f"the {type(table).__name__}"

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        rows = len(self.table)
        step = batch_rows(room, self.size() / max(rows, 1), self.table.shape[1])
        for start in range(0, max(rows, 1), step):
            for batch in self.batches(start, min(start + step, rows)):
                yield from self._schemas.interpreted(batch, room, wanted)
            self.done = min(start + step, rows)

    def size(self) -> int:
        return int(self.table.get_total_buffer_size())

    def slice(self, start: int, stop: int) -> pa.Table:
        return self.table.slice(start, stop - start)

    def batches(self, start: int, stop: int) -> Iterator[RawBatch]:
        reader = pa.RecordBatchReader.from_stream(self.slice(start, stop))
        if not start:
            self._schemas.meet(reader.schema, features=self.features)
            yield empty_batch(reader.schema, self.name)
        for arrays in reader:
            yield batch_of(arrays, self.name, start)
            start += arrays.num_rows


class Polars(SlicedTable):
    def size(self) -> int:
        return int(self.table.estimated_size())


class Pandas(SlicedTable):
    def __init__(self, table: Any, reading: Reading) -> None:
        table = table.to_frame() if table.ndim == 1 else table
        super().__init__(table, reading)
        index = table.index
        levels = [index.get_level_values(n) for n, name in enumerate(index.names) if name]
        columns = [*levels, *(table.iloc[:, n] for n in range(table.shape[1]))]
        names = distinct_names([column.name for column in columns])
        plain = [isinstance(column.dtype, np.dtype) for column in columns]
        self._columns = {
            name: column.to_numpy() if is_plain else column.array
            for name, column, is_plain in zip(names, columns, plain, strict=True)
        }

    def size(self) -> int:
        objects = [array for array in self._columns.values() if array.dtype == object]
        strings = sum(len(str(value)) for array in objects for value in array[:100])
        return (
            sum(array.nbytes for array in self._columns.values()) + strings * len(self.table) // 50
        )

    def batches(self, start: int, stop: int) -> Iterator[RawBatch]:
        batch = RawBatch(stop - start, self.name, start)
        for name, column in self._columns.items():
            piece = column[start:stop]
            if not isinstance(piece, np.ndarray):
                try:
                    batch.values.update(named_columns(name, pa.array(piece, from_pandas=True)))
                    continue
                except (pa.ArrowException, TypeError):
                    piece = np.asarray(piece)
            batch.values[name] = array_column(name, piece)
        yield batch


class ArrowStream(Replayed):
    """Batches that come once, at the size that their maker chose."""

    libraries = ("pyarrow", "pyarrow.compute")

    def __init__(self, source: Any, reading: Reading) -> None:
        super().__init__()
        self._schemas = Schemas(reading)
        self.name = f"the {type(source).__name__}"
        self._batches = self._read(_reader_of(source))

    def next_batch(self, room: Room) -> RawBatch | None:
        self._room = room
        return next(self._batches, None)

    def _read(self, reader: pa.RecordBatchReader) -> Iterator[RawBatch]:
        self._schemas.meet(reader.schema)
        for batch in self._stored(reader):
            yield from self._schemas.interpreted(batch, self._room, None)

    def _stored(self, reader: pa.RecordBatchReader) -> Iterator[RawBatch]:
        yield empty_batch(reader.schema, self.name)
        first = 0
        for arrays in reader:
            row_bytes = arrays.get_total_buffer_size() / max(arrays.num_rows, 1)
            start = 0
            while start < arrays.num_rows:
                step = batch_rows(self._room, row_bytes, arrays.num_columns)
                yield batch_of(arrays.slice(start, step), self.name, first + start)
                start += step
            first += arrays.num_rows


def _reader_of(source: Any) -> pa.RecordBatchReader:
    if "duckdb" in type(source).__module__:  # its own stream has a million rows a batch
        return (getattr(source, "to_arrow_reader", None) or source.fetch_record_batch)(_STREAM_ROWS)
    if hasattr(source, "collect_batches"):  # a query of Polars
        frames = source.collect_batches(chunk_size=8 * _STREAM_ROWS)
        pieces = (b for frame in frames for b in pa.RecordBatchReader.from_stream(frame))
        return pa.RecordBatchReader.from_batches(pa.table(source.clear().collect()).schema, pieces)
    if hasattr(source, "scanner"):  # a dataset of pyarrow or Lance
        return source.scanner(batch_size=8 * _STREAM_ROWS, batch_readahead=1).to_reader()
    try:
        return pa.RecordBatchReader.from_stream(source)
    except pa.ArrowInvalid:
        raise InputError(
            f"This {type(source).__name__} is one column, not a table. "
            'Give it a name: pack({"name": column}).'
        ) from None
