"""An array of numbers a row: all of one shape, or differing in their first axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from leanfeed._columns.base import ColumnType
from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.output import AnyOutput, Output, Statistics
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array, Column, DType, Field, Ragged
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import Lists, Values
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

V = TypeVar("V")


class FixedArray(ColumnType):
    name = "array"
    kind = "list"
    is_shaped = True

    def writer(self, targets: Sequence[Target[ColumnType]], terms: Terms, room: Room) -> AnyOutput:
        return _Even(targets, terms, room)


class RaggedArray(ColumnType):
    name = "ragged"
    kind = "list"
    is_shaped = True
    is_padded = True

    def writer(self, targets: Sequence[Target[ColumnType]], terms: Terms, room: Room) -> AnyOutput:
        return _Uneven(targets, terms, room)


class Shaped(Output[ColumnType, V]):
    """The base of the writers of an array a row."""

    def start(self) -> None:
        self.field = Field(self.storable_dtype, self.type.shape)

    def statistics(self) -> Statistics:
        return {}

    def cast(self, rows: Conversion, values: Array) -> Array:
        """Values in the field's type, which is widened if it was only a guess."""
        from leanfeed._columns.packing.conversion import narrowed

        target = self.target
        dtype = self.type.dtype
        if hasattr(values, "mask"):
            values = np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values))
        if values.dtype == dtype or not values.size:
            return values.astype(dtype, copy=False)
        if dtype.kind == "f" and target.told:
            return narrowed(values, dtype, [target.name], rows)
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(dtype)
        is_kept = np.array_equal(cast, values, equal_nan=True)
        if not is_kept or (dtype.kind == "b" and not target.told):
            if target.told:
                where = rows.batch.where(rows.batch.place(0))
                raise InputError(
                    f"{where} or soon after, column {quote(target.name)}: a value doesn't fit "
                    f"{dtype}.\nChoose a wider type with types=."
                )
            wider = Finding(self.type.name, np.result_type(dtype, values.dtype), self.type.shape)
            raise rows.surprise(0, target, wider, f"soon after, it holds {values.dtype}")
        return cast

    def other_shape(self, rows: Conversion, lists: Lists) -> Exception:
        if not self.target.told:
            return rows.surprise(0, self.target, Finding("json"), "its arrays have another shape")
        return InputError(
            f"{rows.batch.where(rows.batch.place(0))}, column {quote(self.target.name)}: expected "
            f"arrays of shape {self.field.shape}, found {(None, *lists.values.shape[1:])}."
        )


class _Even(Shaped[Array]):
    def convert(self, rows: Conversion) -> Array:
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
                finding = Finding("ragged", self.type.dtype, (None, *shape[1:]))
                row = int(odd.argmax())
                raise rows.surprise(row, target, finding, f"it has {lists.lengths[row]:,} values")
            rows.fault(odd, target, f"{shape[0]:,} values")
        even = np.zeros((len(lists), *shape), self.field.dtype)
        even[~odd] = self.cast(rows, lists[~odd].values).reshape(-1, *shape)
        return even

    def commit(self, values: Array) -> Array:
        return values

    def columns(self) -> list[Column]:
        """A matrix called `x` is a table's worth of columns, not one."""
        return [] if self.name == self.target.name == "x" else [self.column(self.type)]


class _Uneven(Shaped[Lists]):
    def convert(self, rows: Conversion) -> Lists:
        values = rows.column(self.target, has_shape=True)
        shape = self.field.item_shape
        lists = _as_lists(values, rows.batch.rows, self.field.dtype, shape)
        if lists.width is not None or lists.values.shape[1:] != shape:
            raise self.other_shape(rows, lists)
        return Lists(self.cast(rows, lists.values), lists.offsets)

    def commit(self, values: Lists) -> Ragged:
        return Ragged(values.values, values.offsets)


def _as_lists(values: Values, rows: int, dtype: DType, inner: tuple[int, ...]) -> Lists:
    assert not isinstance(values, Cells)
    if values is None or (isinstance(values, Lists) and not values.values.size):
        return Lists(np.empty((0, *inner), dtype), np.zeros(rows + 1, np.int64))
    if isinstance(values, Lists):
        return values
    flat = values.reshape(rows * values.shape[1], *values.shape[2:])
    return Lists(flat, np.arange(rows + 1) * values.shape[1])
