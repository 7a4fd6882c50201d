"""Views over several datasets."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from leanfeed._data.dataset import Dataset
from leanfeed._errors import InputError, quote, whole_number
from leanfeed._feeding import ReadingList, batch_form
from leanfeed._order import Dealer, derive
from leanfeed._schema import Array, Column, Schema, Strings
from leanfeed._views.positions import Cycled, Interleaved, Joined
from leanfeed._views.steps import Recode
from leanfeed._views.view import View


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of several datasets, one after another. Nothing is copied.

    They must have the same fields and columns. Where stores gave a category different codes, the
    first dataset's hold.
    """
    return Dataset(_joined(_views_of(datasets)))


def mix(
    datasets: Iterable[Dataset], weights: Sequence[float], *, rows: int | None = None, seed: int = 0
) -> Dataset:
    """A dataset that draws on several, each in proportion to its weight.

    An epoch has `rows` rows: by default, as many as the datasets have together. A dataset that is
    asked for more than it has is repeated evenly. One that is asked for less gives other rows in
    each epoch, until it has given all.

        balanced = lf.mix([common, rare], [1, 1])
    """
    views = _views_of(datasets)
    weights = list(weights)
    if len(weights) != len(views):
        raise InputError(f"mix got {len(views)} datasets, but {len(weights)} weights.")
    if not all(isinstance(w, Real) and 0 <= w < math.inf for w in weights) or not any(weights):
        raise InputError(f"Weights must be numbers of at least 0, and not all 0: {weights!r}.")
    for number, (view, weight) in enumerate(zip(views, weights, strict=True)):
        if weight and not len(view):
            raise InputError(f"Dataset {number} has no rows to draw. Leave it out of the mix.")
    rows = sum(map(len, views)) if rows is None else whole_number("rows", rows)
    key = derive("mix", whole_number("seed", seed))
    dealer = Dealer([float(weight) for weight in weights], key)
    drawn = [
        view.at(Cycled(view.rows.positions, count, derive(key, number)))
        for number, (view, count) in enumerate(zip(views, dealer.counts(rows), strict=True))
    ]
    joined = _joined(drawn, views)
    return Dataset(joined.at(Interleaved(joined.rows.positions, dealer)))


def _views_of(datasets: Iterable[Dataset]) -> list[View]:
    listed = [] if isinstance(datasets, Dataset) else list(datasets)
    if not listed or not all(isinstance(dataset, Dataset) for dataset in listed):
        raise InputError("Give a list of one or more datasets, as pack and open return them.")
    return [dataset._view for dataset in listed]


def _joined(views: Sequence[View], described_by: Sequence[View] | None = None) -> View:
    schemas = [view.schema for view in described_by or views]
    schema = schemas[0]
    leaves = list(views[0].rows.leaves)
    recodes: dict[int, Recode | None] = {id(schema): None}
    for number, (view, other) in enumerate(zip(views[1:], schemas[1:], strict=True), start=1):
        if id(other) not in recodes:
            _check_alike(schema, other, number)
            schema, recodes[id(other)] = _united(schema, other)
        recode = recodes[id(other)]
        leaves += (view.then(recode, other) if recode else view).rows.leaves
    pieces = [view.rows for view in views]
    positions = Joined([it.positions for it in pieces], [len(it.leaves) for it in pieces])
    return View(
        ReadingList(positions, tuple(leaves)), schema, any(view.overlapping for view in views)
    )


def _check_alike(first: Schema, other: Schema, number: int) -> None:
    for name in {**first.fields, **other.fields}:
        mine, theirs = (_description(schema, name) for schema in (first, other))
        if mine != theirs or first.fields[name].words != other.fields[name].words:
            difference = f"{mine} in the first dataset, but {theirs} in dataset {number}"
            difference = difference if mine != theirs else "in two vocabularies"
            raise InputError(
                f"The field {quote(name)} is {difference}.\n"
                "Pack the later ones with like= the first, or select the fields that they share."
            )
        names = [
            [column.name for column in it.columns_of(name) if column.index is not None]
            for it in (first, other)
        ]
        if all(names) and names[0] != names[1]:
            raise InputError(
                f"The field {quote(name)} has other columns in dataset {number} than in the first."
                "\nPack the later ones with like= the first."
            )


def _description(schema: Schema, name: str) -> str:
    if name not in schema.fields:
        return "missing"
    dtype, shape = batch_form(schema.fields[name])
    coded = any(column.values is not None for column in schema.columns_of(name))
    return f"{dtype}{' codes' if coded else ''} of shape {shape}"


def _united(first: Schema, other: Schema) -> tuple[Schema, Recode | None]:
    """The first schema with the other's new categories, and the step that recodes the other."""
    theirs = {(column.field, column.index): column for column in other.columns}
    columns: list[Column] = []
    tables: list[tuple[Column, Array]] = []
    for column in first.columns:
        twin = theirs.get((column.field, column.index))
        if column.values is not None and twin and twin.values and twin.values != column.values:
            numbers = {value: number for number, value in enumerate(column.values)}
            table = np.array([numbers.setdefault(value, len(numbers)) for value in twin.values])
            if (table != np.arange(len(table))).any():
                table = np.append(table, -1) if column.kind == "class" else np.append(0, table + 1)
                tables.append((twin, table))
            column = replace(column, values=Strings.of(numbers))
        columns.append(column)
    return Schema(first.fields, tuple(columns)), Recode(tuple(tables)) if tables else None
