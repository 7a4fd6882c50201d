"""A list of words a row, stored as ragged codes: fed padded, or as a 1 for each class it has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from leanfeed._columns.base import ColumnType, Recoder, Typed
from leanfeed._columns.categories import Category, CodeColumns, Cut, Hashed
from leanfeed._columns.classes import Class, SortedClasses
from leanfeed._columns.codes import Coded
from leanfeed._columns.forms import (
    Arrangement,
    Batching,
    Counts,
    Form,
    Padded,
    Sequences,
    Unreadable,
)
from leanfeed._columns.packing.conversion import Conversion, as_word_lists
from leanfeed._columns.packing.inference import strings_of
from leanfeed._columns.packing.output import AnyOutput
from leanfeed._columns.packing.plans import Target, Terms
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.packing.word_lists import (
    MARKS,
    WordList,
    WordLists,
    as_words,
    find_separator,
    sampled,
)
from leanfeed._columns.settings import Options
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array, Batch, DType, Field, Ragged, Shape
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import Values
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray

_CODE = np.dtype(np.int32)
_HOT = np.dtype(np.float32)  # what losses for several labels take
_REPEATING = 0.05  # the share of rows with a word twice, above which labels are a sequence
_REPEATS = RemarkKind(
    "{count} rows have a class twice in {column}, which a multi-hot row shows once. "
    'For codes in their order, pass types={{{column}: "classes"}}.',
    adds_up=True,
)


@dataclass(frozen=True, kw_only=True)
class ListOfCodes(Coded):
    """What the types of lists share. The code for missing also pads."""

    is_padded = True

    shape: Shape = (None,)
    separator: str = MARKS  # between words, where a cell of text spells the list

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return cls.dtype, field.shape

    def options(self) -> Options:
        own = {} if self.separator == MARKS else {"separator": self.separator}
        return super().options() | own

    def seeing(self, sample: Sequence[Values]) -> Self:
        texts = [it for it in sample if isinstance(it, Cells) and it.holds != "json"]
        return replace(self, separator=find_separator(strings_of(texts)))

    def form(self, name: str, options: Batching) -> Form:
        return _PaddedCodes(name, self.stored, options, self.dtype, self.gap)

    def fill(self, padding: Padded) -> float:
        return self.gap

    def to_objects(self, array: ArrowArray) -> list[object] | None:
        return list(array.to_pylist())


@dataclass(frozen=True, kw_only=True)
class Categories(ListOfCodes, Category):
    name = "categories"
    kind = "categories"

    dtype: DType = Category.dtype

    def writer(self, targets: Sequence[Target[Category]], terms: Terms, room: Room) -> AnyOutput:
        return _CodeLists(targets, terms, room)

    def limited(self, limits: Mapping[str, int]) -> Category:
        kind = HashedLists if "buckets" in limits else CutLists
        return kind.of({**limits, **self.options()})

    @property
    def uncut(self) -> Category:
        return Categories.of(self.options())

    def as_label(self, sample: Sequence[Values]) -> Class:
        """Tags are a set. Words that repeat within a row are a sequence."""
        rows = sampled(sample) or self._spelled_in(sample)
        repeats = sum(len({*row}) < len(row) for row in rows)
        return (ClassLists if repeats > _REPEATING * len(rows) else MultiHot).of(self.options())

    def _spelled_in(self, sample: Sequence[Values]) -> list[WordList]:
        return [as_words(text, self.separator) or [] for text in strings_of(sample)]


@dataclass(frozen=True, kw_only=True)
class HashedLists(Categories, Hashed):
    name = "hashed categories"


@dataclass(frozen=True, kw_only=True)
class CutLists(Categories, Cut):
    name = "cut categories"


@dataclass(frozen=True, kw_only=True)
class ClassLists(ListOfCodes, Class):
    """A class for each item of a sequence, as in tagging words."""

    name = "classes"
    kind = "classes"

    dtype: DType = Class.dtype

    def writer(self, targets: Sequence[Target[Class]], terms: Terms, room: Room) -> AnyOutput:
        return _LabelLists(targets, terms, room)


@dataclass(frozen=True, kw_only=True)
class MultiHot(ClassLists):
    """A batch has a column for each class. The field's `width` counts them."""

    name = "multi_hot"
    kind = "multi_hot"
    is_coded = False
    is_padded = False
    is_multi_hot = True

    dtype: DType = _HOT

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return cls.dtype, (field.options["width"],)

    def writer(self, targets: Sequence[Target[Class]], terms: Terms, room: Room) -> AnyOutput:
        return _LabelSets(targets, terms, room)

    def convert(self, values: Typed, name: str = "") -> Array:
        raise InputError(
            f"{quote(name)} has a 0 or a 1 for each class, and no words.\n"
            "For its words, use the name of the label's column."
        )

    def field_for(self, field: Field) -> Field:
        if not field.ragged:
            return replace(field, shape=(*field.shape[:-1], len(self.cells)))
        return replace(field, options={"width": len(self.cells)})

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        if other.is_multi_hot:  # whose width is that of its classes
            other = replace(other, shape=(*other.shape[:-1], self.shape[-1]))
        return super().unite(other, name)

    def recoder(self, table: Array) -> Recoder | None:
        if np.array_equal(table, np.arange(len(self.cells))):
            return None
        return HotColumns(table, len(self.cells))

    def form(self, name: str, options: Batching) -> Form:
        return _Indicators(name, self.stored, options)

    def fill(self, padding: Padded) -> float:
        return 0

    def as_codes(self, values: Array) -> Array:
        return np.where(values > 0, np.arange(values.shape[-1]), self.gap)

    def codes_in(self, values: Array, mask: Array | None) -> Array:
        return values.nonzero()[-1]

    def to_stored(self, values: Array, mask: Array | None) -> Ragged:
        if ((values != 0) & (values != 1)).any():
            raise InputError(
                "A multi-hot field has values other than 0 and 1, so it can't become lists of "
                "words.\nLet the map return them under another name, or as float64."
            )
        codes = self.codes_in(values, None).astype(_CODE)
        return Ragged.from_lengths(codes, np.count_nonzero(values, axis=1))

    def to_arrow(self, values: Array, mask: Array | None) -> ArrowArray:
        import pyarrow as pa

        if values.ndim > 2:  # a window
            return super().to_arrow(self.as_codes(values), None)
        rows = self.to_stored(values, mask)
        words = self.cells_to_arrow(rows.values)
        return pa.ListArray.from_arrays(rows.offsets.astype(np.int32), words)


