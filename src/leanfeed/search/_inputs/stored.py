"""Reading a `Dataset` for a search: its labels whole, and its features as they are needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfeed._data import Dataset, Feed
from leanfeed._errors import BudgetError, InputError, quote
from leanfeed._schema import Array
from leanfeed._system import MB
from leanfeed.search._foreign import Params
from leanfeed.search._inputs.layouts import MatrixLayout
from leanfeed.search._inputs.rows import Indices, TrainAndTest
from leanfeed.search._scheduling.shared import Space

FEED_MEMORY = 16 * MB
_BATCH_BYTES = 1 * MB
_PER_ROW = ("groups", "sample_weight")


def small_feed(data: Dataset, batch_size: int, **options: Any) -> Feed:
    """A feed that takes `FEED_MEMORY`, or else the least that its batches need."""
    try:
        return data.batches(batch_size, memory=FEED_MEMORY, threads=1, **options)
    except BudgetError as error:
        return data.batches(batch_size, memory=error.needed, threads=1, **options)


@dataclass(frozen=True)
class SearchRoles:
    """Which field or column of a dataset plays which part. `per_row` are parameters of `fit`."""

    features: str
    label: str | None
    per_row: dict[str, str]

    @property
    def names(self) -> list[str]:
        named = [self.features, self.label, *self.per_row.values()]
        return list(dict.fromkeys(filter(None, named)))


def roles_in(data: Dataset, y: object, params: Params) -> SearchRoles:
    if y is not None and not isinstance(y, str):
        raise InputError("A Dataset has its own labels. Leave y out, or give a column's name.")
    if not len(data):
        raise InputError("The dataset has no rows to search on.")
    fields = list(data.fields)
    label = y or ("y" if "y" in fields else None)
    per_row = {"sample_weight": "weight"} if "weight" in fields else {}
    per_row = {name: field for name, field in per_row.items() if name not in params} | {
        name: value
        for name, value in params.items()
        if name.rpartition("__")[2] in _PER_ROW and isinstance(value, str)
    }
    inputs = [name for name in fields if name not in (label, "y", "weight", *per_row.values())]
    if "categories" in inputs:
        raise InputError(
            "The dataset has categories, which an estimator can't take as they are. "
            'Pass data.map(lf.Encoder().fit(data)), or leave them out with data.select("x", "y").'
        )
    if "x" not in inputs and len(inputs) != 1:
        raise InputError(
            'A search takes its features from the field "x", and this dataset has none. '
            "Make one with data.map, or keep a single input with data.select."
        )
    features = "x" if "x" in inputs else inputs[0]
    if label in data.fields[features].columns:
        raise InputError(
            f"The label {quote(label)} is also one of the features. "
            f"Pack the data with label={quote(label)}."
        )
    return SearchRoles(features, label, per_row)


class StoredRows:
    """One field of a dataset, read in a single pass for each fold."""

    def __init__(self, data: Dataset, field: str) -> None:
        self._data = data.select(field)
        self._field = field
        first = self._data[:1].read()
        if f"{field}_mask" in first or first[field].dtype.kind not in "biuf":
            raise InputError(
                f"The field {quote(field)} is not numbers of one shape, which a search needs. "
                "Turn it into those with data.map."
            )
        self._first: Array = first[field]

    def split(
        self, train: Indices, test: Indices, layout: MatrixLayout, space: Space
    ) -> TrainAndTest:
        trained = _Gatherer(train, self._empty(len(train), layout, space))
        tested = _Gatherer(test, self._empty(len(test), MatrixLayout(layout.dtype), space))
        for start, batch in self._in_order():
            trained.add(start, batch)
            tested.add(start, batch)
        if layout.pairwise:
            return trained.rows[:, train], tested.rows[:, train]
        return trained.rows, tested.rows

    def whole(self, layout: MatrixLayout) -> Array:
        rows = self._empty(len(self._data), layout, Space())
        for start, batch in self._in_order():
            rows[start : start + len(batch)] = batch
        return rows

    def bytes_per_row(self, layout: MatrixLayout) -> float:
        return float(self._first.size * np.dtype(layout.dtype or self._first.dtype).itemsize)

    def in_place(self, layout: MatrixLayout) -> bool:
        return True

    def _in_order(self) -> Iterator[tuple[int, Array]]:
        size = min(max(_BATCH_BYTES // max(self._first.nbytes, 1), 1), 8192)
        for step, batch in enumerate(small_feed(self._data, size, shuffle=False)):
            yield step * size, batch[self._field]

    def _empty(self, count: int, layout: MatrixLayout, space: Space) -> Array:
        shape = (count, *self._first.shape[1:])
        return space.empty(shape, layout.dtype or self._first.dtype, layout.order)


def read_column(data: Dataset, name: str) -> Array:
    return np.concatenate(list(column_pieces(data, name)))


def column_pieces(data: Dataset, name: str) -> Iterator[Array]:
    """A narrow field's values, in order. Batches are short, in case a map reads wide rows."""
    for batch in small_feed(data.select(name), 1024, shuffle=False):
        yield batch[name]


class _Gatherer:
    """Picks the wanted rows, which may be in any order and repeated, out of passing batches."""

    def __init__(self, wanted: Indices, rows: Array) -> None:
        self.rows = rows
        self._places = np.argsort(wanted, kind="stable")
        self._wanted = wanted[self._places]

    def add(self, start: int, batch: Array) -> None:
        low, high = np.searchsorted(self._wanted, [start, start + len(batch)])
        self.rows[self._places[low:high]] = batch[self._wanted[low:high] - start]
