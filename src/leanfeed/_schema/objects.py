"""Python's own values as columns: lists of numbers, strings, times, arrays and dicts."""

import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from operator import attrgetter
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.fields import Array
from leanfeed._schema.nested import NULL, Levels, all_missing, is_blank, is_masked, stacked
from leanfeed._schema.raw import Lists, Values
from leanfeed._schema.zones import UNIVERSAL, name_of, zoned

MOST_NESTING = 32

_NUMBERS = (int, float, Decimal, np.number, np.bool_)
_FLOATS = ("float16", "float32", "float64")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_LISTS = (list, tuple, np.ndarray)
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
    if all(map(is_image, kinds)):
        return Cells.of([None if value is None else image_file(value) for value in values], "bytes")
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
    arrays = _arrays(values, stack)
    return Cells.of([as_json(name, v) for v in values], "json") if arrays is None else arrays


def is_image(value: object) -> bool:
    """Whether it is an image of Pillow, or a class of those."""
    return hasattr(value, "getbands")


def image_file(image: Any) -> bytes:
    """An image of Pillow as a file that has the same pixels, and says alike which way is up."""
    file = io.BytesIO()
    if image.mode in _PNG_MODES:
        image.save(file, "PNG", compress_level=1, exif=image.info.get("exif", b""))
    else:
        image.save(file, "TIFF")
    return file.getvalue()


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


def as_array(value: Any) -> Array:
    """Any library's array as NumPy's. bfloat16 and its like become float32, which holds them."""
    if hasattr(value, "detach"):  # a tensor of torch
        value = value.detach().cpu()
        if value.is_floating_point() and str(value.dtype).partition(".")[2] not in _FLOATS:
            value = value.float()
    array = value if is_masked(value) and isinstance(value, np.ndarray) else np.asarray(value)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def is_bfloat16(value: object) -> bool:
    """Of an array, or of the first one in a list."""
    if isinstance(value, list | tuple):
        value = next((item for item in value if item is not None), None)
    return "bfloat16" in str(getattr(value, "dtype", ""))


def _arrays(values: Sequence[object], stack: bool) -> Values:
    """Arrays or nested lists of numbers, or else None."""
    try:
        arrays = [as_array(() if value is None else value) for value in values]
    except (ValueError, TypeError):
        return _uneven(values, stack)
    shapes = set(map(attrgetter("shape"), arrays))
    filled = [array for array in arrays if array.shape != (0,)] if (0,) in shapes else arrays
    shapes.discard((0,))
    kinds = {dtype.kind for dtype in set(map(attrgetter("dtype"), filled))}
    if not kinds <= {*"biufO"}:
        return None
    if "O" in kinds or len({shape[1:] for shape in shapes}) > 1 or any(map(is_masked, filled)):
        return _uneven(values, stack)
    if shapes == {()}:  # such as tensors of one number
        return column_of("", [None if array.ndim else array[()] for array in arrays])
    if () in shapes:
        return None
    if stack and len(shapes) == 1 and len(filled) == len(arrays):
        return np.array(arrays)
    rows = zip(values, arrays, strict=True)
    lengths = np.array([NULL if value is None else len(array) for value, array in rows], np.int64)
    items = np.concatenate(filled) if filled else np.empty(0, np.bool_)
    even = stacked(items, lengths) if stack else None
    return Lists(items, offsets_of(np.maximum(lengths, 0))) if even is None else even


def _uneven(values: Sequence[object], stack: bool) -> Values:
    """Lists that have gaps, or whose inner lists differ in length."""
    rows = []
    for value in values:
        if (row := _levels_of(value)) is None:
            return None
        rows.append(row)
    if (levels := Levels.joined(rows)) is None:
        return None
    column = levels.column()
    # A missing row is a masked one, so a list of nothing but gaps can't be.
    if not stack or isinstance(column, Cells) or any(_is_all_gaps(row.values) for row in rows):
        return column
    even = stacked(column.values, levels.lengths[0])
    return column if even is None else even


def _is_all_gaps(values: Array) -> bool:
    return bool(values.size) and is_blank(values)


def _levels_of(value: object) -> Levels | None:
    if hasattr(value, "__array__") and (array := as_array(value)).dtype.kind in "biuf":
        return Levels.of_array(array) if array.ndim else None
    items: list[Any] = [value]
    lengths: list[Array] = []
    while len(lengths) < MOST_NESTING:
        lists = [item for item in items if item is not None]
        if not all(isinstance(item, _LISTS) and getattr(item, "ndim", 1) for item in lists):
            return None
        lengths.append(np.array([NULL if item is None else len(item) for item in items], np.int64))
        items = list(chain.from_iterable(lists))
        kinds = set(map(type, items)) - {type(None)}
        if not kinds:
            return Levels(lengths, all_missing(len(items)))
        if all(issubclass(kind, _NUMBERS) for kind in kinds):
            numbers = column_of("", items)
            is_real = isinstance(numbers, np.ndarray) and numbers.dtype.kind in "biuf"
            return Levels(lengths, np.asanyarray(numbers)) if is_real else None
    return None


def size_of(value: object) -> int:
    """About the bytes that a value takes while it is packed."""
    if type(value) is np.ndarray:
        return 48 + value.nbytes
    if isinstance(value, (str, bytes)):
        return 64 + 2 * len(value)
    if isinstance(value, (list, tuple)):
        first = next((item for item in value if item is not None), None)
        return 64 + len(value) * (0 if first is value else size_of(first))
    if is_image(value):
        return 4 * math.prod(value.size)  # type: ignore[attr-defined]
    return 48 + int(getattr(value, "nbytes", 0))
