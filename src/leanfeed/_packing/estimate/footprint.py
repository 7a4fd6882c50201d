"""What rows would take as Python lists and as a pandas DataFrame."""

import functools
import importlib.metadata
import threading
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from leanfeed._columns import ColumnType
from leanfeed._packing.blueprint import Blueprint
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import Lists, RawBatch, Values

# CPython's objects, without the pointer to each.
_POINTER = 8
_NUMBER = 24
_STRING = 49
_LIST = 56
_TIME = 48
_ARRAY = 112
_MOST_CELLS = 20_000  # of a grid, in one batch


@dataclass
class _ColumnSizes:
    """A column as the source has it. Sizes are sums over the rows."""

    characters: float = 0
    strings: float = 0  # cells that aren't empty
    items: float = 0  # numbers, where a row has several
    item_bytes: int = 8
    is_spelled: bool = False
    is_dictionary: bool = False


class SourceSizes:
    """Adds up batches, from any thread."""

    def __init__(self) -> None:
        self.rows = 0
        self.first_line: int | None = None  # of the first file, as are the next two
        self.last_line = 0
        self.rows_in_lines = 0
        self._origin: str | None = None
        self._columns: dict[str, _ColumnSizes] = defaultdict(_ColumnSizes)
        self._lock = threading.Lock()

    def add(self, batch: RawBatch) -> None:
        if not batch.rows:
            return
        with self._lock:
            self.rows += batch.rows
            self._add_lines(batch)
            self._add_grid(batch)
            for name, values in batch.values.items():
                self._add_values(self._columns[name], values)

    def per_row(self, blueprint: Blueprint) -> tuple[float, float]:
        """A row's bytes in a list of lists, and in a DataFrame with pandas' default types."""
        lists = float(_POINTER + _LIST)
        frame = 0.0
        for target in blueprint.targets:
            column = self._columns[target.name]
            in_lists, in_frame = _cell_bytes(column, target.type, max(self.rows, 1))
            lists += _POINTER + in_lists
            frame += in_frame
        return lists, frame

    def _add_lines(self, batch: RawBatch) -> None:
        self._origin = self._origin or batch.origin
        if batch.lines is not None and batch.origin == self._origin:
            self.first_line = min(int(batch.lines[0]), self.first_line or int(batch.lines[0]))
            self.last_line = max(int(batch.lines[-1]), self.last_line)
            self.rows_in_lines += batch.rows

    def _add_grid(self, batch: RawBatch) -> None:
        grid = batch.grid
        if not isinstance(grid, Cells):
            for name in batch.positions:
                self._add_values(self._columns[name], batch.column(name))
            return
        lengths = grid[:: max(grid.starts.size // _MOST_CELLS, 1)].lengths
        characters = (lengths.mean(axis=0) * batch.rows).tolist()
        strings = ((lengths > 0).mean(axis=0) * batch.rows).tolist()
        for name, position in batch.positions.items():
            column = self._columns[name]
            column.characters += characters[position]
            column.strings += strings[position]
            column.is_spelled = True

    def _add_values(self, column: _ColumnSizes, values: Values) -> None:
        if isinstance(values, Cells):
            column.characters += int(values.lengths.sum())
            column.strings += int(np.count_nonzero(values.lengths))
            column.is_spelled = values.holds == "spelled"
            column.is_dictionary = values.holds == "category"
        elif isinstance(values, Lists):
            column.items += values.values.size
            column.item_bytes = values.values.itemsize
        elif values is not None:
            if values.ndim > 1:
                column.items += values.size
            column.item_bytes = 8 if np.ma.is_masked(values) else values.itemsize


def _cell_bytes(column: _ColumnSizes, kind: ColumnType, rows: int) -> tuple[float, float]:
    """The mean size of a cell as a Python object, and in a DataFrame."""
    characters = column.characters / rows
    items = column.items / rows
    string = characters + _STRING * column.strings / rows
    if kind.is_shaped:
        wrapper = _POINTER + _ARRAY if None in kind.shape else 0
        return _LIST + items * (_POINTER + _NUMBER), wrapper + items * column.item_bytes
    if kind.is_boolean:
        return 0, 1
    if kind.is_number:
        return _NUMBER, column.item_bytes
    if kind.is_time and not column.is_spelled:
        return _TIME, 8
    if column.is_dictionary:
        return string, 2
    return string, _POINTER + (characters if _has_arrow_strings() else string)


@functools.cache
def _has_arrow_strings() -> bool:
    """From version 3, pandas keeps strings in Arrow's layout."""
    try:
        return int(importlib.metadata.version("pandas").partition(".")[0]) >= 3
    except importlib.metadata.PackageNotFoundError:
        return True
