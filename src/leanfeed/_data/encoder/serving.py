"""Raw rows, which their columns' types read as `pack` would have read them."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leanfeed._columns import ColumnType
from leanfeed._data.encoder.applying import Encode
from leanfeed._data.encoder.places import Block, Seating, Spot
from leanfeed._data.encoder.rules import Holds, Learned, Rule, holds
from leanfeed._errors import InputError, quote, suggest
from leanfeed._schema import Array, Batch
from leanfeed._views.steps import dense

Foreign = Any
"""A table or a column of any library."""


class RawEncode:
    """Gives each source column a field of its own, and encodes that batch like any other."""

    def __init__(self, learned: Learned) -> None:
        rules = {rule.origin.column: rule for rule in learned.rules}
        self._readers = {name: _ColumnReader(rule) for name, rule in rules.items()}
        places = [
            Spot(Block(it.origin.column, part=it.part, zone=it.origin.type.zone))
            for it in learned.rules
        ]
        self._encode = Encode(learned, Seating(places, list(rules)))

    def __call__(self, table: Foreign) -> Batch:
        table = _by_column(table)
        labels = labels_of(table)
        batch = {}
        for name, reader in self._readers.items():
            if name not in labels:
                raise InputError(
                    f"The encoder was fitted on a column {quote(name)}, which these rows lack. "
                    f"{suggest(name, labels)}"
                )
            values = _array_of(table[labels[name]])
            batch[name] = reader.read(values.ravel()).reshape(values.shape)
        if len(shapes := {values.shape: name for name, values in batch.items()}) > 1:
            first, second, *_ = map(quote, shapes.values())
            raise InputError(f"Columns {first} and {second} differ in length.")
        return self._encode(batch)


class _ColumnReader:
    """Gives what a rule takes: words, floats or times."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._name = rule.origin.column
        self._type = replace(rule.origin.type)  # what it caches stays out of the encoder's pickle
        self._wide = _widened(self._type)

    def read(self, values: Array) -> Array:
        if holds(self._type) is Holds.WORDS:
            return self._words(values)
        if self._type.is_whole and self._rule.takes_words:
            return self._ids(values)
        return self._wide.convert(values, self._name)

    def _words(self, values: Array) -> Array:
        """Spaces around a known word are ignored: `pack` trims a CSV's cells, but pandas won't."""
        known = self._rule.code_by_value
        words = np.array(self._type.spell(values, self._name), object)
        padded = [row for row, it in enumerate(words) if it != it.strip() and it not in known]
        bare = self._type.spell([word.strip() for word in words[padded]])
        for row, word in zip(padded, bare, strict=True):
            if word in known:
                words[row] = word
        return words

    def _ids(self, values: Array) -> Array:
        """Whole numbers as words. Floats tell the gaps, which most exact types can't hold."""
        missing = np.isnan(self._wide.convert(values, self._name))
        filled = np.where(missing, 0, values.astype(object))
        return np.where(missing, "", self._type.convert(filled, self._name).astype(str))


def _widened(type_: ColumnType) -> ColumnType:
    """The same, in a dtype that text can be read into and that has a value for missing."""
    if type_.is_whole:
        return replace(type_, dtype=np.dtype(np.float64))
    if type_.is_time and type_.dtype != "M8[ns]":
        return replace(type_, dtype=np.dtype("M8[us]"))
    return type_


def _by_column(table: Foreign) -> Foreign:
    """A matrix or a list of rows as a dict of columns, and anything else as it is."""
    if hasattr(table, "toarray") or (isinstance(table, np.ndarray) and table.ndim == 2):
        return dict(enumerate(dense(table).T))
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        keys = dict.fromkeys(key for row in table for key in row)
        return {key: [row.get(key) for row in table] for key in keys}
    return table


def labels_of(table: Foreign) -> dict[str, Hashable]:
    """A table's own label for each name. Columns that have only positions are c0, c1 and so on."""
    if hasattr(table, "keys"):
        labels = table.keys()
    elif (labels := getattr(table, "column_names", getattr(table, "columns", None))) is None:
        raise InputError(
            "transform takes a DataFrame, a dict of columns, or one row or a list of rows as "
            f"dicts, not a {type(table).__name__}.\nFor a Dataset, use data.map(encoder)."
        )
    loose = {f"c{it}" if isinstance(it, int) else str(it).strip(): it for it in labels}
    return loose | {str(label): label for label in labels}


def _array_of(column: Foreign) -> Array:
    """A column in NumPy's own type where it has one, else as objects, so that no id is rounded."""
    if isinstance(getattr(column, "dtype", None), np.dtype):
        values = np.ma.filled(column.astype(object), np.nan) if np.ma.isMA(column) else column
        return np.atleast_1d(np.asarray(values))
    listing = getattr(column, "to_pylist", None) or getattr(column, "to_list", None)
    return np.atleast_1d(np.array(listing() if listing else column, object))
