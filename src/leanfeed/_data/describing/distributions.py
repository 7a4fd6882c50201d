"""Each column's weighted rows by class, in cells fine enough for quantiles, KS, IV and PSI.

A sample gives a column of numbers its cuts. Each cut has a cell for the values equal to it, and
there is one between any two, so a column with few values is counted exactly.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leanfeed._columns import ColumnType, type_of
from leanfeed._columns.categories import OTHER
from leanfeed._data.describing import bins
from leanfeed._data.describing.bins import AGAINST, MISSING, ROWS, UNLABELLED
from leanfeed._data.describing.description import ColumnSummary, Figure, iso
from leanfeed._data.floats import as_floats
from leanfeed._data.matrices.features import Feature
from leanfeed._errors import quote, warn
from leanfeed._kernels.encoding import Bins
from leanfeed._order import derive, draw
from leanfeed._schema import Array, Batch, Column, Schema, Strings
from leanfeed._views.names import all_columns
from leanfeed._views.positions import Stretches
from leanfeed._views.steps import dense
from leanfeed._views.view import View, rows_in

SHARES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)

_SAMPLE_CELLS = 1 << 17
_SAMPLE_ROWS = 16, 2048
_BINS = 10
_ALL_KEPT = 20  # values of a category; of more, the rare ones are pooled
_MOST_KEPT = 100
_LEAST_ROWS = 30


class _Place(NamedTuple):
    column: Column
    type: ColumnType

    def read(self, batch: Batch) -> Array:
        values = dense(batch[self.column.field])
        return values if self.column.index is None else values[:, self.column.index]


class _Cells(ABC):
    """Sums for each cell of one column. The first cell is for missing."""

    def __init__(self, size: int) -> None:
        self.sums = np.zeros((size, ROWS + 1))

    def add(self, cells: Array, kinds: Array, weights: Array | float) -> None:
        np.add.at(self.sums.ravel(), cells * (ROWS + 1) + kinds, weights)
        if len(kinds) and kinds[0] != AGAINST:
            np.add.at(self.sums.ravel(), cells * (ROWS + 1) + ROWS, 1.0)

    @abstractmethod
    def completed(self, summary: ColumnSummary, has_classes: bool) -> ColumnSummary: ...


class _NumberCells(_Cells):
    def __init__(self, sample: Array, is_time: bool) -> None:
        self._cuts = np.unique(sample[np.isfinite(sample)]).astype(np.float64)
        self._is_time = is_time
        self.edges = np.column_stack([self._cuts, np.nextafter(self._cuts, np.inf)]).ravel()
        self.low = np.inf
        self.high = -np.inf
        super().__init__(len(self.edges) + 2)

    def completed(self, summary: ColumnSummary, has_classes: bool) -> ColumnSummary:
        own = self.sums[1:, :AGAINST].sum(axis=1)
        if own.any() and self.low <= self.high:
            summary = replace(summary, quantiles={it: self._quantile(own, it) for it in SHARES})
        if (other := self.sums[1:, AGAINST]).any() or self.sums[0, AGAINST]:
            both = own / (own.sum() or 1) + other / (other.sum() or 1)
            summary = replace(summary, psi=bins.stability(self._binned(_starts(both))))
        if not has_classes:
            return summary
        starts = _starts(own)
        highs = [float(self._cuts[(it - 1) // 2]) for it in starts[1:]]
        spans = list(pairwise([None, *highs, None]))
        names = [*map(self._name_of, spans), MISSING]
        found = bins.evidence(self._binned(starts), names, spans)
        return _with_evidence(summary, found, bins.ordered_ks(np.roll(self.sums, -1, axis=0)))

    def _binned(self, starts: Array) -> Array:
        return np.vstack([np.add.reduceat(self.sums[1:], starts), self.sums[:1]])

    def _quantile(self, weights: Array, share: float) -> Figure:
        ranks = weights.cumsum()
        wanted = share * ranks[-1]
        cell = int(ranks.searchsorted(wanted * (1 - 1e-12)))
        ends = [self.low, *self._cuts.tolist(), self.high]
        low, high = ends[(cell + 1) // 2], ends[cell // 2 + 1]
        value = float(high - (high - low) * max(ranks[cell] - wanted, 0) / weights[cell])
        return iso(value) if self._is_time else value

    def _name_of(self, span: bins.Span) -> str:
        low, high = span
        if high is not None:
            return f"<= {self._spelled(high)}"
        return "all" if low is None else f"> {self._spelled(low)}"

    def _spelled(self, value: float) -> str:
        return iso(value) if self._is_time else f"{value:.7g}"


def _starts(weights: Array) -> Array:
    """The first cell of each of ten like bins. Each ends with a cut; a heavy one stands alone."""
    ranks = weights.cumsum()
    ends = ranks.searchsorted(np.arange(1, _BINS) / _BINS * ranks[-1] * (1 - 1e-12)) | 1
    heavy = np.flatnonzero(weights[1::2] >= ranks[-1] / _BINS) * 2 + 1
    ends = np.unique(np.concatenate([ends, heavy, heavy - 2]))
    ends = ends[(ends > 0) & (ends < len(weights))]
    ends = ends[(np.diff(ranks[ends], prepend=0) > 0) & (ranks[ends] < ranks[-1])]
    return np.append(0, ends + 1)


class _WordCells(_Cells):
    """The last cell is for the words that only the other data has."""

    def __init__(self, words: Strings) -> None:
        self.words = words
        super().__init__(len(words) + 2)

    def completed(self, summary: ColumnSummary, has_classes: bool) -> ColumnSummary:
        sums = self.sums[1:-1]
        kept = np.flatnonzero(sums[:, ROWS])
        if len(kept) > _ALL_KEPT:
            kept = kept[sums[kept, ROWS] >= _LEAST_ROWS]
        kept = kept[np.argsort(-sums[kept, ROWS], kind="stable")][:_MOST_KEPT]
        is_pooled = np.ones(len(sums) + 1, bool)
        is_pooled[kept] = False
        pooled = self.sums[1:].sum(axis=0, where=is_pooled[:, None])
        binned = np.vstack([sums[kept], pooled, self.sums[0]])
        summary = replace(summary, psi=bins.stability(binned))
        if not has_classes:
            return summary
        names = [*(self.words[it] for it in kept.tolist()), OTHER, MISSING]
        return _with_evidence(summary, bins.evidence(binned, names), bins.unordered_ks(binned))


def _with_evidence(summary: ColumnSummary, found: list[bins.Bin], ks: float) -> ColumnSummary:
    iv = sum(it.iv for it in found)
    return replace(summary, bins=found, iv=iv, ks=ks, leaks=bins.gives_label_away(found, ks))


class Distributions:
    """Of the columns with one number, time or word a row. `positive` is a value of `y`."""

    def __init__(self, view: View, positive: float | None) -> None:
        self._positive = positive
        self._schema = view.schema
        self._places = _places_in(view.schema)
        self._cells: dict[str, _Cells] = {}
        numbers = {name: it for name, it in self._places.items() if not it.type.is_coded}
        sample = _sample(view, list(numbers.values()))
        for name, place in self._places.items():
            if place.type.values is not None:
                self._cells[name] = _WordCells(place.type.values)
            else:
                self._cells[name] = _NumberCells(sample[name], place.type.is_time)
        self._own = _Counter(self._cells, self._places)
        self._classes = np.zeros(2)

    def add(self, batch: Batch) -> None:
        kinds = np.full(rows_in(batch), UNLABELLED)
        weights = _weights(batch)
        if self._positive is not None:
            labels = batch["y"]
            known = ~self._label_type.is_missing(labels)
            kinds[known] = labels[known] == self._positive
            self._classes += np.bincount(kinds, weights, 2)[:2]
        self._own.add(batch, kinds, weights)

    def compare(self, other: View, batches: Iterator[Batch]) -> None:
        theirs = _places_in(other.schema)
        places = {
            name: theirs[name]
            for name, own in self._places.items()
            if name in theirs and _are_comparable(own.type, theirs[name].type)
        }
        lacking = [name for name, it in self._places.items() if name not in places]
        if lacking := [name for name in lacking if self._places[name].column.field != "y"]:
            more = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
            warn(
                f"{quote(lacking[0])}{more} can't be compared: the other data lacks it, or has it "
                "in another type. Pack both alike, with like=."
            )
        counter = _Counter(self._cells, places)
        for batch in batches:
            counter.add(batch, np.full(rows_in(batch), AGAINST), _weights(batch))

    def completed(self, name: str, summary: ColumnSummary) -> ColumnSummary:
        if name not in self._cells:
            return summary
        has_classes = bool(self._classes.all()) and summary.field not in ("y", "weight")
        return self._cells[name].completed(summary, has_classes)

    @property
    def _label_type(self) -> ColumnType:
        return next(it.type for it in self._places.values() if it.column.field == "y")


class _Counter:
    """Finds the cells of one view's rows."""

    def __init__(self, cells: Mapping[str, _Cells], places: Mapping[str, _Place]) -> None:
        self._words: list[tuple[_WordCells, _Place, Array]] = []
        by_field: dict[str, list[tuple[_NumberCells, _Place]]] = defaultdict(list)
        for name, place in places.items():
            found = cells[name]
            if isinstance(found, _WordCells):
                self._words.append((found, place, _cells_by_code(found.words, place.type.values)))
            elif isinstance(found, _NumberCells):
                by_field[place.column.field].append((found, place))
        self._numbers = [
            (some, Bins([it.column.index or 0 for _, it in some], [it.edges for it, _ in some]))
            for some in by_field.values()
        ]

    def add(self, batch: Batch, kinds: Array, weights: Array) -> None:
        for words, place, table in self._words:
            cells = table.take(place.read(batch) + (1 - place.type.first), mode="clip")
            words.add(cells, kinds, weights)
        for some, find_cells in self._numbers:
            first = some[0][1]
            values = as_floats(dense(batch[first.column.field]), first.type.gap)
            values = values.reshape(len(kinds), -1)
            finite = np.isfinite(values)
            lows = values.min(axis=0, where=finite, initial=np.inf).tolist()
            highs = values.max(axis=0, where=finite, initial=-np.inf).tolist()
            for (numbers, place), cells in zip(some, find_cells(values).T, strict=True):
                numbers.add(cells, kinds, weights)
                if kinds[0] != AGAINST:
                    numbers.low = min(numbers.low, lows[place.column.index or 0])
                    numbers.high = max(numbers.high, highs[place.column.index or 0])


