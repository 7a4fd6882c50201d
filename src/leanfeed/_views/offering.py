"""Batches as users' functions get them."""

from itertools import compress

import numpy as np

from leanfeed._columns import type_of
from leanfeed._errors import quote, suggest, warn
from leanfeed._schema import Array, Batch, Column, Schema
from leanfeed._views.comparing import Meant, Semantics
from leanfeed._views.names import find_clearly, in_full, look_up
from leanfeed._views.steps import column_of
from leanfeed._views.words import Buckets, Codes, Words, words_of

_MOST_NAMED = 3
_MOST_SUGGESTED = 10_000
_LIKELY = 0.01


class ByValue:
    """Offers a schema's columns to `where`, `assign` and `sort`: by name, and as their values."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._found: dict[str, tuple[Column, Semantics | None]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ByValue, (self.schema,)

    def __call__(self, batch: Batch) -> Batch:
        return _Offered(batch, self)

    def values(self, batch: Batch, name: str) -> Array:
        if name in batch and name not in self.schema.fields:  # a mask
            return batch[name]  # type: ignore[no-any-return]
        if name not in self._found:
            column = find_clearly(self.schema, name)
            self._found[name] = column, self._meaning(name, column)
        column, meaning = self._found[name]
        values: Array = batch[column.field]
        if column.index is not None:
            values = column_of(values, column.index)
        if meaning is None or not isinstance(values, np.ndarray):
            return values
        if isinstance(meaning, Words) and not meaning.type.is_text:
            values = meaning.decoded(meaning.type.as_codes(values))
        return Meant.of(values, meaning)

    def hint(self) -> str:
        """For a result of the wrong shape: whether a field was taken for its column."""
        for name in self._found:
            if (
                (column := self.schema.column(name))
                and name == column.field
                and column.index is not None
            ):
                return f" {quote(name)} is the whole field; its column is {quote(in_full(column))}."
        return ""

    @property
    def fields_read(self) -> set[str]:
        return {column.field for column, _ in self._found.values()}

    def warn_of_absent(self, scanned: bool) -> None:
        """Report what no row has. Unless all rows were `scanned`, only codes can tell."""
        for meaning in self._asked():
            absent = [value for value, found in meaning.asked.items() if not found]
            if absent and not scanned:
                absent = list(compress(absent, meaning.type.lacks(absent)))
            if absent:
                warn(_no_row_has(absent, meaning))
            if isinstance(meaning, Buckets) and len(absent) < len(meaning.asked):
                _warn_of_shared(meaning)

    def _asked(self) -> list[Semantics]:
        meanings: list[Semantics] = []
        for _, meaning in self._found.values():
            if isinstance(meaning, Codes):
                meanings += meaning.columns.values()
            elif meaning:
                meanings.append(meaning)
        return meanings

    def _meaning(self, name: str, column: Column) -> Semantics | None:
        type = type_of(column, self.schema)
        if type.is_coded:
            words = words_of(name, type)
            # As `y`, a label of words also compares as the codes that a model gets.
            is_label = type.is_class and name == "y" and not words.all_numbers
            return Codes(name, {None: words}) if is_label else words
        if type.is_text or (type.is_multi_hot and name != column.field):
            return Words(name, type)
        if type.is_number or type.is_time or type.is_multi_hot:
            return Semantics(name, type)
        return coded_fields(self.schema).get(name)


class _Offered(dict[str, Array]):
    """A batch in which columns can be looked up too."""

    def __init__(self, batch: Batch, offer: ByValue) -> None:
        super().__init__(batch)
        self._batch = batch
        self._offer = offer

    def __getitem__(self, name: str) -> Array:
        return self._offer.values(self._batch, name)

    def __contains__(self, name: object) -> bool:
        return name in self._batch or bool(look_up(self._offer.schema, str(name)))

    def get(self, name: str, default: object = None) -> object:  # type: ignore[override]
        return self[name] if name in self else default  # noqa: SIM401 (this is `get`)


def coded_fields(schema: Schema) -> dict[str, Codes]:
    by_field: dict[str, dict[int | None, Words]] = {}
    for column in schema.columns:
        if column.values is not None and (type := type_of(column, schema)).is_coded:
            by_field.setdefault(column.field, {})[column.index] = words_of(column.name, type)
    return {field: Codes(field, columns) for field, columns in by_field.items()}


def _no_row_has(absent: list[str], meaning: Semantics) -> str:
    named = ", ".join(map(quote, absent[:_MOST_NAMED]))
    if len(absent) > _MOST_NAMED:
        named += f" or {len(absent) - _MOST_NAMED:,} more"
    message = f"No row has {named} in the column {quote(meaning.name)}."
    words = meaning.type.values
    if meaning.type.is_cut:
        return f"{message} Its rare values were merged when it was packed."
    if words and len(words) <= _MOST_SUGGESTED and meaning.type.lacks(absent[:1])[0]:
        return f"{message} {suggest(absent[0], words)}"
    return message


def _warn_of_shared(meaning: Buckets) -> None:
    chance = (int(meaning.used[1:].sum()) - 1) / (len(meaning.used) - 1)
    if chance > _LIKELY:
        warn(
            f"The column {quote(meaning.name)} is hashed, so values that share a bucket count as "
            f"equal. About {chance:.0%} of the buckets hold other values."
        )
