"""The forms that ragged fields take in a batch, and what making them costs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from leanfeed._errors import InputError
from leanfeed._kernels.padding import Padder
from leanfeed._order import TO_THE_END, Ints
from leanfeed._schema import Array, Batch, DType, Field, Ragged

COMPANIONS = ("", "_mask", "_segments", "_positions", "_answers")
"""The endings of the names that one padded field takes in a batch."""

Counts: TypeAlias = Any  # a number, or an array with one for each batch


class Padded(Protocol):
    """A feed's options for laying out sequences."""

    pad_id: float | None
    add_start: bool | int
    add_end: bool | int
    pad_to: int | Sequence[int]
    max_length: int | None
    too_long: Literal["cut", "drop", "split"]
    pad_side: Literal["right", "left"]
    pack_length: int | None
    spare: int
    is_own: bool

    @property
    def splits(self) -> bool: ...


@dataclass(frozen=True)
class Imaging:
    """A feed's options for images. `size` is a height and a width."""

    size: tuple[int, int] | None = None
    crop: Literal["center", "random"] | None = None
    flip: bool = False

    @property
    def is_random(self) -> bool:
        return self.flip or self.crop == "random"


class Batching(Protocol):
    """The options of a feed that shape its batches."""

    batch_size: int | None
    tokens: int | None
    world_size: int | None
    sparse: bool
    imaging: Imaging
    by_row: bool

    @property
    def padding(self) -> Padded: ...


EachRow = Callable[[Callable[[int], None], int], None]
"""Calls a function with each place in a batch of so many rows, perhaps on several threads."""


def in_turn(work: Callable[[int], None], rows: int) -> None:
    for place in range(rows):
        work(place)


class Arrangement(NamedTuple):
    """What a batch's order says of its rows. `packed` and `pieces` are as in `Steps`."""

    packed: Ints | None = None
    pieces: Ints | None = None
    draws: Array | None = None
    """For each row, a key that the seed, the epoch and that row fix."""
    each_row: EachRow = in_turn


class Unreadable(Exception):
    """The row at `place` in a batch can't be decoded."""

    def __init__(self, field: str, place: int, reason: str) -> None:
        self.field = field
        self.place = place
        self.reason = reason


class Form(ABC):
    import_bytes = 0
    threaded = False
    is_picture = False
    helper_bytes = 0
    """What one more thread would take, if `make` shares its rows out through `each_row`."""
    has_rows = False
    """Whether `row` is there, and quicker than taking the padding off again."""
    remedy = ""
    """What would make it cost much less."""

    def __init__(self, name: str, field: Field, options: Batching) -> None:
        self.name = name
        self.field = field
        self.options = options

    @abstractmethod
    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        """The batch's entries for these rows. They share no memory with `rows`."""

    def row(self, rows: Ragged, arrangement: Arrangement, place: int) -> Array:
        """One row, unpadded."""
        raise NotImplementedError

    @abstractmethod
    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        """The bytes that `make` takes for so many rows and items: numbers, or arrays of them."""

    def largest_among(self, rows: Ragged) -> int | None:
        """The place of the row that `cost` allows for, if that is known and is among these."""
        return None

    def exact_cost(self, rows: Ragged) -> tuple[int, int] | None:
        """Where lengths don't tell the cost: the rest of it, and the place of the dearest row."""
        return None


class Sequences(Form):
    """Padded to one width, beside a mask."""

    has_rows = True
    head_bytes = 0
    """Of each stored row, where those tell its length and its size doesn't."""

    def __init__(
        self,
        name: str,
        field: Field,
        options: Batching,
        dtype: DType,
        fill: float,
        closing: int | None = None,
    ) -> None:
        """A sequence that ends with the id `closing` still does after a cut."""
        super().__init__(name, field, options)
        self.padding = padding = options.padding
        self.dtype = dtype
        start, end = self.mark("start"), self.mark("end")
        self._padder = Padder(
            np.full(self.item_shape, fill, dtype),
            start,
            end,
            padding.max_length or TO_THE_END,
            closing if end is None else None,
            padding.pad_side == "left",
        )
        self._names = [name + suffix for suffix in COMPANIONS]
        one_width = not isinstance(padding.pad_to, int) and len(padding.pad_to) == 1
        self._spare = 0 if one_width else padding.spare
        self._start_marks = 0 if start is None else 1
        self.marks = len([mark for mark in (start, end) if mark is not None])

    @property
    def item_shape(self) -> tuple[int, ...]:
        return self.field.item_shape

    def cut(self, cells: Counts) -> Counts:
        """The cells that sequences keep of so many, marks included."""
        return np.minimum(cells, self.padding.max_length) if self.padding.max_length else cells

    def mean_and_longest(self, mean: float, longest: int) -> tuple[float, int]:
        """A store's lengths, from the sizes of its rows."""
        return mean, longest

    def lengths_in(self, heads: Array) -> Ints:
        """The lengths of rows, from the first `head_bytes` of each."""
        raise NotImplementedError

    def trimmed(self, firsts: Ints, lengths: Ints, pieces: Ints) -> tuple[Ints, Ints]:
        """The first item and the length of each sequence's piece."""
        starts, stops = np.clip(pieces.T - self._start_marks, 0, lengths)
        return firsts + starts, stops - starts

    def rounded(self, cells: Counts) -> Counts:
        """The width of a batch whose longest sequence takes `cells`."""
        pad_to = self.padding.pad_to
        if isinstance(pad_to, int):
            return -(-cells // pad_to) * pad_to
        return np.asarray(pad_to)[np.searchsorted(pad_to, cells).clip(max=len(pad_to) - 1)]

    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        pieces = arrangement.pieces
        width = self.padding.pack_length
        if width is None:
            width = self._padder.widest(rows.offsets, pieces)
            width = (width if self.padding.pad_to == 1 else int(self.rounded(width))) + self._spare
        arrays = self._padder.pad(rows.values, rows.offsets, width, arrangement.packed, pieces)
        return dict(zip(self._names, arrays, strict=False))

    def row(self, rows: Ragged, arrangement: Arrangement, place: int) -> Array:
        return rows.values[rows.offsets[place] : rows.offsets[place + 1]].astype(self.dtype)

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        item = math.prod(self.item_shape) * self.dtype.itemsize
        cells = rows * self.rounded(self.cut(longest + self.marks))
        if length := self.padding.pack_length:
            packed_rows = self.options.batch_size or (self.options.tokens or 0) // length
            return (
                np.minimum(rows, -(-packed_rows // (self.options.world_size or 1)))
                * length
                * (item + 9)
            )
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
                f"Pass the id to use, as in add_{which}=1; or name fields, as in "
                f'add_{which}={{"text": True}}.'
            )
        return int(representable(f"add_{which}", mark, self.dtype))


class Objects(Form):
    """An array of `str` or `bytes`."""

    def __init__(self, name: str, field: Field, options: Batching, is_text: bool = False) -> None:
        super().__init__(name, field, options)
        self._is_text = is_text

    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        out = np.empty(len(rows), object)
        try:
            out[:] = rows.to_strings() if self._is_text else rows.to_bytes()
        except UnicodeDecodeError as error:
            place = rows.to_bytes().index(error.object)
            raise Unreadable(self.name, place, "it is not UTF-8, so the store is damaged") from None
        return {self.name: out}

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        # One emoji makes a string take four bytes a character.
        return rows * 150 + items * (4 if self._is_text else 1)


def representable(option: str, value: float, dtype: DType) -> float:
    if dtype.kind in "iu" and not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max):
        raise InputError(f"{option}={value} doesn't fit in a field of {dtype}. Choose another.")
    return value
