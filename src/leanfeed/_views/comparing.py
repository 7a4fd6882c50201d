"""Arrays that compare as what they stand for.

With plain ones, `batch["city"] == "Oslo"` would be false in every row, in silence.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from leanfeed._columns import ColumnType
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array

Operand = Any  # whatever a user's function hands to NumPy

_EQUALITIES = (np.equal, np.not_equal)
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)


class Operands(NamedTuple):
    """Two sides that NumPy compares rightly, but for the rows in which either is missing."""

    mine: Array
    theirs: Operand
    gaps: Array | None = None


class Semantics:
    """Of numbers and times. `asked` holds each value that was looked for, and whether it came."""

    rank = 0
    """Of two columns, the one of the higher rank decides how they compare."""

    def __init__(self, name: str, type: ColumnType) -> None:
        self.name = name
        self.type = type
        self.asked: dict[str, bool] = {}

    def operands(self, values: Array, other: Operand, ordering: bool) -> Operands:
        theirs = meaning_of(other)
        given = np.asarray(other)
        gaps = self.gaps(values)
        if given.dtype.kind in "OUST":
            if given.ndim == 0 and given.item() in (None, "") and not ordering:
                return Operands(self.type.is_missing(values), True)
            given = self.type.convert(as_given(other), self.name).reshape(given.shape)
        elif (given.dtype.kind == "M") != (values.dtype.kind == "M") and given.size:
            raise self.refusal(f"can't be compared with {given.dtype}")
        elif theirs is None and values.dtype.kind == "f" and isinstance(other, list | tuple):
            given = given.astype(values.dtype)  # as the stored ones were rounded
        else:
            given = plain(other)
        if theirs and (their_gaps := theirs.gaps(given)) is not None:
            gaps = their_gaps if gaps is None else gaps | their_gaps
        if self.type.is_time and not ordering and theirs is None and isinstance(other, str):
            self.note(other, bool((values == given).any()))
        return Operands(values, given, gaps)

    def for_computing(self, ufunc: np.ufunc, values: Array, operands: tuple[Operand, ...]) -> Array:
        return values

    def with_gaps(self, ufunc: np.ufunc, values: Array, result: Operand) -> Operand:
        """A result with NaN where a whole number was missing."""
        gaps = self.gaps(values)
        if gaps is None or not gaps.any() or not isinstance(result, np.ndarray):
            return result
        if ufunc in (np.isnan, np.isfinite):
            return np.where(gaps, ufunc is np.isnan, result)
        return np.where(gaps, np.nan, result) if result.dtype.kind in "iuf" else result

    def of_part(self, key: Operand, axes: int) -> Semantics | None:
        return self

    def changed(self) -> Semantics | None:
        """The meaning once the user has written into the values."""
        return self

    def note(self, value: str, found: bool) -> None:
        self.asked[value] = found or self.asked.get(value, False)

    def refusal(
        self, reason: str, remedy: str = "Compare it with values of its own kind."
    ) -> InputError:
        return InputError(f"The {self.type.name} column {quote(self.name)} {reason}.\n{remedy}")

    def gaps(self, values: Array) -> Array | None:
        """NaN and NaT need no mask."""
        return None if self.type.gap is None else self.type.is_missing(values)


class Meant(np.ndarray[Any, Any]):
    """A column's values beside their `meaning`. What is computed from them is a plain array."""

    meaning: Semantics | None

    @classmethod
    def of(cls, values: Array, meaning: Semantics) -> Meant:
        meant = values.view(cls)
        meant.meaning = meaning
        return meant

    def __array_finalize__(self, parent: Array | None) -> None:
        is_alike = parent is not None and parent.dtype.kind == self.dtype.kind
        self.meaning = meaning_of(parent) if is_alike else None

    def __getitem__(self, key: Operand) -> Operand:
        part = super().__getitem__(key)
        if isinstance(part, Meant) and self.meaning:
            part.meaning = self.meaning.of_part(key, self.ndim)
        return part

    def __setitem__(self, key: Operand, values: Operand) -> None:
        super().__setitem__(key, values)
        self.meaning = self.meaning and self.meaning.changed()

    def astype(self, *arguments: Operand, **options: Operand) -> Operand:
        cast = super().astype(*arguments, **options)
        if self.meaning and cast.dtype.kind == "f" != self.dtype.kind:
            return self.meaning.with_gaps(np.positive, np.asarray(self), plain(cast))
        return cast

    def __reduce__(self) -> Operand:
        return np.asarray(self).__reduce__()

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Operand, **options: Operand
    ) -> Operand:
        if "out" in options:
            for target in options["out"]:
                if meaning := meaning_of(target):
                    target.meaning = meaning.changed()
            options["out"] = tuple(map(plain, options["out"]))
        if "where" in options:
            options["where"] = plain(options["where"])
        if method == "__call__" and ufunc in _EQUALITIES + _ORDERINGS:
            return _compared(ufunc, *operands, **options)
        computed = [_for_computing(ufunc, operand, operands) for operand in operands]
        result = getattr(ufunc, method)(*computed, **options)
        for operand in operands if method == "__call__" and "out" not in options else ():
            if meaning := meaning_of(operand):
                result = meaning.with_gaps(ufunc, np.asarray(operand), result)
        return result

    def __array_function__(
        self,
        function: Callable[..., Operand],
        types: Collection[type],  # type: ignore[override]
        arguments: Operand,
        options: Mapping[str, Operand],
    ) -> Operand:
        if function is np.isin:
            return _is_in(*arguments, **options)
        return plain(super().__array_function__(function, types, arguments, options))


