"""An encoder's options, and the method that they give each column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Real
from typing import NamedTuple

from leanfeed._columns import ColumnType, type_of
from leanfeed._data.encoder.places import Spot
from leanfeed._data.encoder.rules import (
    BINNED,
    EVIDENCE,
    HASHED,
    LISTED,
    SCALED,
    TARGET,
    Holds,
    Origin,
    Rule,
    holds,
)
from leanfeed._data.encoder.times import PARTS
from leanfeed._errors import InputError, quote, suggest, whole_number
from leanfeed._schema import Column, Schema
from leanfeed._views.names import all_columns

Method = str | tuple[str, int]

_FOR_NUMBERS = (*SCALED, *BINNED, *EVIDENCE, *LISTED, *HASHED, TARGET, "drop")
_FOR_WORDS = (*LISTED, *HASHED, *EVIDENCE, TARGET, "zscore", "drop")
_FOR_TIMES = (*PARTS, *SCALED, *BINNED, *EVIDENCE, "drop")
_METHODS = {Holds.NUMBERS: _FOR_NUMBERS, Holds.WORDS: _FOR_WORDS, Holds.TIMES: _FOR_TIMES}
_COUNTS = {"hash": 1 << 16, "hash_onehot": 64, TARGET: 10} | dict.fromkeys(BINNED + EVIDENCE, 10)
_NOT_INPUTS = ("y", "y_past", "weight", "row")


@dataclass(frozen=True)
class Settings:
    numbers: Method
    categories: Method
    times: Method | None
    columns: Mapping[str, Method]
    min_count: int
    max_categories: int | None
    clip: float | None
    missing_flags: bool | Sequence[str]
    label: str
    balance: bool

    def __post_init__(self) -> None:
        _parsed(self.numbers, _FOR_NUMBERS, "numbers")
        _parsed(self.categories, _FOR_WORDS, "categories")
        _parsed("drop" if self.times is None else self.times, _FOR_TIMES, "times")
        if not isinstance(self.columns, Mapping) or not all(type(it) is str for it in self.columns):
            raise InputError('columns maps names to methods, as in columns={"price": "log"}.')
        for name, method in self.columns.items():
            _parsed(method, (*_FOR_NUMBERS, *PARTS), f"column {quote(name)}")
        whole_number("min_count", self.min_count, 1)
        if self.max_categories is not None:
            whole_number("max_categories", self.max_categories, 1)
        if self.clip is not None and not (isinstance(self.clip, Real) and 0 < self.clip < 1e30):
            raise InputError(f"clip is a number of deviations above 0, or None, not {self.clip!r}.")
        if self.label not in ("keep", "onehot"):
            raise InputError(f'label is "keep" or "onehot", not {quote(self.label)}.')


class Unfitted(NamedTuple):
    """A rule that is yet to be fitted. `number` is its bins; `asked` whether it was named."""

    rule: Rule
    type: ColumnType
    place: Spot
    number: int
    asked: bool

    @property
    def takes_words(self) -> bool:
        return holds(self.type) is Holds.WORDS or self.rule.method in (*LISTED, *HASHED, TARGET)

    @property
    def uses_classes(self) -> bool:
        return self.rule.method in EVIDENCE or (self.takes_words and self.rule.method == "zscore")


class Chooser:
    """`choices` come field by field, so that a matrix's columns stay side by side."""

    def __init__(self, settings: Settings, schema: Schema) -> None:
        self._settings = settings
        self._schema = schema
        self._patterns = [key for key in settings.columns if any(mark in key for mark in "*?[")]
        self._unused = dict.fromkeys(settings.columns)
        self.dropped: list[str] = []
        order = {name: number for number, name in enumerate(schema.fields)}
        columns = [it for it in all_columns(schema) if it.field not in _NOT_INPUTS]
        columns.sort(key=lambda column: (order[column.field], column.index or 0))
        self.choices = [choice for column in columns for choice in self._choices(column)]
        self._check([column.name for column in columns])

    def _choices(self, column: Column) -> Iterator[Unfitted]:
        type_ = type_of(column, self._schema)
        asked = self._asked(column.name)
        given = asked or self._default(type_)
        if given is None:
            return
        allowed = _METHODS[held] if (held := holds(type_)) else ("drop",)
        method, number = _parsed(given, allowed, f"the {column.kind} column {quote(column.name)}")
        if method in HASHED and type_.is_cut:
            raise InputError(
                f"Column {quote(column.name)} lost its rare values when it was packed, so they "
                'can\'t be hashed.\nUse "codes" for it, or pack it whole.'
            )
        if method == "drop":
            self.dropped.append(column.name)
        elif method not in PARTS:
            yield _unfitted(column, type_, None, method, number, bool(asked))
        for part in PARTS.get(method, ()):
            name = f"{column.name}.{part}"
            asked = self._asked(name)
            given = asked or (self._settings.numbers if method == "parts" else "keep")
            chosen, number = _parsed(given, _FOR_NUMBERS, quote(name))
            if chosen != "drop":
                yield _unfitted(column, type_, part, chosen, number, bool(asked))

    def _asked(self, name: str) -> Method | None:
        """What `columns` says of a name, itself or else by the first pattern that matches."""
        keys = [name] if name in self._settings.columns else []
        keys += [pattern for pattern in self._patterns if fnmatchcase(name, pattern)]
        for key in keys:
            self._unused.pop(key, None)
        return self._settings.columns[keys[0]] if keys else None

    def _default(self, type_: ColumnType) -> Method | None:
        # Beside a table's matrices, whole numbers have a field of their own as exact ids.
        is_id = type_.is_id and not self._schema.fields.keys().isdisjoint({"x", "categories"})
        held = holds(type_)
        if held is None or is_id or type_.is_text:
            return None
        if held is Holds.WORDS:
            return self._settings.categories
        return self._settings.times if held is Holds.TIMES else self._settings.numbers

    def _check(self, names: list[str]) -> None:
        for name in self._unused:
            raise InputError(
                f"columns names {quote(name)}, which is no input. {suggest(name, names)}"
            )
        if not self.choices:
            raise InputError(
                "This data has no numbers or categories to encode.\n"
                'Name other columns with their methods, as in columns={"day": "parts"}.'
            )
        shapes = {it.type.shape: it.rule.origin.column for it in self.choices}
        if len(shapes) > 1:
            first, second, *_ = map(quote, shapes.values())
            raise InputError(
                f"Columns {first} and {second} differ in shape, so they can't share x.\n"
                "Leave one out with select."
            )
        flags = self._settings.missing_flags
        scaled = [it.rule.name for it in self.choices if it.rule.method in SCALED]
        for name in () if isinstance(flags, bool) else flags:
            if name not in scaled:
                raise InputError(
                    f"missing_flags names {quote(name)}, which is no scaled number. "
                    f"{suggest(name, scaled)}"
                )


def _unfitted(
    column: Column, type_: ColumnType, part: str | None, method: str, number: int, asked: bool
) -> Unfitted:
    name = column.name if part is None else f"{column.name}.{part}"
    buckets = number if method in HASHED else None
    rule = Rule(name, method, Origin.of(column.name, type_), part, buckets=buckets)
    return Unfitted(rule, type_, Spot.of(column, type_, part), number, asked)


def _parsed(given: Method, allowed: Sequence[str], what: str) -> tuple[str, int]:
    """A method, and its number of bins or buckets."""
    method, number = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    if not isinstance(method, str) or method not in allowed:
        raise InputError(f"{quote(method)} is no method for {what}. {suggest(method, allowed)}")
    if number is None:
        return method, _COUNTS.get(method, 0)
    if method not in _COUNTS:
        raise InputError(f"{quote(method)} takes no number; only bins, hashing and target do.")
    least = 1 if method == TARGET else 2
    if whole_number(f"The number for {quote(method)}", number, least) >= 1 << 30:
        raise InputError(f"{number:,} is too many for {quote(method)}: codes are int32.")
    return method, int(number)
