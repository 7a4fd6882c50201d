"""A view's rows as the source's columns again: Arrow batches, a DataFrame, or a file."""

import base64
import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from leanfeed._data.columns import all_columns, cell_shape, dense, undecoded
from leanfeed._errors import InputError, printable, quote, require, suggest
from leanfeed._feeding import batch_form
from leanfeed._files import Location, exists, replacing
from leanfeed._progress import Activity, progress_bar
from leanfeed._schema import Array, Batch, Column, Ragged, Schema
from leanfeed._system import MB
from leanfeed._views.view import View

_BATCH_BYTES = 4 * MB
_MOST_BATCH_ROWS = 1 << 16
_GROUP_BYTES = 32 * MB


class _Decoder:
    """One column of batches as Arrow arrays, with nulls for what is missing."""

    def __init__(self, column: Column, schema: Schema) -> None:
        self.column = column
        self._field = schema.fields[column.field]
        self._shape = cell_shape(column, schema)
        self._dtype = batch_form(self._field)[0]
        if None in self._shape[1:] or self._dtype.kind == "c":
            what = "complex numbers" if self._dtype.kind == "c" else "several padded axes"
            raise InputError(
                f"A table can't hold {quote(column.name)}, which has {what}.\n"
                "Leave it out with select."
            )

    @property
    def type(self) -> Any:
        sizes = (0, *(size or 0 for size in self._shape))
        return self(np.empty(sizes, self._dtype), np.empty(sizes[:2], bool)).type

    def __call__(self, values: Array, mask: Array | None) -> Any:
        if self._field.kind == "tokens" and self._field.options.get("tokenizer"):
            return self._texts(values, mask)
        is_padded = self._shape[:1] == (None,)
        items = values[mask] if is_padded else values
        array = self._cells(np.ascontiguousarray(items).reshape(-1))
        for axis in range(items.ndim - 1, 0, -1):
            size = items.shape[axis]
            count = int(np.prod(items.shape[:axis]))
            kind = pa.list_(array.type, size)
            array = pa.Array.from_buffers(kind, count, [None], children=[array])
        if is_padded and mask is not None:
            offsets = Ragged.from_lengths(items, mask.sum(axis=1)).offsets
            return pa.ListArray.from_arrays(offsets.astype(np.int32), array)
        return array

    def _cells(self, values: Array) -> Any:
        column = self.column
        if column.values is not None:
            codes = values - (column.kind == "category")
            return self._words.take(pa.array(codes, mask=codes < 0)).cast(pa.string())
        if self._field.options.get("was") == "sparse":
            pairs = np.frombuffer(b"".join(values), self._field.dtype)
            lengths = (len(row) // pairs.itemsize for row in values)
            offsets = Ragged.from_lengths(pairs, lengths).offsets.astype(np.int32)
            entries = pa.StructArray.from_arrays(
                [pairs["index"], pairs["value"]], ["index", "value"]
            )
            return pa.ListArray.from_arrays(offsets, entries)
        if values.dtype.kind in "OUS":
            is_bytes = self._field.kind == "bytes" or values.dtype.kind == "S"
            kind = pa.binary() if is_bytes else pa.string()
            return pa.array([value or None for value in values.tolist()], kind)
        if values.dtype.kind in "Mm" and np.datetime_data(values.dtype)[0] not in (
            "ms",
            "us",
            "ns",
        ):
            values = values.astype(f"{values.dtype.kind}8[s]")
        gaps = (
            values == column.options["missing"] if "missing" in column.options else values != values
        )
        if column.options.get("boolean"):
            values = values != 0
        elif values.dtype == np.float16:  # which few readers of Arrow take
            values = values.astype(np.float32)
        return pa.array(values, mask=gaps if gaps.any() else None)

    def _texts(self, ids: Array, mask: Any) -> Any:
        texts = [self._vocabulary.decode(row[real]) for row, real in zip(ids, mask, strict=True)]
        return pa.array(texts, pa.string())

    @cached_property
    def _vocabulary(self) -> Any:
        from leanfeed._schema.vocabulary import Vocabulary

        return Vocabulary.of(self._field)

    @cached_property
    def _words(self) -> Any:
        assert self.column.values is not None
        ragged = self.column.values.ragged
        buffers = map(pa.py_buffer, (ragged.offsets, ragged.values))
        words = pa.LargeStringArray.from_buffers(len(ragged), *buffers)
        words.validate(full=True)
        return words


def arrow_reader(view: View) -> Any:
    """A `pyarrow.RecordBatchReader` that holds a few megabytes of rows at a time."""
    view = undecoded(view)
    decoders = [_Decoder(column, view.schema) for column in all_columns(view.schema, axes=1)]
    schema = pa.schema([(it.column.name, it.type) for it in decoders])

    def decoded(batch: Batch) -> Any:
        arrays = []
        for decoder in decoders:
            field = decoder.column.field
            index = decoder.column.index
            values = batch[field] = dense(batch[field])
            arrays.append(
                decoder(values if index is None else values[..., index], batch.get(f"{field}_mask"))
            )
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def batches() -> Iterator[Any]:
        yield from map(decoded, view.scan(_batch_rows(view)))

    return pa.RecordBatchReader.from_batches(schema, batches())


def _batch_rows(view: View) -> int | None:
    """More rows than a scan's own, since each column of a batch costs a few calls."""
    fields = [*view.schema.fields.values(), *view.rows.leaves[0].fields.values()]
    if any(field.ragged for field in fields):
        return None
    size = max(sum(field.item_bytes for field in fields) // 2, 1)
    return max(1, min(_BATCH_BYTES // size, _MOST_BATCH_ROWS))


def to_pandas(view: View) -> Any:
    """Whole numbers and booleans with gaps take pandas' nullable types, so that none changes."""
    pandas = require("pandas", "pandas")
    table = arrow_reader(view).read_all()
    nested = {column.name for column in view.schema.columns if column.options.get("json")}

    def series(name: str, column: Any) -> Any:
        if name in nested and column.type == pa.string():
            return pandas.Series([_from_json(text) for text in column.to_pylist()], dtype=object)
        nullable = {pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}
        return column.to_pandas(types_mapper=nullable.get if column.null_count else None)

    return pandas.DataFrame({name: series(name, table[name]) for name in table.column_names})


def _from_json(text: str | None) -> Any:
    try:
        return text and json.loads(text)
    except ValueError:  # a text file's cells are packed as they stand
        return text


def export(view: View, path: Location, format: str | None, overwrite: bool) -> None:
    """Stream the rows into a file, which is whole or absent. Its ending may give the format."""
    name = os.fspath(path).lower()
    format = format or next((it for it in _WRITERS if name.endswith(f".{it}")), None)
    if format is None:
        raise InputError(
            f"The name {printable(path)} doesn't tell a format.\n"
            f"End it in one of {', '.join(f'.{it}' for it in _WRITERS)}, or pass --format."
        )
    if format not in _WRITERS:
        raise InputError(f"{quote(format)} is no format to export. {suggest(format, _WRITERS)}")
    if not overwrite and exists(path):
        raise InputError(f"{printable(path)} exists already. Pass --overwrite to replace it.")
    activity = Activity("scan", f"Writing {os.path.basename(path)}", len(view))
    with closing(arrow_reader(view)) as reader, replacing(path) as file, progress_bar(activity):

        def counted() -> Iterator[Any]:
            for batch in reader:
                yield batch
                activity.done += batch.num_rows

        _WRITERS[format](file, reader.schema, counted())


def _write_parquet(file: BinaryIO, schema: Any, batches: Iterator[Any]) -> None:
    from pyarrow import parquet

    words = [field.name for field in schema if field.type == pa.string()]
    with parquet.ParquetWriter(file, schema, use_dictionary=words) as writer:
        group = []
        size = 0
        for batch in batches:
            group.append(batch)
            if (size := size + batch.nbytes) >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group = []
                size = 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _write_csv(file: Any, schema: Any, batches: Iterator[Any]) -> None:
    from pyarrow import csv

    def flat(batch: Any) -> Any:
        arrays = [_as_cells(array) for array in batch.columns]
        if len(arrays) == 1 and arrays[0].null_count:  # readers skip blank lines
            arrays = [arrays[0].cast(pa.string()).fill_null("")]
        return pa.RecordBatch.from_arrays(arrays, schema.names)

    csv.write_csv(flat(pa.RecordBatch.from_pylist([], schema)), file)
    for batch in batches:
        csv.write_csv(flat(batch), file, csv.WriteOptions(include_header=False))


def _write_gzipped_csv(file: BinaryIO, schema: Any, batches: Iterator[Any]) -> None:
    from isal import igzip

    with igzip.IGzipFile("", "wb", fileobj=file, mtime=0) as packed:  # type: ignore[no-untyped-call]
        _write_csv(packed, schema, batches)


def _as_cells(array: Any) -> Any:
    """Lists become JSON, and bytes base64."""

    def plain(value: Any) -> str:
        return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)

    if pa.types.is_nested(array.type):
        return pa.array([json.dumps(it, default=plain) for it in array.to_pylist()], pa.string())
    if pa.types.is_binary(array.type):
        return pa.array([it and plain(it) for it in array.to_pylist()], pa.string())
    return array


_WRITERS: dict[str, Callable[[BinaryIO, Any, Iterator[Any]], None]] = {
    "parquet": _write_parquet,
    "csv": _write_csv,
    "csv.gz": _write_gzipped_csv,
}
