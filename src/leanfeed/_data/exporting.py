"""A view's rows as the source's columns again: Arrow batches, a DataFrame, or a file."""

import base64
import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, BinaryIO, TypeAlias, cast

import numpy as np
import pyarrow as pa

from leanfeed._columns import ColumnType, type_of
from leanfeed._errors import InputError, printable, quote, require, suggest, warn
from leanfeed._files import Location, exists, replacing
from leanfeed._progress import Activity, progress_bar
from leanfeed._schema import Batch
from leanfeed._system import MB
from leanfeed._views.names import all_columns
from leanfeed._views.steps import dense
from leanfeed._views.view import View, undecoded

if TYPE_CHECKING:
    from pandas import DataFrame

Batches: TypeAlias = Iterator[pa.RecordBatch]

_BATCH_BYTES = 4 * MB
_MOST_BATCH_ROWS = 1 << 16
_GROUP_BYTES = 32 * MB
_FORMULA = r"^\s*[-+=@]\s*\S"
_SIGNED_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?%?\s*$"


def arrow_reader(view: View) -> pa.RecordBatchReader:
    """A reader that holds a few megabytes of rows at a time."""
    view = undecoded(view)
    types = [(it, type_of(it, view.schema)) for it in all_columns(view.schema, axes=1)]
    schema = pa.schema([(column.name, _arrow_type(column.name, it)) for column, it in types])

    def decoded(batch: Batch) -> pa.RecordBatch:
        arrays = []
        for column, kind in types:
            values = batch[column.field] = dense(batch[column.field])
            if column.index is not None:
                values = values[..., column.index]
            arrays.append(kind.to_arrow(values, batch.get(f"{column.field}_mask")))
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def batches() -> Batches:
        yield from map(decoded, view.scan(_batch_rows(view)))

    return pa.RecordBatchReader.from_batches(schema, batches())


def _arrow_type(name: str, kind: ColumnType) -> pa.DataType:
    if None in kind.shape[1:] or kind.dtype.kind == "c":
        what = "complex numbers" if kind.dtype.kind == "c" else "several padded axes"
        raise InputError(
            f"A table can't hold {quote(name)}, which has {what}.\nLeave it out with select."
        )
    sizes = (0, *(size or 0 for size in kind.shape))
    return kind.to_arrow(np.empty(sizes, kind.dtype), np.empty(sizes[:2], bool)).type


def _batch_rows(view: View) -> int | None:
    """More rows than a scan's own, since each column of a batch costs a few calls."""
    fields = [*view.schema.fields.values(), *view.rows.leaves[0].fields.values()]
    if any(field.ragged for field in fields):
        return None
    size = max(sum(field.item_bytes for field in fields) // 2, 1)
    return max(1, min(_BATCH_BYTES // size, _MOST_BATCH_ROWS))


def to_pandas(view: View) -> "DataFrame":
    """Whole numbers and booleans with gaps take pandas' nullable types, so that none changes."""
    pandas = require("pandas", "pandas")
    table = arrow_reader(view).read_all()
    types = {column.name: type_of(column, view.schema) for column in view.schema.columns}

    def series(name: str, column: pa.ChunkedArray) -> object:
        if name in types and (objects := types[name].to_objects(column)) is not None:
            return pandas.Series(objects, dtype=object)
        nullable = {pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}
        return column.to_pandas(types_mapper=nullable.get if column.null_count else None)

    return pandas.DataFrame({name: series(name, table[name]) for name in table.column_names})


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

        def counted() -> Batches:
            for batch in reader:
                yield batch
                activity.done += batch.num_rows

        _WRITERS[format](file, reader.schema, counted())


def _write_parquet(file: BinaryIO, schema: pa.Schema, batches: Batches) -> None:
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


def _write_csv(file: BinaryIO, schema: pa.Schema, batches: Batches) -> None:
    from pyarrow import csv

    formulas = _Formulas()
    formulas.add("the header", pa.array(schema.names, pa.string()))

    def flat(batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = [as_cells(array) for array in batch.columns]
        for name, array in zip(schema.names, arrays, strict=True):
            if array.type == pa.string():
                formulas.add(f"column {quote(name)}", array)
        if len(arrays) == 1 and arrays[0].null_count:  # readers skip blank lines
            arrays = [arrays[0].cast(pa.string()).fill_null("")]
        return pa.RecordBatch.from_arrays(arrays, schema.names)

    csv.write_csv(flat(pa.RecordBatch.from_pylist([], schema)), file)
    for batch in batches:
        csv.write_csv(flat(batch), file, csv.WriteOptions(include_header=False))
    formulas.report()


class _Formulas:
    """Counts the cells that a spreadsheet would run. Escaping them would change the data."""

    def __init__(self) -> None:
        self._count = 0
        self._first = ""

    def add(self, where: str, cells: pa.Array) -> None:
        from pyarrow import compute

        found = cells.filter(compute.match_substring_regex(cells, _FORMULA))
        found = found.filter(compute.invert(compute.match_substring_regex(found, _SIGNED_NUMBER)))
        if len(found) and not self._count:
            self._first = f"{quote(found[0].as_py())} in {where}"
        self._count += len(found)

    def report(self) -> None:
        if self._count:
            warn(
                f"A spreadsheet may run {self._count:,} of the cells as formulas, such as "
                f"{self._first}. They were written exactly as they are.\n"
                "Import the file with its columns set to text, or export it as Parquet."
            )


def _write_gzipped_csv(file: BinaryIO, schema: pa.Schema, batches: Batches) -> None:
    from isal import igzip

    with igzip.IGzipFile("", "wb", fileobj=file, mtime=0) as packed:  # type: ignore[no-untyped-call]
        _write_csv(cast(BinaryIO, packed), schema, batches)


def as_cells(array: pa.Array) -> pa.Array:
    """Lists become JSON, and bytes base64."""

    def plain(value: object) -> str:
        return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)

    if pa.types.is_nested(array.type):
        return pa.array([json.dumps(it, default=plain) for it in array.to_pylist()], pa.string())
    if pa.types.is_binary(array.type):
        return pa.array([it and plain(it) for it in array.to_pylist()], pa.string())
    return array


_WRITERS: dict[str, Callable[[BinaryIO, pa.Schema, Batches], None]] = {
    "parquet": _write_parquet,
    "csv": _write_csv,
    "csv.gz": _write_gzipped_csv,
}
