"""Where predictions go: into arrays, or into one Parquet or CSV file."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from leanfeed._errors import InputError, printable, quote
from leanfeed._files import Location, replacing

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


@contextmanager
def writing(path: Location) -> Iterator[Callable[[Scored], None]]:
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
            writer.write_table(table.cast(schema))

        yield write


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

    return csv.CSVWriter(file, schema)


_WRITERS = {".parquet": _parquet_writer, ".pq": _parquet_writer, ".csv": _csv_writer}
