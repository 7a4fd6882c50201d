"""Lists of lists of numbers: arrays where their lengths agree, and else a cell for each row."""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.fields import Array
from leanfeed._schema.raw import Lists

NULL = -1
"""The length of a list that is missing."""

_HEADER = struct.Struct("<3s?i")  # the values' dtype, whether any is missing, and the depth
_LENGTH = np.dtype("<i4")


class Levels(NamedTuple):
    """Numbers end to end, with the lengths of the lists at each level, the outermost first."""

    lengths: Sequence[Array]
    values: Array  # masked where they are missing

    @classmethod
    def of_array(cls, array: Array) -> Self:
        """One row."""
        counts = np.cumprod((1, *array.shape))
        lengths = [np.full(count, size) for count, size in zip(counts, array.shape, strict=False)]
        return cls(lengths, array.reshape(-1))

    @classmethod
    def of_cell(cls, cell: bytes | memoryview) -> Self:
        """One row, from its header, its lengths, its values and a flag for each that is missing."""
        if not len(cell):
            return cls([np.array([NULL])], np.empty(0, np.bool_))
        dtype, has_gaps, depth = _HEADER.unpack_from(cell)
        at = _HEADER.size
        count = 1
        lengths = []
        for _ in range(depth):
            lengths.append(np.frombuffer(cell, _LENGTH, count, at))
            at += lengths[-1].nbytes
            count = int(np.maximum(lengths[-1], 0).sum())
        values = np.frombuffer(cell, dtype.decode(), count, at)
        if has_gaps:
            gaps = np.frombuffer(cell, np.bool_, count, at + values.nbytes)
            values = np.ma.MaskedArray(values, gaps)
        return cls(lengths, values)

    @classmethod
    def joined(cls, rows: Sequence["Levels"]) -> Self | None:
        """None if the rows have their numbers at different depths."""
        depth = max(len(row.lengths) for row in rows)
        filled = [row for row in rows if row.values.size]
        if not all(row.fits(depth) for row in filled):
            return None
        deepened = [row.deepened(depth) for row in rows]
        lengths = list(map(np.concatenate, zip(*(row.lengths for row in deepened), strict=True)))
        pieces = [row.values for row in deepened if row.values.size] or [np.empty(0, np.bool_)]
        join = np.ma.concatenate if any(map(is_masked, pieces)) else np.concatenate
        return cls(lengths, join(pieces))

    def fits(self, depth: int) -> bool:
        return len(self.lengths) == depth or (len(self.lengths) < depth and is_blank(self.values))

    def deepened(self, depth: int) -> "Levels":
        """A row without numbers can't show its depth. What it lacks may as well be lists."""
        if len(self.lengths) == depth:
            return self
        more = [np.full(len(self.values), NULL)]
        more += [np.zeros(0, np.int64)] * (depth - len(self.lengths) - 1)
        return Levels([*self.lengths, *more], self.values[:0])

    def column(self) -> Lists | Cells:
        """Lists of arrays, if all lists but the outermost are equally long at each level."""
        items: Array | None = self.values
        for lengths in self.lengths[:0:-1]:
            items = None if items is None else stacked(items, lengths)
        if items is None:
            return Cells.of([row.cell() for row in self.rows()], "arrays")
        return Lists(items, offsets_of(np.maximum(self.lengths[0], 0)))

    def rows(self) -> Iterator["Levels"]:
        bounds = [np.arange(len(self.lengths[0]) + 1)]
        for lengths in self.lengths:
            bounds.append(offsets_of(np.maximum(lengths, 0))[bounds[-1]])
        arrays = [*self.lengths, self.values]
        for starts, ends in pairwise(np.stack(bounds, axis=1).tolist()):
            *lengths_of_row, values = map(_between, arrays, starts, ends)
            yield Levels(lengths_of_row, values)

    def cell(self) -> bytes:
        """One row, which is empty if it is missing."""
        if self.lengths[0][0] == NULL:
            return b""
        gaps = np.ma.getmaskarray(self.values) if is_masked(self.values) else np.zeros(0, np.bool_)
        header = _HEADER.pack(self.values.dtype.str.encode(), gaps.any(), len(self.lengths))
        lengths = np.concatenate(self.lengths).astype(_LENGTH).tobytes()
        if not gaps.any():
            return header + lengths + self.values.tobytes()
        return header + lengths + np.ma.filled(self.values, 0).tobytes() + gaps.tobytes()

    def tolist(self) -> list[object]:
        """Each row as Python's lists."""
        items: list[object] = self.values.tolist()
        for lengths in reversed(self.lengths):
            spans = pairwise(offsets_of(np.maximum(lengths, 0)).tolist())
            lists = zip(lengths.tolist(), spans, strict=True)
            items = [None if length == NULL else items[slice(*span)] for length, span in lists]
        return items


def rows_of(column: Array | Lists | Cells) -> Iterator[Levels]:
    """The rows of any column of arrays."""
    if isinstance(column, Cells):
        return map(Levels.of_cell, column.raw())
    lists = column if isinstance(column, Lists) else as_lists(column)
    spans = pairwise(lists.offsets.tolist())
    return (Levels.of_array(lists.values[start:end]) for start, end in spans)


def as_lists(arrays: Array) -> Lists:
    """An array a row as lists, which are empty where the whole row is missing."""
    lengths = np.full(len(arrays), arrays.shape[1])
    if is_masked(arrays):
        missing = np.ma.getmaskarray(arrays).all(axis=tuple(range(1, arrays.ndim)))
        lengths[missing] = 0
        arrays = arrays[~missing]
    return Lists(arrays.reshape(int(lengths.sum()), *arrays.shape[2:]), offsets_of(lengths))


def stacked(items: Array, lengths: Array) -> Array | None:
    """Lists as one array, masked where a list is missing. None if they differ in length."""
    present = lengths != NULL
    size = int(lengths.max(initial=0))
    if (lengths[present] != size).any() or (len(lengths) and not size):
        return None
    return with_gaps(items.reshape(int(present.sum()), size, *items.shape[1:]), present)


def with_gaps(arrays: Array, present: Array) -> Array:
    """Arrays spread over the places that a mask marks, with masked ones between them."""
    if present.all():
        return arrays
    spread = all_missing((len(present), *arrays.shape[1:]), arrays.dtype)
    spread[present] = arrays
    return spread


def all_missing(shape: int | tuple[int, ...], dtype: DTypeLike = np.bool_) -> Array:
    return np.ma.MaskedArray(np.zeros(shape, dtype), True)


def is_masked(values: Array) -> bool:
    """Asked without `numpy.ma`, whose import takes a megabyte."""
    return hasattr(values, "mask")


def is_blank(values: Array) -> bool:
    """Whether there is no number, so that the dtype says nothing."""
    return not values.size or (is_masked(values) and bool(np.ma.getmaskarray(values).all()))


def _between(array: Array, start: int, end: int) -> Array:
    return array[start:end]
