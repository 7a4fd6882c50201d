"""Arrays in bfloat16. NumPy lacks that type, so a batch has the same numbers as float32."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._columns.arrays import FixedArray, RaggedArray, Shaped
from leanfeed._columns.base import ColumnType
from leanfeed._columns.forms import Arrangement, Batching, Counts, Form, Sequences
from leanfeed._columns.packing.output import AnyOutput
from leanfeed._errors import quote
from leanfeed._schema import Array, Batch, Column, DType, Field, Ragged, Shape
from leanfeed._schema.nested import as_lists
from leanfeed._schema.raw import Lists
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

_WIDE = np.dtype(np.float32)
_BITS = np.dtype(np.uint16)
_NAN = 0x7FC0


@dataclass(frozen=True, kw_only=True)
class Bfloat16(ColumnType):
    """Stored as ragged uint16: the upper half of each float32. `length` is that of all rows."""

    name = "bfloat16"
    kind = "list"
    is_shaped = True
    is_padded = True

    dtype: DType = _WIDE

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return _WIDE, (field.options.get("length"), *field.item_shape)

    def writer(self, targets: Sequence[Target[ColumnType]], terms: Terms, room: Room) -> AnyOutput:
        return _Halves(targets, terms, room)

    def form(self, name: str, options: Batching) -> Form:
        if self.shape[0] is None:
            return _WideSequences(name, self.stored, options, _WIDE, self.fill(options.padding))
        return _WideArrays(name, self.stored, options)

    def to_stored(self, values: Array, mask: Array | None) -> Ragged:
        if mask is None:
            mask = np.ones(values.shape[:2], np.bool_)
        return Ragged.from_lengths(_halved(values[mask]), mask.sum(axis=1))


def widened(bits: Array) -> Array:
    return np.left_shift(bits, 16, dtype=np.uint32).view(_WIDE)


def _halved(values: Array) -> Array:
    """Rounded to the nearest, and to the even one of two."""
    bits = np.ascontiguousarray(values, _WIDE).view(np.uint32)
    halves = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(_BITS)
    halves[np.isnan(values)] = _NAN
    return halves


class _WideArrays(Form):
    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        shape = (len(rows), self.field.options["length"], *self.field.item_shape)
        return {self.name: widened(rows.flat).reshape(shape)}

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        return rows * self.field.options["length"] * 2 * self.field.item_bytes


class _WideSequences(Sequences):
    has_rows = False

    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        return super().make(Ragged(widened(rows.flat), rows.offsets - rows.offsets[0]), arrangement)

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        return super().cost(rows, items, longest) + items * 2 * self.field.item_bytes


class _Halves(Shaped[Lists]):
    """What a plain array's writer makes of the rows, cut in half."""

    def start(self) -> None:
        length, *inner = self.type.shape
        options = {} if length is None else {"length": length}
        self.field = Field(_BITS, (None, *inner), Bfloat16.name, options)
        plain = (RaggedArray if length is None else FixedArray)(dtype=_WIDE, shape=self.type.shape)
        self._wide = plain.writer([replace(self.target, type=plain)], self.terms, self.room)

    def convert(self, rows: Conversion) -> Lists:
        wide = self._wide.convert(rows)
        lists = wide if isinstance(wide, Lists) else as_lists(wide)
        halves = _halved(lists.values)
        is_rounded = (widened(halves) != lists.values) & (halves != _NAN)
        note = f"{{}} values of column {quote(self.target.name)} were rounded to bfloat16."
        rows.notes[note] += int(np.count_nonzero(is_rounded))
        return Lists(halves, lists.offsets)

    def commit(self, values: Lists) -> Ragged:
        return Ragged(values.values, values.offsets)

    def columns(self) -> list[Column]:
        return [self.column(self.type)] if self._wide.columns() else []
