"""Reading a `Dataset` for a search: its labels whole, and its features as they are needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfeed._data import Dataset, Feed
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array
from leanfeed._system import MB
from leanfeed._views.keys import column_to_split_by
from leanfeed._views.positions import Listed
from leanfeed._views.refitting import refitted
from leanfeed.search._inputs.layouts import MatrixLayout
from leanfeed.search._inputs.rows import Indices, TrainAndTest
from leanfeed.search._scheduling.shared import Space

FEED_MEMORY = 16 * MB
_BATCH_BYTES = 1 * MB


def small_feed(data: Dataset, batch_size: int, **options: Any) -> Feed:
    """A feed that takes `FEED_MEMORY`, or more if its batches need that."""
    enough = data.batches(batch_size, threads=1, **options)._passes.enough()
    return data.batches(batch_size, memory=max(FEED_MEMORY, enough), threads=1, **options)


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
        honest = Dataset(refitted(self._data._view, Listed(train, len(self._data))))
        trained = _Gatherer(train, self._empty(len(train), layout, space))
        tested = _Gatherer(test, self._empty(len(test), MatrixLayout(layout.dtype), space))
        for start, batch in self._in_order(honest):
            trained.add(start, batch)
            tested.add(start, batch)
        if layout.pairwise:
            return trained.rows[:, train], tested.rows[:, train]
        return trained.rows, tested.rows

    def whole(self, layout: MatrixLayout) -> Array:
        rows = self._empty(len(self._data), layout, Space())
        for start, batch in self._in_order(self._data):
            rows[start : start + len(batch)] = batch
        return rows

    def bytes_per_row(self, layout: MatrixLayout) -> float:
        return float(self._first.size * np.dtype(layout.dtype or self._first.dtype).itemsize)

    def in_place(self, layout: MatrixLayout) -> bool:
        return True

    def _in_order(self, data: Dataset) -> Iterator[tuple[int, Array]]:
        size = min(max(_BATCH_BYTES // max(self._first.nbytes, 1), 1), 8192)
        for step, batch in enumerate(small_feed(data, size, shuffle=False)):
            yield step * size, batch[self._field]

    def _empty(self, count: int, layout: MatrixLayout, space: Space) -> Array:
        shape = (count, *self._first.shape[1:])
        return space.empty(shape, layout.dtype or self._first.dtype, layout.order)


def read_column(data: Dataset, name: str) -> Array:
    return np.concatenate(list(column_pieces(data, name)))


def read_groups(data: Dataset, name: str) -> Array:
    """A column's values as they were before any encoder."""
    return read_column(Dataset(column_to_split_by(data._view, name)), name)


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