def _places_in(schema: Schema) -> dict[str, _Place]:
    places = (_Place(it, type_of(it, schema)) for it in all_columns(schema, axes=1))
    return {it.column.name: it for it in places if _is_one_value(it.type)}


def _is_one_value(type_: ColumnType) -> bool:
    is_known = type_.is_number or type_.is_time or type_.is_coded
    return is_known and not type_.shape and type_.dtype.kind in "biufM"


def _are_comparable(own: ColumnType, other: ColumnType) -> bool:
    if other.is_cut and own.values != other.values:
        return False
    if other.buckets not in (None, own.buckets):
        return False
    return (own.is_coded, own.is_time) == (other.is_coded, other.is_time)


def _cells_by_code(words: Strings, theirs: Strings | None) -> Array:
    if words == theirs:
        return np.arange(len(words) + 1)
    places = Feature("", words).places_of(theirs or Strings.of([]))
    return np.append(0, np.nan_to_num(places, nan=len(words)).astype(np.intp) + 1)


def _weights(batch: Batch) -> Array:
    weights = batch.get("weight")
    if weights is None or weights.ndim > 1 or weights.dtype.kind not in "biuf":
        return np.ones(rows_in(batch))
    return np.asarray(np.nan_to_num(weights.astype(np.float64), posinf=0).clip(0))


def _sample(view: View, places: Sequence[_Place]) -> dict[str, Array]:
    """One row from each of many equal stretches, or all rows."""
    if not places or not len(view):
        return {place.column.name: np.empty(0) for place in places}
    count = min(int(np.clip(_SAMPLE_CELLS // len(places), *_SAMPLE_ROWS)), len(view))
    ends = np.arange(count + 1) * len(view) // count
    rows = ends[:-1] + draw(derive("describe"), ends[:-1], np.diff(ends))
    chosen = view.take(Stretches(rows, rows + 1))
    batch = chosen.select(list({place.column.field: None for place in places})).read()
    return {it.column.name: as_floats(it.read(batch), it.type.gap) for it in places}
