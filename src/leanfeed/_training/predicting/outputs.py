"""Where predictions go: into arrays, or into one Parquet or CSV file."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from leanfeed._errors import InputError, printable, quote
from leanfeed._files import Location, replacing
from leanfeed._training.predicting.budget import PIECE_BYTES, FileBudget

if TYPE_CHECKING:
    import pyarrow as pa

SOLE_OUTPUT = "prediction"


class Scored(NamedTuple):
    """The outputs for some consecutive rows, by name; a table for each id; and some fields."""

    outputs: dict[str, np.ndarray]
    ids: list["pa.Table"]
    carried: dict[str, np.ndarray]

    @property
    def rows(self) -> int:
        return len(next(iter(self.outputs.values())))

    @property
    def width(self) -> tuple[int, int]:
        """Its columns in a file, and the bytes of a row."""
        outputs = sum(math.prod(it.shape[1:]) for it in self.outputs.values())
        return outputs + sum(it.num_columns for it in self.ids), -(-self.nbytes // self.rows)

    @property
    def nbytes(self) -> int:
        ids = sum(int(table.nbytes) for table in self.ids)
        return ids + sum(it.nbytes for it in (*self.outputs.values(), *self.carried.values()))


def named(outputs: Any, rows: int) -> dict[str, np.ndarray]:
    """What a model returned, as arrays by name."""
    if isinstance(outputs, tuple | list):
        outputs = {f"{SOLE_OUTPUT}{index}": values for index, values in enumerate(outputs)}
    elif not isinstance(outputs, Mapping):
        outputs = {SOLE_OUTPUT: outputs}
    arrays = {str(name): np.asarray(values) for name, values in outputs.items()}
    for name, values in arrays.items():
        if values.shape[:1] != (rows,):
            raise InputError(
                f"The model got {rows:,} rows, but its {quote(name)} has shape {values.shape}. "
                "Pass forward=, a function of the model and a batch with one result for each row."
            )
    return arrays


def joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    for name, first in parts[0].items():
        if any(part[name].shape[1:] != first.shape[1:] for part in parts):
            raise _changing_width(name)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def is_parquet(path: Location) -> bool:
    return _WRITERS.get(os.path.splitext(path)[1].lower()) is _parquet_writer


@contextmanager
def writing(path: Location, budget: FileBudget) -> Iterator[Callable[[Scored], None]]:
    """A function that appends a piece. The file appears if the block ends without an error."""
    from leanfeed._data.exporting import as_cells

    open_writer = _WRITERS.get(os.path.splitext(path)[1].lower())
    if open_writer is None:
        raise InputError(f"{printable(path)}: predictions go in a .parquet or a .csv file.")
    with replacing(path) as file, ExitStack() as stack:
        writer = schema = None

        def write(piece: Scored) -> None:
            nonlocal writer, schema
            table = _table(piece, as_cells if open_writer is _csv_writer else None)
            if writer is None:
                schema = table.schema
                writer = stack.enter_context(open_writer(file, schema))
            if table.schema.names != schema.names:
                raise _changing_width(SOLE_OUTPUT)
            if table.schema != schema:
                table = table.cast(schema)
            if open_writer is _csv_writer:
                writer.write_table(table)
            else:
                writer.write_table(table, row_group_size=len(table))

        groups = _RowGroups(budget, write)
        yield groups.add
        groups.flush()


class _RowGroups:
    """Passes pieces on, gathered into larger ones where the budget asks for that."""

    def __init__(self, budget: FileBudget, write: Callable[[Scored], None]) -> None:
        self._budget = budget
        self._write = write
        self._size: int | None = None
        self._filled = 0
        self._outputs: dict[str, np.ndarray] = {}
        self._ids: list[list[pa.Table]] = []

    def add(self, piece: Scored) -> None:
        if self._size is None:
            self._budget.check(*piece.width)
            self._size = self._budget.group_rows(*piece.width)
            # Each column lies in one run, so that Arrow takes it without a copy.
            self._outputs = {
                name: np.moveaxis(np.empty((*it.shape[1:], self._size), it.dtype), -1, 0)
                for name, it in piece.outputs.items()
            }
        if not self._size:
            self._write(piece)
            return
        if _shapes(piece.outputs) != _shapes(self._outputs):
            raise _changing_width(SOLE_OUTPUT)
        done = 0
        while count := min(piece.rows - done, self._size - self._filled):
            for name, values in piece.outputs.items():
                kept = self._outputs[name]
                kind = np.promote_types(kept.dtype, values.dtype)  # words may get longer
                self._outputs[name] = kept = kept.astype(kind, copy=False)
                kept[self._filled : self._filled + count] = values[done : done + count]
            self._ids.append([table.slice(done, count) for table in piece.ids])
            done += count
            self._filled += count
            if self._filled == self._size:
                self.flush()

    def flush(self) -> None:
        import pyarrow as pa

        if self._filled:
            outputs = {name: values[: self._filled] for name, values in self._outputs.items()}
            ids = [pa.concat_tables(parts) for parts in zip(*self._ids, strict=True)]
            self._filled, self._ids = 0, []
            self._write(Scored(outputs, ids, {}))


def _shapes(outputs: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: values.shape[1:] for name, values in outputs.items()}


def _table(piece: Scored, flatten: Callable[["pa.Array"], "pa.Array"] | None) -> "pa.Table":
    import pyarrow as pa

    columns = [(name, table[name]) for table in piece.ids for name in table.column_names]
    if flatten:
        columns = [(name, flatten(column.combine_chunks())) for name, column in columns]
    for name, values in piece.outputs.items():
        flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
        names = [f"{name}_{index}" for index in range(flat.shape[1])]
        columns += zip(names if len(names) > 1 else [name], flat.T, strict=True)
    if len(dict(columns)) < len(columns):
        raise InputError("An id has the name of an output. Rename that with forward=.")
    return pa.table(dict(columns))


def _changing_width(name: str) -> InputError:
    return InputError(
        f"The width of {quote(name)} changes from batch to batch. "
        "Fix it with pad_to= and max_length=, or reduce it with forward=."
    )


def _parquet_writer(file: BinaryIO, schema: Any) -> Any:
    from pyarrow import parquet, types

    # Scores seldom repeat, so a dictionary of them would only cost time.
    repeating = [field.name for field in schema if not types.is_floating(field.type)]
    return parquet.ParquetWriter(file, schema, use_dictionary=repeating)


def _csv_writer(file: BinaryIO, schema: Any) -> Any:
    from pyarrow import csv

    rows = min(max(PIECE_BYTES // (16 * len(schema)), 1), 1024)  # that are text at a time
    return csv.CSVWriter(file, schema, write_options=csv.WriteOptions(batch_size=rows))


_WRITERS = {".parquet": _parquet_writer, ".pq": _parquet_writer, ".csv": _csv_writer}
