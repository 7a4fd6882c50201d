"""Sparse rows: records of an index and a value, which a batch holds as a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._columns.arrays import Shaped
from leanfeed._columns.base import ColumnType
from leanfeed._columns.forms import Arrangement, Batching, Counts, Form, Objects, Unreadable
from leanfeed._columns.packing.output import AnyOutput
from leanfeed._errors import require
from leanfeed._schema import Array, Batch, Column, DType, Field, Ragged, Shape
from leanfeed._schema.raw import UNKNOWN_INDICES, Lists
from leanfeed._system import MB, Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

_MOST_DENSE = 4096  # columns that are still shown side by side


@dataclass(frozen=True, kw_only=True)
class Sparse(ColumnType):
    name = "sparse"
    kind = "bytes"
    is_shaped = True
    is_sparse = True

    undecoded: bool = False

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return field.dtype["value"], (field.options["width"],)

    def writer(self, targets: Sequence[Target[ColumnType]], terms: Terms, room: Room) -> AnyOutput:
        return _Pairs(targets, terms, room)

    def widened(self, other: Field) -> Field:
        return max(self.stored, other, key=lambda field: field.options["width"])

    def form(self, name: str, options: Batching) -> Form:
        return (Objects if self.undecoded else _Matrices)(name, self.stored, options)

    def to_stored(self, values: Array, mask: Array | None) -> Ragged:
        record = self.stored.dtype
        if self.undecoded:
            pairs = np.frombuffer(b"".join(values), record)
            return Ragged.from_lengths(pairs, (len(row) // record.itemsize for row in values))
        if isinstance(values, np.ndarray):
            rows, indices = values.nonzero()
            lists = Ragged.from_lengths(values[rows, indices], np.count_nonzero(values, axis=1))
        else:
            matrix = values.tocsr()
            indices = matrix.indices
            lists = Ragged(matrix.data, matrix.indptr.astype(np.int64))
        pairs = np.empty(len(indices), record)
        pairs["index"] = indices
        pairs["value"] = lists.values
        return Ragged(pairs, lists.offsets)

    @property
    def is_costly(self) -> bool:
        return bool(self.stored.options["width"] > _MOST_DENSE)

    @property
    def label(self) -> str:
        return self.name if self.undecoded else str(self.dtype)

    def contents(self, names: str) -> str:
        return "sparse rows"

    def measured(self, values: Array, mask: Array | None) -> tuple[Array, int | None]:
        numbers, gap = super().measured(values, mask)
        return (numbers // self.stored.dtype.itemsize, None) if self.undecoded else (numbers, gap)

    def cells_to_arrow(self, values: Array) -> ArrowArray:
        import pyarrow as pa

        if not self.undecoded:
            return super().cells_to_arrow(values)
        rows = self.to_stored(values, None)
        pairs = rows.values
        entries = pa.StructArray.from_arrays([pairs["index"], pairs["value"]], ["index", "value"])
        return pa.ListArray.from_arrays(rows.offsets.astype(np.int32), entries)


class _Matrices(Form):
    """A dense matrix, or SciPy's CSR array on request."""

    def __init__(self, name: str, field: Field, options: Batching) -> None:
        super().__init__(name, field, options)
        self._scipy = require("scipy.sparse", "sparse") if options.sparse else None
        self.import_bytes = 24 * MB if options.sparse else 0

    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        indices = rows.flat["index"].copy()
        values = rows.flat["value"].copy()
        shape = (len(rows), self.field.options["width"])
        offsets = rows.offsets - rows.offsets[0]
        if len(outside := np.flatnonzero(indices.view(np.uint32) >= shape[1])):
            place = int(np.searchsorted(offsets, outside[0], side="right")) - 1
            raise Unreadable(self.name, place, "an index is out of range, so the store is damaged")
        if self._scipy:
            return {self.name: self._scipy.csr_array((values, indices, offsets), shape=shape)}
        out = np.zeros(shape, values.dtype)
        out[np.repeat(np.arange(len(rows)), rows.lengths), indices] = values
        return {self.name: out}

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        dense = rows * self.field.options["width"] * self.field.dtype["value"].itemsize
        return items * (self.field.item_bytes + 16) + (0 if self._scipy else dense)


class _Pairs(Shaped[Lists]):
    """The matrix is as wide as its widest batch, or as `like`."""

    def start(self) -> None:
        self._first_width = self.type.shape[0] or 0
        self.field = Field.of_sparse(self.storable_dtype, self._first_width)

    def convert(self, rows: Conversion) -> Lists:
        lists = rows.column(self.target, has_shape=True)
        if not isinstance(lists, Lists) or lists.width is None:
            raise rows.mismatch(self.target, lists)
        pairs = lists.values
        offsets = lists.offsets
        width = lists.width
        if self.terms.like and width > self._first_width:
            width = self._first_width
            known = pairs["index"] < width
            rows.notes[UNKNOWN_INDICES] += len(known) - int(known.sum())
            pairs = pairs[known]
            offsets = np.append(0, known.cumsum())[offsets]
        return Lists.sparse(pairs["index"], self.cast(rows, pairs["value"]), offsets, width)

    def commit(self, values: Lists) -> Ragged:
        width = max(values.width or 0, self.field.options["width"])
        self.field = replace(self.field, options={"width": width})
        return Ragged(values.values, values.offsets)

    def columns(self) -> list[Column]:
        return []
