"""The forms that ragged fields take in a batch, and what making them costs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from leanfeed._errors import InputError
from leanfeed._kernels.padding import Padder
from leanfeed._order import Ints
from leanfeed._schema import Batch, DType, Field, Ragged

COMPANIONS = ("", "_mask", "_segments", "_positions")
"""The endings of the names that one padded field takes in a batch."""

Counts: TypeAlias = Any  # a number, or an array with one for each batch


class Padded(Protocol):
    """A feed's options for laying out sequences."""

    pad_id: float | None
    add_start: bool | int
    add_end: bool | int
    pad_to: int | Sequence[int]
    max_length: int | None
    pack_length: int | None
    spare: int


class Batching(Protocol):
    """The options of a feed that shape its batches."""

    batch_size: int | None
    tokens: int | None
    sparse: bool

    @property
    def padding(self) -> Padded: ...


class Unreadable(Exception):
    """A row of a batch can't be decoded. Its arguments are its place and the reason."""


class Form(ABC):
    import_bytes = 0
    threaded = False

    def __init__(self, name: str, field: Field, options: Batching) -> None:
        self.name = name
        self.field = field
        self.options = options

    @abstractmethod
    def make(self, rows: Ragged, packed: Ints | None) -> Batch:
        """The batch's entries for these rows. They share no memory with `rows`."""

    @abstractmethod
    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        """The bytes that `make` takes for so many rows and items: numbers, or arrays of them."""

    def exact_cost(self, rows: Ragged) -> tuple[int, int] | None:
        """Where lengths don't tell the cost: the rest of it, and the place of the dearest row."""
        return None


class Sequences(Form):
    """Padded to one width, beside a mask."""

    def __init__(
        self, name: str, field: Field, options: Batching, dtype: DType, fill: float
    ) -> None:
        super().__init__(name, field, options)
        self.padding = options.padding
        self.dtype = dtype
        start, end = self.mark("start"), self.mark("end")
        item = np.full(field.item_shape, fill, dtype)
        self._padder = Padder(item, start, end, self.padding.max_length or 2**62)
        self._names = [name + suffix for suffix in COMPANIONS]
        one_width = not isinstance(self.padding.pad_to, int) and len(self.padding.pad_to) == 1
        self._spare = 0 if one_width else self.padding.spare
        self.marks = len([mark for mark in (start, end) if mark is not None])

    def cells(self, lengths: Counts) -> Counts:
        """The cells that sequences take, with their marks and after any cut."""
        cells = lengths + self.marks if self.marks else lengths
        return np.minimum(cells, self.padding.max_length) if self.padding.max_length else cells

    def rounded(self, cells: Counts) -> Counts:
        """The width of a batch whose longest sequence takes `cells`."""
        pad_to = self.padding.pad_to
        if isinstance(pad_to, int):
            return -(-cells // pad_to) * pad_to
        return np.asarray(pad_to)[np.searchsorted(pad_to, cells).clip(max=len(pad_to) - 1)]

    def make(self, rows: Ragged, packed: Ints | None) -> Batch:
        width = self.padding.pack_length
        if width is None:
            width = self._padder.widest(rows.offsets)
            width = (width if self.padding.pad_to == 1 else int(self.rounded(width))) + self._spare
        arrays = self._padder.pad(rows.values, rows.offsets, width, packed)
        return dict(zip(self._names, arrays, strict=False))

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        item = self.field.item_bytes // self.field.dtype.itemsize * self.dtype.itemsize
        cells = rows * self.rounded(self.cells(longest))
        if length := self.padding.pack_length:
            packed_rows = self.options.batch_size or (self.options.tokens or 0) // length
            return np.minimum(rows, packed_rows) * length * (item + 9)
        cells = np.minimum(cells, self.options.tokens) if self.options.tokens else cells
        return cells * (item + 1)

    def mark(self, which: str) -> int | None:
        """The id to put at the "start" or the "end" of each sequence, if any."""
        asked = self.padding.add_start if which == "start" else self.padding.add_end
        if asked is False or self.dtype.kind not in "iu" or self.field.item_shape:
            return None
        mark = self.field.options.get(which) if asked is True else asked
        if mark is None:
            raise InputError(
                f"add_{which}=True needs a vocabulary with that mark, and {self.name!r} has none.\n"
                f"Pass the id to use, as in add_{which}=1."
            )
        return int(representable(f"add_{which}", mark, self.dtype))


class Objects(Form):
    """An array of `str` or `bytes`."""

    def __init__(self, name: str, field: Field, options: Batching, is_text: bool = False) -> None:
        super().__init__(name, field, options)
        self._is_text = is_text

    def make(self, rows: Ragged, packed: Ints | None) -> Batch:
        out = np.empty(len(rows), object)
        try:
            out[:] = rows.to_strings() if self._is_text else rows.to_bytes()
        except UnicodeDecodeError as error:
            place = rows.to_bytes().index(error.object)
            raise Unreadable(place, "it is not UTF-8, so the store is damaged") from None
        return {self.name: out}

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        # One emoji makes a string take four bytes a character.
        return rows * 150 + items * (4 if self._is_text else 1)


def representable(option: str, value: float, dtype: DType) -> float:
    if dtype.kind in "iu" and not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max):
        raise InputError(f"{option}={value} doesn't fit in a field of {dtype}. Choose another.")
    return value
