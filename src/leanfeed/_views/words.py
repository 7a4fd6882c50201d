"""What words and their codes mean in a comparison. A user's own are spelt as `pack` would."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.dtypes import StringDType

from leanfeed._columns import ColumnType
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array
from leanfeed._views.comparing import Operand, Operands, Semantics, as_given, meaning_of, plain

_EXACT_FLOATS = 2**53


class Words(Semantics):
    """Of text, and of categories once they are decoded. The empty word is missing."""

    rank = 1

    def decoded(self, codes: Array) -> Array:
        distinct, places = np.unique(codes, return_inverse=True)
        words = [word or "" for word in self.type.decode(distinct).tolist()]
        return np.array(words, StringDType())[places].reshape(codes.shape)

    def operands(self, values: Array, other: Operand, ordering: bool) -> Operands:
        given = np.asarray(other)
        theirs = meaning_of(other)
        if given.dtype.kind in "Mm":
            raise self.refusal("can't be compared with times", 'Pack it as a "time".')
        if self.type.is_cut and (ordering or theirs):
            raise self.refusal("lost its rare values, so it can only be tested for the others")
        is_numbers = given.dtype.kind in "biuf" and given.size > 0
        if theirs is None and not ordering:
            return self._looked_for(values, other, is_numbers)
        gaps = values == ""
        if isinstance(theirs, Words):
            gaps = gaps | (given == "")
        elif theirs and (their_gaps := theirs.gaps(given)) is not None:
            gaps = gaps | their_gaps
        if is_numbers:
            return Operands(self.numbers(values), given, gaps)
        if ordering and self.all_numbers and (numbers := _as_numbers(given)) is not None:
            return Operands(self.numbers(values), numbers, gaps)
        return Operands(values, given.astype(values.dtype), gaps)

    def _looked_for(self, values: Array, other: Operand, is_numbers: bool) -> Operands:
        given = np.asarray(other)
        words = self.type.spell(as_given(other), self.name)
        if is_numbers and not self._any_number:
            example = quote(self.type.values[0]) if self.type.values else '"word"'
            raise self.refusal("holds words, and no numbers", f"Compare it as in == {example}.")
        if is_numbers and self.all_numbers and np.abs(given).max() < _EXACT_FLOATS:
            found = Operands(self.numbers(values), given)
        else:
            found = Operands(values, np.array(words, values.dtype).reshape(given.shape))
        if given.shape != values.shape:  # or else it has a value for each row
            self.note_all(words, found)
        return found

    def note_all(self, words: list[str], found: Operands) -> None:
        if not all(self.asked.get(word) for word in words):
            present = set(found.mine.ravel().tolist())
            for word, wanted in zip(words, np.ravel(found.theirs).tolist(), strict=True):
                self.note(word, not word or wanted in present)

    def for_computing(self, ufunc: np.ufunc, values: Array, operands: tuple[Operand, ...]) -> Array:
        if not self.type.is_coded or ufunc.__name__ not in np.__dict__:  # text, or a word's ufunc
            return values
        if ufunc is np.isnan:
            return np.where(values == "", np.nan, 0.0)
        others = [it for it in operands if meaning_of(it) is not self]
        is_joining = ufunc is np.add and not all(map(_is_numeric, others))
        return values if is_joining else self.numbers(values)

    def with_gaps(self, ufunc: np.ufunc, values: Array, result: Operand) -> Operand:
        return result

    def numbers(self, values: Array) -> Array:
        numbers = _as_numbers(values)
        if numbers is None:
            word = next(it for it in values.ravel().tolist() if it and not _is_number(it))
            raise self.refusal(f"has the word {quote(word)}, so it can't be used as numbers")
        return numbers

    @cached_property
    def all_numbers(self) -> bool:
        return self.type.values is not None and all(map(_is_number, self.type.values))

    @cached_property
    def _any_number(self) -> bool:
        words = self.type.values
        return not words or any(_is_number(it) or it.lower() in ("true", "false") for it in words)


class Buckets(Words):
    """Of a hashed category, whose words are the names of its buckets."""

    rank = 2

    @cached_property
    def used(self) -> Array:
        """Whether each code has come."""
        return np.zeros(1 + (self.type.buckets or 0), bool)

    def decoded(self, codes: Array) -> Array:
        self.used[codes] = True
        return super().decoded(codes)

    def operands(self, values: Array, other: Operand, ordering: bool) -> Operands:
        theirs = meaning_of(other)
        if ordering or (theirs and theirs.type.buckets != self.type.buckets):
            raise self._lost()
        if theirs:
            return Operands(values, plain(other), (values == "") | (plain(other) == ""))
        words = self.type.spell(as_given(other), self.name)
        buckets = Words.decoded(self, self.type.convert(words, self.name))
        for place, word in enumerate(words):
            if word[:1] == "#" and word[1:].isdigit() and len(word) == len(buckets[place]):
                buckets[place] = word  # as an export shows them
        found = Operands(values, buckets.reshape(np.shape(other)))
        self.note_all(words, found)
        return found

    def for_computing(self, ufunc: np.ufunc, values: Array, operands: tuple[Operand, ...]) -> Array:
        if ufunc is np.isnan:
            return super().for_computing(ufunc, values, operands)
        raise self._lost()

    def _lost(self) -> InputError:
        remedy = "Test it with ==, != or np.isin, or pack it without hash=."
        return self.refusal("has only the hashes of its values", remedy)


class Codes(Semantics):
    """Of codes that stay codes, as a `map` gets them. Only against words are they words.

    `columns` has the words of a field that is one column under None, and else by their index.
    """

    rank = 3

    def __init__(self, name: str, columns: Mapping[int | None, Words]) -> None:
        self.name = name
        self.columns = columns

    def operands(self, values: Array, other: Operand, ordering: bool) -> Operands:
        mine = self.columns.get(None)
        theirs = meaning_of(other)
        if isinstance(theirs, Codes) and mine and (words := theirs.columns.get(None)):
            if mine.type.values == words.type.values and mine.type.first == words.type.first:
                return Operands(values, plain(other))
            other = type(other).of(words.decoded(plain(other)), words)
        elif isinstance(other, int) or not _has_words(other):
            return Operands(values, plain(other))
        if mine is None:
            raise InputError(
                f"{quote(self.name)} holds codes here, which can't be compared with words.\n"
                "Take one column of it before you change it, or compare in assign or where."
            )
        return mine.operands(mine.decoded(values), other, ordering)

    def with_gaps(self, ufunc: np.ufunc, values: Array, result: Operand) -> Operand:
        return result

    def of_part(self, key: Operand, axes: int) -> Semantics:
        if None in self.columns or not isinstance(key, tuple):
            return self
        *earlier, last = key
        if len(key) < axes and not any(it is Ellipsis for it in earlier):
            return self
        if isinstance(last, int | np.integer) and self.columns:
            words = self.columns.get(int(last) % len(self.columns))
            return Codes(self.name, {None: words} if words else {})
        return self.changed()

    def changed(self) -> Semantics:
        return Codes(self.name, {})


def words_of(name: str, type: ColumnType) -> Words:
    return Buckets(name, type) if type.buckets else Words(name, type)


def _has_words(operand: Operand) -> bool:
    if isinstance(operand, np.ndarray) and operand.dtype.kind != "O":
        return operand.dtype.kind in "UT"
    return any(isinstance(it, str) for it in as_given(operand))


def _is_numeric(operand: Operand) -> bool:
    meaning = meaning_of(operand)
    if isinstance(meaning, Words):
        return meaning.all_numbers
    return np.asarray(operand).dtype.kind in "biuf"


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _as_numbers(words: Array) -> Array | None:
    try:
        return np.where(words == "", "nan", words.astype(StringDType())).astype(np.float64)
    except ValueError:
        return None
