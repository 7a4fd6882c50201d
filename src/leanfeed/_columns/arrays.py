"""An array of numbers a row: all of one shape, or differing in their first axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from leanfeed._columns.base import ColumnType, Recoder
from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.output import AnyOutput, Output, Statistics
from leanfeed._columns.settings import Options
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array, Column, Field, Ragged
from leanfeed._schema.cells import Cells
from leanfeed._schema.nested import all_missing, as_lists, is_blank, is_masked
from leanfeed._schema.raw import Lists, Values
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

V = TypeVar("V")


@dataclass(frozen=True, kw_only=True)
class _Numbers(ColumnType):
    kind = "list"
    is_shaped = True

    missing: int | None = None  # the least of the dtype, once a whole number is missing

    @property
    def gap(self) -> int | None:
        return self.missing

    def options(self) -> Options:
        marked = {} if self.missing is None else {"missing": self.missing}
        return {**super().options(), **marked}

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        united, _ = super().unite(other, name)
        return other if self.gap is None and other.gap is not None else united, None


class FixedArray(_Numbers):
    name = "array"

    def writer(self, targets: Sequence[Target[ColumnType]], terms: Terms, room: Room) -> AnyOutput:
        return _Even(targets, terms, room)


class RaggedArray(_Numbers):
    name = "ragged"
    is_padded = True

    def writer(self, targets: Sequence[Target[ColumnType]], terms: Terms, room: Room) -> AnyOutput:
        return _Uneven(targets, terms, room)


class Shaped(Output[ColumnType, V]):
    """The base of the writers of an array a row."""

    _gap: int | None = None

    def start(self) -> None:
        self.field = Field(self.storable_dtype, self.type.shape)

    def statistics(self) -> Statistics:
        return {}

    def columns(self) -> list[Column]:
        if self._gap is None:
            return [self.column(self.type)]
        assert isinstance(self.type, _Numbers)
        return [self.column(replace(self.type, missing=self._gap))]

    def cast(self, rows: Conversion, values: Array) -> Array:
        """Values in the field's type, with NaN or a whole number for the missing."""
        cast = self.cast_with_mask(rows, values)
        if not is_masked(cast):
            return cast
        gap = 0  # any value of a narrow type may be a real one
        if cast.dtype.kind == "i" and cast.dtype.itemsize >= 4:
            gap = self._gap = np.iinfo(cast.dtype).min
        name = quote(self.target.name)
        note = f"{{}} missing values in the arrays of column {name} were packed as {gap}."
        rows.notes[note] += int(np.ma.getmaskarray(cast).sum())
        return np.asarray(np.ma.filled(cast, gap))

    def cast_with_mask(self, rows: Conversion, values: Array) -> Array:
        """The same, but missing whole numbers stay masked."""
        if not is_masked(values):
            return self._exactly(rows, values)
        gaps = np.ma.getmaskarray(values)
        if gaps.all():
            cast = np.zeros(values.shape, self.type.dtype)
        else:
            cast = self._exactly(rows, np.asarray(np.ma.filled(values, 0)))
        if not gaps.any():
            return cast
        if cast.dtype.kind in "fc":
            return np.where(gaps, np.nan, cast)
        return np.ma.MaskedArray(cast, gaps)

    def _exactly(self, rows: Conversion, values: Array) -> Array:
        """The field's type is widened if it was only a guess."""
        from leanfeed._columns.packing.numeric import narrowed

        target = self.target
        dtype = self.type.dtype
        if values.dtype == dtype or not values.size:
            return values.astype(dtype, copy=False)
        if target.is_blank and not target.told:
            raise rows.mismatch(target, rows.batch.column(target.name))
        if dtype.kind == "f" and (target.told or (dtype.itemsize, values.dtype.kind) == (8, "i")):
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

    def other_shape(self, rows: Conversion, values: Values) -> Exception:
        from leanfeed._columns.packing.inference import find_kind

        target = self.target
        found = find_kind([values], rows.terms.spelling, ())
        if target.told:
            return InputError(
                f"{rows.batch.where(rows.batch.place(0))}, column {quote(target.name)}: expected "
                f"arrays of shape {self.type.shape}, found {found.shape}."
            )
        depth = len(self.type.shape)
        if target.is_blank:
            finding = found
        elif found.dtype is None or len(found.shape) != depth or found.kind == "sparse":
            finding = Finding("json")
        else:
            dtype = np.result_type(self.type.dtype, found.dtype)
            finding = Finding("nested", dtype, (None,) * depth)
        return rows.surprise(0, target, finding, "its arrays have another shape")

    def lists(self, rows: Conversion, values: Values, inner: tuple[int, ...]) -> Lists:
        """The column as lists of items of the shape `inner`."""
        if values is None:
            values = Lists(np.empty(0), np.zeros(rows.batch.rows + 1, np.int64))
        lists = as_lists(values) if isinstance(values, np.ndarray) else values
        if isinstance(lists, Cells) or lists.width is not None:
            raise self.other_shape(rows, values)
        if lists.values.shape[1:] == inner:
            return lists
        if not is_blank(lists.values):
            raise self.other_shape(rows, values)
        shape = (len(lists.values), *inner)
        return Lists(all_missing(shape, self.type.dtype), lists.offsets)


class _Even(Shaped[Array]):
    def convert(self, rows: Conversion) -> Array:
        target = self.target
        shape = self.field.item_shape
        values = rows.column(target, has_shape=bool(shape))
        if values is None:
            values = all_missing((rows.batch.rows, *shape), self.field.dtype)
        if isinstance(values, np.ndarray) and values.shape[1:] == shape:
            return self.cast(rows, values)
        if not shape:
            raise self.other_shape(rows, values)
        lists = self.lists(rows, values, shape[1:])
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
        return [] if self.name == self.target.name == "x" else super().columns()


class _Uneven(Shaped[Lists]):
    def convert(self, rows: Conversion) -> Lists:
        values = rows.column(self.target, has_shape=True)
        lists = self.lists(rows, values, self.field.item_shape)
        return Lists(self.cast(rows, lists.values), lists.offsets)

    def commit(self, values: Lists) -> Ragged:
        return Ragged(values.values, values.offsets)
