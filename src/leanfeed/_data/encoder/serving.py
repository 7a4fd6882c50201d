"""Raw rows, read as `pack` would have read them."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from leanfeed._data.columns import dense
from leanfeed._data.encoder.applying import Encode
from leanfeed._data.encoder.places import Block, Placement, Spot
from leanfeed._data.encoder.rules import Learned, Origin, Rule
from leanfeed._errors import InputError, quote, suggest
from leanfeed._schema import Array, Batch
from leanfeed._schema.spelling import NUMBER_MARKERS, Spelling, nanoseconds
from leanfeed._sources.objects import spell

_SPELLING = Spelling()


class Server:
    """Gives each source column a field of its own, and encodes that batch like any other."""

    def __init__(self, learned: Learned) -> None:
        self._rules = {rule.origin.column: rule for rule in learned.rules}
        places = [Spot(Block(rule.origin.column, part=rule.part)) for rule in learned.rules]
        self._encode = Encode(learned, Placement(places, list(self._rules)))

    def __call__(self, table: Any) -> Batch:
        columns = _columns_of(table)
        batch = {}
        for name, rule in self._rules.items():
            if name not in columns:
                raise InputError(
                    f"The encoder was fitted on a column {quote(name)}, which these rows lack. "
                    f"{suggest(name, columns)}"
                )
            batch[name] = _converted(_array_of(columns[name]()), rule)
        if len(shapes := {values.shape: name for name, values in batch.items()}) > 1:
            first, second, *_ = map(quote, shapes.values())
            raise InputError(f"Columns {first} and {second} differ in length.")
        return self._encode(batch)


def _columns_of(table: Any) -> dict[str, Callable[[], Any]]:
    """What fetches each column. Columns that have only positions are c0, c1 and so on."""
    if hasattr(table, "toarray") or (isinstance(table, np.ndarray) and table.ndim == 2):
        table = dict(enumerate(dense(table).T))
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        keys = dict.fromkeys(key for row in table for key in row)
        table = {key: [row.get(key) for row in table] for key in keys}
    if hasattr(table, "keys"):
        labels = list(table.keys())
    elif (labels := getattr(table, "column_names", getattr(table, "columns", None))) is None:  # type: ignore[assignment]
        raise InputError(
            "transform takes a DataFrame, a dict of columns, or one row or a list of rows as "
            f"dicts, not a {type(table).__name__}.\nFor a Dataset, use data.map(encoder)."
        )

    def fetcher(label: Any) -> Callable[[], Any]:
        return lambda: table[label]

    loose = {f"c{it}" if isinstance(it, int) else str(it).strip(): fetcher(it) for it in labels}
    return loose | {str(label): fetcher(label) for label in labels}


def _array_of(column: Any) -> Array:
    """A column in NumPy's own type where it has one, else as objects, so that no id is rounded."""
    if isinstance(getattr(column, "dtype", None), np.dtype):
        values = np.ma.filled(column.astype(object), np.nan) if np.ma.isMA(column) else column
        return np.atleast_1d(np.asarray(values))
    listing = getattr(column, "to_pylist", None) or getattr(column, "to_list", None)
    return np.atleast_1d(np.array(listing() if listing else column, object))


def _converted(values: Array, rule: Rule) -> Array:
    origin = rule.origin
    if origin.dtype == "text":
        return _each(values, lambda value: _word(value, rule), object, origin, "words")
    dtype = np.dtype(origin.dtype)
    if dtype.kind == "M":
        if values.dtype.kind == "M":
            return values.astype(dtype)
        return _each(values, lambda value: _time(value, origin), dtype, origin, "a date or time")
    if dtype.kind != "f" and rule.takes_words:
        return _each(values, lambda value: _whole(value, origin), object, origin, "a whole number")
    if values.dtype.kind not in "biuf":
        values = _each(values, lambda value: _number(value, origin), float, origin, "a number")
    marked = [it for it in map(_SPELLING.number, origin.markers) if it is not None]
    values = np.where(np.isin(values, marked), np.nan, values) if marked else values
    with np.errstate(over="ignore"):
        return values.astype(dtype if dtype.kind == "f" else float)


def _each(
    values: Array, read: Callable[[Any], Any], dtype: Any, origin: Origin, expected: str
) -> Array:
    out = np.empty(values.size, dtype)
    for row, value in enumerate(values.flat):
        try:
            out[row] = read(None if _is_gap(value) else value)
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"Row {row:,}, column {quote(origin.column)}: expected {expected}, found "
                f"{quote(value)}.\nConvert the column first, with None where it is missing."
            ) from None
    return out.reshape(values.shape)


def _is_gap(value: Any) -> bool:
    return type(value).__name__ in ("NoneType", "NAType") or bool(np.any(value != value))


def _is_marker(value: Any, origin: Origin) -> bool:
    text = value.strip() if isinstance(value, str) else None
    return value is None or text in ("", *origin.markers) or text in NUMBER_MARKERS


def _word(value: Any, rule: Rule) -> str:
    if value is None:
        return ""
    word = value.decode() if isinstance(value, bytes) else spell(value)
    if word in rule.code_by_value:
        return word
    bare = word.strip()  # as a CSV with spaces after its commas leaves it
    return "" if bare in rule.origin.markers else bare if bare in rule.code_by_value else word


def _number(value: Any, origin: Origin) -> float:
    if _is_marker(value, origin):
        return np.nan
    return float(_SPELLING.number(value) if isinstance(value, str) else value)  # type: ignore[arg-type]


def _whole(value: Any, origin: Origin) -> str:
    if _is_marker(value, origin) or spell(value) in origin.markers:
        return ""
    number = _SPELLING.whole(value) if isinstance(value, str) else value
    if int(number) != number:  # type: ignore[arg-type]
        raise ValueError
    return spell(np.dtype(origin.dtype).type(number))


def _time(value: Any, origin: Origin) -> np.datetime64:
    if _is_marker(value, origin):
        return np.datetime64("NaT", "us")
    if isinstance(value, str):
        ticks = int(nanoseconds(value, origin.day_first))  # type: ignore[arg-type]
        return (
            np.datetime64(ticks // 1000, "us") if ticks % 1000 == 0 else np.datetime64(ticks, "ns")
        )
    if hasattr(value, "to_datetime64"):
        return value.to_datetime64()  # type: ignore[no-any-return]
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if not isinstance(value, date | np.datetime64):
        raise TypeError
    return np.datetime64(value)
