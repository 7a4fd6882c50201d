"""Columns that become a field of their own: text, bytes, times, arrays, lists and sparse rows."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._packing.blueprint import Blueprint, Target
from leanfeed._packing.writing.output import Output, Statistics
from leanfeed._packing.writing.tokens import drop_empty
from leanfeed._packing.writing.values import Conversion, as_cells, as_times, narrowed
from leanfeed._schema import Array, Column, Field, Ragged
from leanfeed._schema.cells import Cells
from leanfeed._schema.inference import Finding
from leanfeed._schema.raw import Lists
from leanfeed._sources.text.libsvm import UNKNOWN_INDICES
from leanfeed._store import storable
from leanfeed._system import Room


class _Counted(Output):
    _count = _missing = 0

    def count(self, present: Array) -> None:
        self._count += (found := int(np.count_nonzero(present)))
        self._missing += len(present) - found

    def statistics(self) -> Statistics:
        return {self.target.name: {"count": self._count, "missing": self._missing}}


class Strings(_Counted):
    """Text, bytes, or nested values as JSON text."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        is_bytes = self.target.finding.kind == "bytes"
        self._kind: Literal["bytes", "text"] = "bytes" if is_bytes else "text"
        self.field = Field.of_bytes(self._kind)

    def convert(self, rows: Conversion) -> Lists:
        cells = as_cells(rows, self.target)
        if self.target.finding.kind == "text":
            drop_empty(rows, cells)
        return Lists(*cells.joined())

    def commit(self, values: Lists) -> Ragged:
        self.count(values.lengths)
        return Ragged(values.values, values.offsets)

    def columns(self) -> list[Column]:
        return [self.describe(self.target, self._kind)]


class Times(_Counted):
    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(_dtype_of(self.target))

    def convert(self, rows: Conversion) -> Array:
        return as_times(rows, self.target)

    def commit(self, values: Array) -> Array:
        self.count(values == values)
        return values

    def columns(self) -> list[Column]:
        return [self.describe(self.target, "time")]


class Arrays(Output):
    """Arrays of one shape, a row each."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(_dtype_of(self.target), self.target.finding.shape)

    def convert(self, rows: Conversion) -> Any:
        target = self.target
        shape = self.field.item_shape
        values = rows.column(target, has_shape=bool(shape))
        if isinstance(values, np.ndarray) and values.shape[1:] == shape:
            return self.cast(rows, values)
        lists = _as_lists(values, rows.batch.rows, self.field.dtype, shape[1:])
        if not shape or lists.values.shape[1:] != shape[1:]:
            raise self.other_shape(rows, lists)
        if (odd := lists.lengths != shape[0]).any():
            if not target.told:
                finding = replace(target.finding, kind="list", shape=shape[1:])
                row = int(odd.argmax())
                raise rows.surprise(row, target, finding, f"it has {lists.lengths[row]:,} values")
            rows.fault(odd, target, f"{shape[0]:,} values")
        even = np.zeros((len(lists), *shape), self.field.dtype)
        even[~odd] = self.cast(rows, lists[~odd].values).reshape(-1, *shape)
        return even

    def cast(self, rows: Conversion, values: Array) -> Array:
        """Values in the field's type, which is widened if it was only a guess."""
        target = self.target
        dtype = _dtype_of(self.target)
        if hasattr(values, "mask"):
            values = np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values))
        if values.dtype == dtype or not values.size:
            return values.astype(dtype, copy=False)
        if dtype.kind == "f" and target.told:
            return narrowed(values, dtype, [target.name], rows)
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(dtype)
        if (dtype.kind == "b" and not target.told) or not np.array_equal(
            cast, values, equal_nan=True
        ):
            if target.told:
                where = rows.batch.where(rows.batch.place(0))
                raise InputError(
                    f"{where} or soon after, column {quote(target.name)}: a value doesn't fit "
                    f"{dtype}.\nChoose a wider type with types=."
                )
            wider = replace(target.finding, dtype=np.result_type(dtype, values.dtype))
            raise rows.surprise(0, target, wider, f"soon after, it holds {values.dtype}")
        return cast

    def other_shape(self, rows: Conversion, lists: Lists) -> Exception:
        if not self.target.told:
            return rows.surprise(0, self.target, Finding("json"), "its arrays have another shape")
        return InputError(
            f"{rows.batch.where(rows.batch.place(0))}, column {quote(self.target.name)}: expected "
            f"arrays of shape {self.field.shape}, found {(None, *lists.values.shape[1:])}."
        )

    def columns(self) -> list[Column]:
        """A matrix called `x` is a table's worth of columns, not one."""
        is_x = self.name == self.target.name == "x" and not self.field.ragged
        return [] if is_x else [self.describe(self.target, "list")]


class RaggedArrays(Arrays):
    """Arrays that differ in their first axis."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(self.field.dtype, (None, *self.field.shape))

    def convert(self, rows: Conversion) -> Lists:
        values = rows.column(self.target, has_shape=True)
        shape = self.field.item_shape
        lists = _as_lists(values, rows.batch.rows, self.field.dtype, shape)
        if lists.width is not None or lists.values.shape[1:] != shape:
            raise self.other_shape(rows, lists)
        return Lists(self.cast(rows, lists.values), lists.offsets)

    def commit(self, values: Lists) -> Ragged:
        return Ragged(values.values, values.offsets)


class Sparse(Arrays):
    """Rows of index and value. The matrix is as wide as its widest batch, or as `like`."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field.of_sparse(_dtype_of(self.target), self.target.finding.shape[0])

    def convert(self, rows: Conversion) -> Lists:
        lists = rows.column(self.target, has_shape=True)
        if not isinstance(lists, Lists) or lists.width is None:
            raise rows.mismatch(self.target, lists)
        pairs = lists.values
        offsets = lists.offsets
        width = lists.width
        if self.plan.like and width > (width := self.target.finding.shape[0]):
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


def _dtype_of(target: Target) -> np.dtype[Any]:
    dtype = target.finding.dtype
    if dtype is None or not storable(dtype):
        raise InputError(
            f"Column {quote(target.name)} has the type {dtype}, which a store can't hold.\n"
            'Choose another with types=, such as "float64".'
        )
    return dtype


def _as_lists(values: Any, rows: int, dtype: np.dtype[Any], inner: tuple[int, ...]) -> Lists:
    assert not isinstance(values, Cells)
    if values is None or (isinstance(values, Lists) and not values.values.size):
        return Lists(np.empty((0, *inner), dtype), np.zeros(rows + 1, np.int64))
    if isinstance(values, Lists):
        return values
    flat = values.reshape(rows * values.shape[1], *values.shape[2:])
    return Lists(flat, np.arange(rows + 1) * values.shape[1])
