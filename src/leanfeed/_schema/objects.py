"""Python's own values as columns: lists of numbers, strings, times, arrays and dicts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from operator import attrgetter
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.fields import Array
from leanfeed._schema.raw import Lists, Values
from leanfeed._schema.zones import UNIVERSAL, name_of, zoned

MOST_NESTING = 32

_NUMBERS = (int, float, Decimal, np.number, np.bool_)
_WORDS = (str, time, UUID, PurePath)


def flattened(
    row: Mapping[Any, object], prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, object]]:
    """A row's values by name, where the members of a nested dict are called "outer.inner"."""
    if depth > MOST_NESTING:
        raise InputError(f"{quote(prefix)} is nested deeper than the limit of {MOST_NESTING}.")
    for key, value in row.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def column_of(name: str, values: Sequence[Any], stack: bool = True) -> Values:
    """A column of any Python values, with None for missing.

    With `stack`, arrays of one shape become one array; otherwise they stay lists.
    """
    kinds = set(map(type, values))
    if len(kinds) > 1 and any(kind is float or kind.__name__[:2] in ("NA", "Na") for kind in kinds):
        values = [None if _is_gap(value) else value for value in values]
        kinds = set(map(type, values))
    gaps = type(None) in kinds
    kinds.discard(type(None))

    def are(*wanted: type) -> bool:
        return all(issubclass(kind, wanted) for kind in kinds)

    if not kinds:
        return None
    if are(str):
        return Cells.of(values)
    if are(bytes, bytearray, memoryview):
        return Cells.of([None if value is None else bytes(value) for value in values], "bytes")
    if are(timedelta, np.timedelta64):
        seconds = [np.timedelta64(value, "ns") / np.timedelta64(1, "s") for value in values]
        return np.array(seconds)
    if are(*_NUMBERS):
        return _numbers(values, gaps, are(bool, np.bool_), are(int, np.integer, np.bool_))
    if are(date, np.datetime64):
        return _times(values)
    if are(*_NUMBERS, *_WORDS, date):
        spelled = [None if value is None else spell(value) for value in values]
        return Cells.of(spelled, "text" if are(*_WORDS) else "spelled")
    arrays = _arrays(name, values, stack and not gaps)
    return Cells.of([as_json(name, v) for v in values], "json") if arrays is None else arrays


def as_times(times: Array) -> Array:
    """Times in microseconds, unless they are finer than that."""
    fine = np.datetime_data(times.dtype)[0] in ("ns", "ps", "fs", "as")
    return times.astype("datetime64[ns]" if fine else "datetime64[us]", copy=False)


def spell(value: object) -> str:
    """A value as a category's name. 3 and 3.0 are the same category."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e16:
        return str(int(value))
    return str(value)


def as_json(name: str, value: object) -> str | None:
    def plain(item: object) -> object:
        if hasattr(item, "tolist"):
            return item.tolist()
        if isinstance(item, bytes):
            return item.decode("utf-8", "backslashreplace")
        if isinstance(item, (Decimal, date, timedelta, *_WORDS)):
            return str(item)
        raise TypeError(f"a {type(item).__name__}")

    try:
        return None if value is None else json.dumps(value, ensure_ascii=False, default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"Column {quote(name)} holds what can't be packed: {error}. "
            "Give numbers, text, bytes, times or arrays, or leave it out with exclude=."
        ) from None


def _is_gap(value: object) -> bool:
    is_nan = isinstance(value, float) and value != value
    return is_nan or type(value).__name__ in ("NAType", "NaTType")


def _numbers(values: Sequence[object], gaps: bool, booleans: bool, whole: bool) -> Values:
    if not whole:
        numbers = np.array(values, np.float64 if gaps else None)
        return numbers if numbers.dtype.kind in "fc" else numbers.astype(np.float64)
    filled = np.array([value or False for value in values] if gaps else values)
    if filled.dtype.kind in "Of":  # beyond 64 bits
        return Cells.of([None if value is None else str(value) for value in values], "spelled")
    if not booleans and filled.dtype.kind == "b":
        filled = filled.astype(np.int64)
    return np.ma.MaskedArray(filled, [value is None for value in values]) if gaps else filled


def _times(values: Sequence[object]) -> Values:
    """Times that share no zone or no unit are spelled, so that each row keeps its own."""
    present = (value for value in values if value is not None and value == value)
    zones = {name_of(it) if isinstance(it, datetime) else None for it in present} or {None}
    each = [_time(value) for value in values]
    times = as_times(np.array(each))
    is_exact = times.dtype != "M8[ns]" or np.array_equal(
        times.astype("M8[s]"), np.array(each, "M8[s]"), equal_nan=True
    )
    if len(zones) == 1 and is_exact:
        return zoned(times, zones.pop())
    if None not in zones and is_exact:
        return zoned(times, UNIVERSAL)
    ends = ("Z" if getattr(value, "tzinfo", None) else "" for value in values)
    spelled = [None if it != it else f"{it}{end}" for it, end in zip(each, ends, strict=True)]
    return Cells.of(spelled, "quoted")


def _time(value: Any) -> np.datetime64:
    if hasattr(value, "to_datetime64"):  # pandas has nanoseconds
        return np.datetime64(value.to_datetime64())
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64("NaT", "us") if value is None else np.datetime64(value)


def _arrays(name: str, values: Sequence[object], stack: bool) -> Values:
    """Arrays of numbers that differ at most in their first axis, or else None."""
    try:
        arrays = [np.asarray(() if value is None else value) for value in values]
    except (ValueError, TypeError):
        return None
    shapes = set(map(attrgetter("shape"), arrays))
    filled = [array for array in arrays if array.shape != (0,)] if (0,) in shapes else arrays
    shapes.discard((0,))
    if any(dtype.kind not in "biuf" for dtype in set(map(attrgetter("dtype"), filled))):
        return None
    if shapes == {()} and len(filled) == len(arrays):  # such as tensors of one number
        return np.array(arrays)
    if stack and len(shapes) == 1 and len(filled) == len(arrays):
        return np.array(arrays)
    if () in shapes:
        return None
    if len({shape[1:] for shape in shapes}) > 1:
        if not any(hasattr(value, "shape") for value in values):
            return None
        first = sorted(shapes)[0]
        second = sorted(shapes, key=lambda shape: shape[1:])[-1]
        raise InputError(
            f"The arrays of {quote(name)} may differ only in their first axis, but there are "
            f"shapes such as {first} and {second}. Pad or resize them, or pack them as bytes."
        )
    offsets = offsets_of(np.fromiter(map(len, arrays), np.int64, len(arrays)))
    return Lists(np.concatenate(filled) if filled else np.empty(0, np.bool_), offsets)


def size_of(value: object) -> int:
    """About the bytes that a value takes while it is packed."""
    if type(value) is np.ndarray:
        return 48 + value.nbytes
    if isinstance(value, (str, bytes)):
        return 64 + 2 * len(value)
    if isinstance(value, (list, tuple)):
        return 64 + len(value) * (size_of(value[0]) if value and value[0] is not value else 0)
    return 48 + int(getattr(value, "nbytes", 0))