@dataclass(frozen=True, eq=False)
class HotColumns:
    """Moves the columns of multi-hot rows to their `places` among `width` classes."""

    places: Array
    width: int

    def __call__(self, values: Array) -> Array:
        moved = np.zeros((*values.shape[:-1], self.width), values.dtype)
        moved[..., self.places] = values
        return moved


class _PaddedCodes(Sequences):
    """Where tokens get a start or an end, codes get a missing one, and so stay beside them."""

    def __init__(self, name: str, field: Field, options: Batching, dtype: DType, gap: int) -> None:
        self._gap = gap
        super().__init__(name, field, options, dtype, gap)

    def mark(self, which: str) -> int | None:
        asked = self.padding.add_start if which == "start" else self.padding.add_end
        return None if asked is False else self._gap


class _Indicators(Form):
    def make(self, rows: Ragged, arrangement: Arrangement) -> Batch:
        width = self.field.options["width"]
        codes = rows.flat
        places = np.repeat(np.arange(len(rows)), rows.lengths)
        if (outside := codes >= width).any():
            reason = "a class is out of range, so the store is damaged"
            raise Unreadable(self.name, int(places[outside.argmax()]), reason)
        out = np.zeros((len(rows), width), _HOT)
        is_present = codes >= 0
        out[places[is_present], codes[is_present]] = 1
        return {self.name: out}

    def cost(self, rows: Counts, items: Counts, longest: Counts) -> Counts:
        return rows * (self.field.options["width"] * _HOT.itemsize + 24) + 32 * items


class _CodeLists(CodeColumns[WordLists]):
    def start(self) -> None:
        super().start()
        self.field = Field(_CODE, (None,), self.type.kind)

    def convert(self, rows: Conversion) -> WordLists:
        assert isinstance(self.type, ListOfCodes)
        return as_word_lists(rows, self.target, self.type.separator, self.room)

    def commit(self, values: WordLists) -> Ragged:
        return Ragged(self.coders[0].encode(values.words).astype(_CODE), values.offsets)


class _LabelLists(SortedClasses[WordLists]):
    def start(self) -> None:
        super().start()
        self.field = Field(self.type.dtype, (None,), self.type.kind)

    def convert(self, rows: Conversion) -> WordLists:
        assert isinstance(self.type, ListOfCodes)
        lists = as_word_lists(rows, self.target, self.type.separator, self.room)
        rows.drop_unlabeled(self.target, lists.lengths == 0)
        return lists

    def commit(self, values: WordLists) -> Ragged:
        codes = self.coder.encode(values.words).astype(self.field.dtype)
        return Ragged(codes - 1, values.offsets)


class _LabelSets(_LabelLists):
    def start(self) -> None:
        super().start()
        self.field = Field(_CODE, (None,), self.type.kind, {"width": self.coder.known})
        self._repeats = 0

    def commit(self, values: WordLists) -> Ragged:
        lists = super().commit(values)
        rows = np.repeat(np.arange(len(lists)), lists.lengths)
        pairs = np.sort((rows << 32 | lists.values)[lists.values >= 0])
        self._repeats += len(np.unique(pairs[1:][pairs[1:] == pairs[:-1]] >> 32))
        return lists

    def remarks(self) -> Iterator[Remark]:
        yield from super().remarks()
        yield Remark(_REPEATS, self.target.name, self._repeats)
