"""A model's input columns, and how to read them from any view that has them."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from leanfeed._columns import ColumnType, batch_form, type_of
from leanfeed._columns.categories import OTHER, Category, Hashed
from leanfeed._columns.codes import cells_of
from leanfeed._columns.packing.remarks import listed
from leanfeed._data.floats import as_floats
from leanfeed._errors import InputError, quote, suggest, warn
from leanfeed._schema import Array, Batch, Column, Field, Schema, Strings
from leanfeed._schema.objects import spell
from leanfeed._views.names import all_columns
from leanfeed._views.steps import ROLES, Pick, dense
from leanfeed._views.view import View

MATRICES = ("x", "categories")

Spelling = Callable[[str], str]
"""A column's name as some library lets it be written."""


@dataclass(frozen=True)
class Feature:
    """One column of the matrix. A category holds an index into `words`. Missing is NaN."""

    name: str
    words: Strings | None = None

    @property
    def buckets(self) -> int | None:
        """A saved model has only the words, which tell whether they name the buckets of a hash."""
        if not self.words:
            return None
        count = len(self.words)
        ends = self.words[0], self.words[count - 1]
        is_hashed = ends == ("#" + "0" * len(str(count - 1)), f"#{count - 1}")
        return count if is_hashed else None

    def places_of(self, words: Strings) -> Array:
        """The index of each word; or NaN, for one that is unknown."""
        cells = cells_of(words.ragged)
        known = Category(values=self.words)
        places = known.places(cells)
        if buckets := self.buckets:
            places = np.where(places < 0, Hashed(buckets=buckets).encode(cells), places)
        else:  # in a column that was cut, the rare words share one
            places[places < 0] = known.places(cells_of(Strings.of([OTHER]).ragged))[0]
        return np.where(places > 0, places - 1, np.nan)


class _Available(NamedTuple):
    """A column of a view. `offset` is its place in a flattened row of `field`."""

    name: str
    field: str
    offset: int
    type: ColumnType

    @property
    def feature(self) -> Feature:
        return Feature(self.name, self.type.values or None)


class Features:
    """Makes a batch into the matrix of its `columns`."""

    def __init__(self, columns: Sequence[Feature], sources: Sequence[_Available]) -> None:
        self.columns = list(columns)
        self.fields = list(dict.fromkeys(source.field for source in sources))
        numbers = (it.type.dtype for it in sources if not it.type.is_coded)
        self.dtype = np.result_type(np.float32, *set(numbers))
        self._recoded: list[tuple[int, str, int, Callable[[Array], Array]]] = []
        plain: dict[tuple[str, int | None], list[tuple[int, int]]] = defaultdict(list)
        for target, (feature, source) in enumerate(zip(columns, sources, strict=True)):
            if feature.words is None and not source.type.is_coded:
                plain[source.field, source.type.gap].append((source.offset, target))
            else:
                recode = _recoder(feature, source)
                self._recoded.append((target, source.field, source.offset, recode))
        self._plain = [
            (field, gap, _span([it[0] for it in pairs]), _span([it[1] for it in pairs]))
            for (field, gap), pairs in plain.items()
        ]

    @classmethod
    def of(cls, view: View, without: Collection[str] = (), report: bool = True) -> Self:
        """The view's inputs, but for the columns and fields `without`."""
        fields, unused = input_fields(view, without)
        if unused and report:
            warn(
                f"The model doesn't get {listed(unused)}. Make numbers or categories of them with "
                "assign, or leave them out with drop."
            )
        offered = [it for it in _offered(view.schema, fields) if it.name not in without]
        if not offered:
            raise InputError("This data has no numbers or categories for a model to take.")
        return cls([it.feature for it in offered], offered)

    @classmethod
    def like(cls, schema: Schema, wanted: Sequence[Feature], spelled: Spelling = str) -> Self:
        """A model's inputs, found by name and given its codes."""
        inputs = [name for name in schema.fields if name not in ROLES]
        offered = {spelled(it.name): it for it in _offered(schema, inputs)}
        names = [spelled(feature.name) for feature in wanted]
        for name in (name for name in names if name not in offered):
            raise InputError(
                f"The model takes the column {quote(name)}, which this data lacks as a number or "
                f"a category. {suggest(name, offered)}\nPrepare it as the training data was."
            )
        return cls(wanted, [offered[name] for name in names])

    @classmethod
    def named(cls, schema: Schema, names: Sequence[str]) -> Self:
        """These columns, as this schema has them."""
        own = {it.name: it.feature for it in _offered(schema, list(schema.fields))}
        return cls.like(schema, [own.get(name, Feature(name)) for name in names])

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.columns]

    @property
    def categories(self) -> list[int]:
        return [number for number, it in enumerate(self.columns) if it.words is not None]

    def spelled_by(self, spelled: Spelling) -> list[str]:
        names: dict[str, str] = {}
        for name in self.names:
            if (twin := names.get(spelled(name))) is not None:
                raise InputError(
                    f"The columns {quote(twin)} and {quote(name)} would have one name in the "
                    "model.\nRename one with assign and drop."
                )
            names[spelled(name)] = name
        return list(names)

    def matrix(self, batch: Batch, dtype: DTypeLike | None = None) -> Array:
        rows = batch[self.fields[0]].shape[0]
        flat = {name: dense(batch[name]).reshape(rows, -1) for name in self.fields}
        matrix = np.empty((rows, len(self.columns)), dtype or self.dtype)
        for field, gap, offsets, targets in self._plain:
            values = flat[field][:, offsets]
            matrix[:, targets] = values if gap is None else as_floats(values, gap)
        for target, field, offset, recode in self._recoded:
            matrix[:, target] = recode(flat[field][:, offset])
        return matrix