def meaning_of(operand: object) -> Semantics | None:
    return operand.meaning if isinstance(operand, Meant) else None


def plain(operand: Operand) -> Operand:
    return np.asarray(operand) if isinstance(operand, Meant) else operand


def as_given(values: Operand) -> list[object]:
    """Each as it was given: in an array of its own type, 1 beside "a" would become a word."""
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "Mf":
        return list(np.ravel(values))
    return list(np.array(plain(values), object).ravel())


def _for_computing(ufunc: np.ufunc, operand: Operand, operands: tuple[Operand, ...]) -> Operand:
    meaning = meaning_of(operand)
    return meaning.for_computing(ufunc, plain(operand), operands) if meaning else plain(operand)


def _compared(ufunc: np.ufunc, left: Operand, right: Operand, **options: Operand) -> Operand:
    mine, theirs = meaning_of(left), meaning_of(right)
    ordering = ufunc in _ORDERINGS
    if mine and (theirs is None or mine.rank >= theirs.rank):
        left, right, gaps = mine.operands(plain(left), right, ordering)
    elif theirs:
        right, left, gaps = theirs.operands(plain(right), left, ordering)
    else:
        return ufunc(plain(left), plain(right), **options)
    result = ufunc(left, right, **options)
    if gaps is None:
        return result
    # As with NaN, a missing value is unequal to all, and neither below nor above any.
    return result | gaps if ufunc is np.not_equal else result & ~gaps


def _is_in(
    element: Operand,
    test_elements: Operand,
    assume_unique: bool = False,
    invert: bool = False,
    kind: str | None = None,
) -> Array:
    if isinstance(test_elements, set | frozenset):  # which NumPy would take for one object
        test_elements = list(test_elements)
    meaning = meaning_of(element)
    if meaning is None:
        return np.isin(plain(element), plain(test_elements), invert=invert)
    values, wanted, _ = meaning.operands(plain(element), test_elements, ordering=False)
    if values.dtype.kind in "OT":  # NumPy would go through the rows once for each word
        is_wanted = set(np.ravel(wanted).tolist()).__contains__
        found = np.fromiter(map(is_wanted, values.ravel().tolist()), bool).reshape(values.shape)
        return ~found if invert else found
    return np.isin(values, wanted, invert=invert)
