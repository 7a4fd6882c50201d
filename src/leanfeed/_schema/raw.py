"""Rows as a reader found them, before any column is given its type."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leanfeed._errors import printable, quote
from leanfeed._schema.cells import Cells, offsets_of

UNKNOWN_INDICES = "Left out {} values whose index is beyond the other store's columns."


def null_lists(name: str) -> str:
    return f"{{}} missing lists were packed as empty ones, in column {quote(name)}."


@dataclass(frozen=True, slots=True)
class Lists:
    """Rows of unequal length: row i is `values[offsets[i]:offsets[i + 1]]`.

    With a `width`, these are the rows of a sparse matrix, as records of index and value.
    """

    values: NDArray[Any]
    offsets: NDArray[np.int64]
    width: int | None = None

    @classmethod
    def sparse(cls, indices: Any, values: Any, offsets: Any, width: int) -> "Lists":
        pairs = np.empty(len(indices), [("index", np.int32), ("value", values.dtype)])
        pairs["index"] = indices
        pairs["value"] = values
        return cls(pairs, offsets.astype(np.int64), width)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> "Lists":
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            bounds = self.offsets[start : stop + 1]
            return Lists(self.values[bounds[0] : bounds[-1]], bounds - bounds[0], self.width)
        kept = self.values[np.repeat(rows, self.lengths)]
        return Lists(kept, offsets_of(self.lengths[rows]), self.width)


# Arrays have one entry a row, and are masked where whole numbers or booleans are missing.
# None is a column that has no values here, and so no type.
Values = NDArray[Any] | Cells | Lists | None


class BadRow(NamedTuple):
    """A row that can't be packed. `place` is its line, or its number among the rows."""

    place: int
    problem: str
    remedy: str = ""
    column: str | None = None
    text: str = ""


@dataclass
class RawBatch:
    """Consecutive rows of one file or object.

    Columns come singly, in `values`, or as one `grid` with their `positions` in it, so that a
    thousand columns of numbers can be read in one call.
    """

    rows: int
    origin: str
    first: int = 0  # rows of the origin that came before
    values: dict[str, Values] = field(default_factory=dict)
    grid: Cells | NDArray[Any] | None = None
    positions: Mapping[str, int] = field(default_factory=dict)
    order: list[str] | None = None  # the columns' order, if `values` don't simply come first
    lines: NDArray[Any] | None = None  # each row's line in a text file, from 1
    bad_rows: list[BadRow] = field(default_factory=list)  # those that the reader left out
    notes: Counter[str] = field(default_factory=Counter)  # reports, with {} for their count
    spelled_row: Callable[[int], str] | None = None  # a line's own text, for the file of bad rows
    optional: bool = False  # whether it is usual for a column to be absent
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # in the source's order
    types: Mapping[str, str] = field(default_factory=dict)  # of columns that the source settles

    @property
    def names(self) -> list[str]:
        return self.order or [*self.values, *self.positions]

    def column(self, name: str) -> Values:
        if self.grid is not None and name in self.positions:
            return self.grid[:, self.positions[name]]
        return self.values.get(name)

    def place(self, row: int) -> int:
        return self.first + row + 1 if self.lines is None else int(self.lines[row])

    def where(self, place: int) -> str:
        return f"{printable(self.origin)}, {'row' if self.lines is None else 'line'} {place:,}"

    @property
    def nbytes(self) -> int:
        """The sum of `row_bytes`, which is quicker to find."""
        size = 0
        for values in (self.grid, *self.values.values()):
            if isinstance(values, Cells):
                size += int(values.lengths.sum()) + 8 * self.rows
            elif isinstance(values, Lists):
                size += int(values.offsets[-1] - values.offsets[0]) * values.values[:1].nbytes
                size += 8 * self.rows
            elif values is not None:
                size += values.nbytes
        return size

    def row_bytes(self) -> NDArray[np.int64]:
        """About what each row's values take once they are copied out."""
        sizes = np.zeros(self.rows, np.int64)
        for values in (self.grid, *self.values.values()):
            if isinstance(values, Cells):
                sizes += values.lengths.sum(axis=1) if values is self.grid else values.lengths + 8
            elif isinstance(values, Lists):
                sizes += values.lengths * values.values[:1].nbytes + 8
            elif values is not None:
                sizes += values[:1].nbytes
        return sizes

    def only(self, names: list[str]) -> "RawBatch":
        """Some of the columns."""
        values = {name: self.values[name] for name in names if name in self.values}
        positions = {name: self.positions[name] for name in names if name in self.positions}
        return replace(self, values=values, positions=positions, order=names)

    def cut(self, start: int, stop: int) -> "RawBatch":
        """Some of the rows. Reports and bad rows go with the piece that starts at 0."""
        rows = slice(start, min(stop, self.rows))
        return replace(
            self,
            rows=rows.stop - start,
            first=self.first + start,
            values={name: None if v is None else v[rows] for name, v in self.values.items()},
            grid=None if self.grid is None else self.grid[rows],
            lines=None if self.lines is None else self.lines[rows],
            bad_rows=[] if start else self.bad_rows,
            notes=Counter() if start else self.notes,
        )


def distinct_names(names: Sequence[object]) -> list[str]:
    """Name the nameless columns c0, c1..., and repeated ones name_2, name_3..."""
    given = [str(name) for name in names]
    taken: set[str] = set(given)
    counts: Counter[str] = Counter()
    distinct = []
    for position, name in enumerate(given):
        stem = name or f"c{position}"
        if not name or counts[name]:
            name = stem
            while name in taken:
                counts[stem] = max(counts[stem], 1) + 1
                name = f"{stem}_{counts[stem]}"
            taken.add(name)
        else:
            counts[name] = 1
        distinct.append(name)
    return distinct