@dataclass(frozen=True)
class AsMatrix:
    """A map that puts the matrix of some columns in `x`, and passes on what is named in `kept`."""

    columns: Sequence[Feature]
    kept: Sequence[str] = ()

    def _bind(self, schema: Schema) -> tuple[Callable[[Batch], Batch], Schema]:
        features = Features.like(schema, self.columns)
        pick = Pick.of(schema, self.kept)

        def gathered(batch: Batch) -> Batch:
            return pick(batch) | {"x": features.matrix(batch)}

        kept = pick.schema(schema)
        fields = {**kept.fields, "x": Field(features.dtype, (len(self.columns),))}
        return gathered, Schema(fields, kept.columns)


def input_fields(view: View, without: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """The fields that a model gets, and those that it doesn't though the user may expect it to.

    Beside a table's matrices, a stored field may be an id or a second label. So of the others, it
    gets only those that a view has made.
    """
    schema = view.schema
    is_table = not schema.fields.keys().isdisjoint(MATRICES)
    stored = {name for store in view.rows.stores for name in store.schema.fields}
    fields = []
    unused = []
    for name in schema.fields:
        if name in ROLES or name in without:
            continue
        types = [type_of(it, schema) for it in _columns_in(schema, name)]
        is_apart = is_table and name in stored and name not in MATRICES
        if all(map(_is_input, types)) and not is_apart:
            fields.append(name)
        elif not all(it.is_id for it in types):
            unused.append(name)
    return sorted(fields, key=lambda name: (name != "x", name != "categories")), unused


def _is_input(type_: ColumnType) -> bool:
    return None not in type_.shape and type_.dtype.kind in "biuf"


def _columns_in(schema: Schema, field: str) -> list[Column]:
    inside = Schema({field: schema.fields[field]}, tuple(schema.columns_of(field)))
    return list(all_columns(inside, axes=1))


def _offered(schema: Schema, fields: Sequence[str]) -> Iterator[_Available]:
    for field in fields:
        inside = []
        for column in _columns_in(schema, field):
            type_ = type_of(column, schema)
            if not _is_input(type_):
                continue
            width = 1 if column.index is None else batch_form(schema.fields[field])[1][-1] or 1
            for place in range(math.prod(size or 0 for size in type_.shape)):
                name = f"{column.name}_{place}" if type_.shape else column.name
                inside.append(_Available(name, field, place * width + (column.index or 0), type_))
        yield from sorted(inside, key=lambda it: it.offset)


def _span(numbers: Sequence[int]) -> slice | Array:
    """A run of columns is copied many times faster than a list of them."""
    run = range(numbers[0], numbers[-1] + 1)
    return slice(run.start, run.stop) if list(numbers) == list(run) else np.array(numbers)


def _recoder(feature: Feature, source: _Available) -> Callable[[Array], Array]:
    values = source.type.values
    if not source.type.is_coded:
        return _FromNumbers(feature, source.type.gap)
    if not values:
        return _FromCodes(np.array([np.nan]), source.type.first)
    if feature.words is None:
        raise InputError(
            f"The model takes {quote(feature.name)} as a number, but here it is a category.\n"
            f'Pack it with like= the training data, or types={{{quote(source.name)}: "number"}}.'
        )
    if values == feature.words:
        places = np.arange(len(values), dtype=np.float64)
    elif source.type.buckets or source.type.is_cut:
        raise InputError(
            f"{quote(source.name)} was hashed or cut in another way than for the model, so its "
            "values are lost.\nPack it whole, or with like= the training data."
        )
    else:
        places = feature.places_of(values)
    return _FromCodes(np.append(np.nan, places), source.type.first)


@dataclass(frozen=True)
class _FromCodes:
    table: Array
    first: int

    def __call__(self, codes: Array) -> Array:
        return self.table.take(codes + (1 - self.first), mode="clip")


@dataclass(frozen=True)
class _FromNumbers:
    """A column of the model's that these rows have as numbers, such as floors or postal codes."""

    feature: Feature
    gap: int | None

    def __call__(self, values: Array) -> Array:
        distinct, which = np.unique(values, return_inverse=True)
        words = ["" if it != it or it == self.gap else spell(it) for it in distinct]
        return self.feature.places_of(Strings.of(words))[which]
