"""Lists of lists of numbers whose inner lists differ in length: spectrograms, polygons."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from leanfeed._columns.arrays import Shaped
from leanfeed._columns.forms import Arrangement, Batching, Counts, Form, Padded, Unreadable
from leanfeed._columns.packing.output import AnyOutput
from leanfeed._columns.strings import Encoded
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, DType, Field, Ragged, Shape
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.nested import NULL, Levels, is_masked, rows_of
from leanfeed._schema.raw import Lists
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

_ROW_COPIES = 8  # of one row's bytes, while it is laid out


@dataclass(frozen=True, kw_only=True)
class Nested(Encoded):
    """Each row is stored as the cell of its `Levels`. A batch is padded in every axis."""

    name = "nested"
    kind = "list"
    is_binary = False
    is_medium = False
    is_shaped = True
    is_padded = True

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return np.dtype(field.options["items"]), (None,) * field.options["depth"]

    def writer(self, targets: Sequence[Target[Self]], terms: Terms, room: Room) -> AnyOutput:
        return _LevelCells(targets, terms, room)

    def decoder(self, name: str, options: Batching) -> Form:
        return _Boxes(name, self.stored, options)

    def encode_row(self, row: Array, mask: Array | None) -> bytes:
        if mask is None:
            return Levels.of_array(row).cell()
        lengths = []
        inside = np.array(True)
        for axis in range(row.ndim):
            has_values = mask.any(axis=tuple(range(axis + 1, row.ndim)))
            places = np.arange(1, row.shape[axis] + 1)
            ends = np.where(has_values, places, 0).max(axis=-1, initial=0)
            lengths.append(ends[inside].reshape(-1))
            inside = places <= ends[..., None]
        return Levels(lengths, np.ma.MaskedArray(row, ~mask)[inside]).cell()

    def fill(self, padding: Padded) -> float:
        return 0

    @property
    def label(self) -> str:
        return str(self.stored.options["items"])

    def measured(self, values: Array, mask: Array | None) -> tuple[Array, int | None]:
        if not self.undecoded:
            return super().measured(values, mask)
        return np.array([len(Levels.of_cell(cell).values) for cell in values], np.int64), None

    def cells_to_arrow(self, values: Array) -> ArrowArray:
        import pyarrow as pa

        from leanfeed._columns.arrow import plain

        dtype, shape = self.batch_form(self.stored)
        nothing = Levels([np.zeros(0, np.int64)] * len(shape), np.empty(0, dtype))
        levels = Levels.joined([nothing, *map(Levels.of_cell, values)])
        assert levels is not None
        numbers = np.asarray(levels.values).astype(dtype, copy=False)
        array = plain(numbers, np.ma.getmaskarray(levels.values) | (numbers != numbers))
        for lengths in reversed(levels.lengths):
            offsets = offsets_of(np.maximum(lengths, 0)).astype(np.int32)
            array = pa.ListArray.from_arrays(offsets, array, mask=pa.array(lengths == NULL))
        return array


class _Boxes(Form):
    """The mask has the values' own shape, and is false at padding and at missing whole numbers."""

    def __init__(self, name: str, field: Field, options: Batching) -> None:
        super().__init__(name, field, options)
        self._dtype, shape = Nested.batch_form(field)
        self._depth = len(shape)

    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        shape = (len(rows), *self._sizes(rows).max(axis=0, initial=0) + self.options.padding.spare)
        out = np.zeros(shape, self._dtype)
        mask = np.zeros(shape, np.bool_)
        for place in range(len(rows)):
            levels = self._levels(rows, place)
            inside = np.array(True)
            for lengths, size in zip(levels.lengths, shape[1:], strict=True):
                ends = np.zeros(inside.shape, np.int64)
                ends[inside] = lengths
                inside = np.arange(size) < ends[..., None]
            out[place][inside] = levels.values
            is_present = ~np.ma.getmaskarray(levels.values) if is_masked(levels.values) else True
            mask[place][inside] = is_present
        return {self.name: out, f"{self.name}_mask": mask}

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        return rows * 16 * self._depth

    def exact_cost(self, rows: Ragged) -> tuple[int, int]:
        sizes = self._sizes(rows)
        cells = math.prod((sizes.max(axis=0, initial=0) + self.options.padding.spare).tolist())
        batch = len(rows) * cells * (self._dtype.itemsize + 1)
        return batch + _ROW_COPIES * cells, int(sizes.prod(axis=1).argmax())

    def _sizes(self, rows: Ragged) -> Ints:
        sizes = np.zeros((len(rows), self._depth), np.int64)
        for place in range(len(rows)):
            sizes[place] = [it.max(initial=0) for it in self._levels(rows, place).lengths]
        return sizes

    def _levels(self, rows: Ragged, place: int) -> Levels:
        try:
            levels = Levels.of_cell(rows.values[rows.offsets[place] : rows.offsets[place + 1]].data)
            if not levels.fits(self._depth):
                raise ValueError
        except (ValueError, TypeError, struct.error):
            raise Unreadable(
                self.name, place, "its lists are unreadable, so the store is damaged"
            ) from None
        return levels.deepened(self._depth)


class _LevelCells(Shaped[Lists]):
    def start(self) -> None:
        self._depth = len(self.type.shape)
        self.field = Field.of_bytes(Nested.name, items=self.storable_dtype.name, depth=self._depth)

    def convert(self, rows: Conversion) -> Lists:
        values = rows.column(self.target, has_shape=True)
        if values is None:
            return Lists(np.empty(0, np.uint8), np.zeros(rows.batch.rows + 1, np.int64))
        if isinstance(values, Lists) and values.width is not None:
            raise rows.mismatch(self.target, values)
        levels = Levels.joined(list(rows_of(values)))
        if levels is None or not levels.fits(self._depth):
            raise self.other_shape(rows, values)
        levels = levels.deepened(self._depth)
        numbers = self.cast_with_mask(rows, levels.values)
        cells = [row.cell() for row in Levels(levels.lengths, numbers).rows()]
        return Lists(*Cells.of(cells).joined())

    def commit(self, values: Lists) -> Ragged:
        return Ragged(values.values, values.offsets)
