"""Two passes over the rows: the first finds ranges and counts, and the second fills histograms."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from leanfeed._data.columns import all_columns, as_floats, dense, undecoded
from leanfeed._data.describing.description import ColumnSummary, Description
from leanfeed._data.describing.summary import type_of
from leanfeed._feeding import batch_form
from leanfeed._progress import Activity, progress_bar
from leanfeed._schema import Array, Batch, Column, Schema
from leanfeed._statistics import Moments
from leanfeed._store import Store
from leanfeed._system import MB
from leanfeed._views.positions import Sliced
from leanfeed._views.view import View

_BINS = 10
_MOST_CLASSES = 1000  # of a label of numbers
_SAMPLE_BYTES = 32 * MB
_SAMPLE_ROWS = 1 << 19
_STRETCHES = 64


class _Numbers:
    """The columns of one field of numbers or times, or the lengths of one of rows that vary."""

    def __init__(self, columns: Sequence[Column], schema: Schema) -> None:
        self._columns = columns
        self._field = schema.fields[columns[0].field]
        self._dtype, shape = batch_form(self._field)
        self._of_lengths = None in shape or self._dtype.kind in "OUS"
        self._is_whole = self._of_lengths or self._dtype.kind in "biu"
        self._moments = Moments(len(columns))
        self._ends: list[Any] = []  # of an id or a time, which a float would round
        self._histograms = np.zeros((len(columns), _BINS + 1), np.int64)
        self.figures: list[dict[str, Any]] = []

    def _read(self, batch: Batch) -> tuple[Array, int | None]:
        """A matrix of the values, and the one that marks a gap."""
        first = self._columns[0]
        values = dense(batch[first.field])
        if (mask := batch.get(f"{first.field}_mask")) is not None and self._of_lengths:
            return mask.reshape(len(mask), -1).sum(axis=1, keepdims=True), None
        if self._of_lengths:
            lengths = np.array([len(it) if hasattr(it, "__len__") else 0 for it in values.flat])
            if self._field.options.get("was") == "sparse":
                return lengths[:, None] // self._field.dtype.itemsize, None
            return lengths[:, None], 0
        if values.dtype.kind in "cm":
            values = np.abs(values) if values.dtype.kind == "c" else values / np.timedelta64(1, "s")
        if first.index is None:
            return values.reshape(-1, 1), first.options.get("missing")
        indices = [column.index or 0 for column in self._columns]
        return values.reshape(-1, values.shape[-1]).take(indices, 1), None

    def measure(self, batch: Batch) -> None:
        values, gap = self._read(batch)
        floats = as_floats(values, gap)
        if len(floats):
            self._moments.add(floats)
        if values.dtype.kind in "iuM" and values.shape[1] == 1:
            present = values[floats == floats]
            self._ends += [present.min(), present.max()] if len(present) else []
            self._ends = self._ends and [min(self._ends), max(self._ends)]

    def settle(self, known: Mapping[str, Any], factor: float) -> None:
        """End the first pass. What is `known` of all rows outranks what a sample showed."""
        for number, column in enumerate(self._columns):
            found: dict[str, Any] = self._moments.of(number).to_json()
            found.pop("infinite", None)
            if self._ends and self._dtype.kind != "M":
                found |= {"min": int(self._ends[0]), "max": int(self._ends[1])}
            self.figures.append(_completed(found, known.get(column.name, {}), factor))
        spans = np.array([self._span(it) for it in self.figures])
        self._low, self._step, self._bins = spans.T

    def _span(self, found: Mapping[str, Any]) -> tuple[float, float, int]:
        """Where the bins start, their width and their number."""
        low, high = found.get("min", 0), found.get("max", 0)
        if low == high or (self._is_whole and high - low < 4 * _BINS):  # equally many values each
            step = math.ceil((high - low + 1) / _BINS)
            return low, step, int(high - low) // step + 1
        return low, high / _BINS - low / _BINS or high - low, _BINS

    def count(self, batch: Batch) -> None:
        floats = as_floats(*self._read(batch))
        with np.errstate(invalid="ignore", over="ignore"):
            bins = ((floats - self._low) / self._step).clip(0, self._bins - 1)
        bins[np.isnan(bins)] = _BINS
        cells = bins.astype(np.intp) + np.arange(len(self._columns)) * (_BINS + 1)
        self._histograms.ravel()[:] += np.bincount(cells.ravel(), minlength=self._histograms.size)

    def summaries(self) -> Iterator[tuple[str, ColumnSummary]]:
        for number, (column, found) in enumerate(zip(self._columns, self.figures, strict=True)):
            if "min" in found:
                low, step, bins = self._span(found)
                found["histogram"] = self._histograms[number, :bins].tolist()
                found["edges"] = list(accumulate([step] * bins, initial=low))
                found |= self._as_times(found) if self._dtype.kind == "M" else {}
            kind = "boolean" if column.options.get("boolean") else type_of(self._field)
            yield (
                column.name,
                ColumnSummary(
                    column.kind, kind, column.field, **found, of_lengths=self._of_lengths
                ),
            )

    def _as_times(self, found: Mapping[str, Any]) -> dict[str, Any]:
        def spelled(time: Any) -> str:
            time = time if isinstance(time, np.datetime64) else np.datetime64(round(time), "s")
            return str(np.datetime_as_string(time, "auto"))

        if self._of_lengths:
            return {}
        low, high = self._ends or (found["min"], found["max"])
        ends = {"min": spelled(low), "max": spelled(high)}
        return ends | {"mean": spelled(found["mean"]), "edges": [*map(spelled, found["edges"])]}


class _Codes:
    """One column of categories or classes."""

    def __init__(self, column: Column) -> None:
        assert column.values is not None
        self._column = column
        self.values = column.values
        self.counts = np.zeros(1 + len(self.values), np.int64)

    def measure(self, batch: Batch) -> None:
        column = self._column
        codes = batch[column.field][..., column.index].ravel() + (column.kind == "class")
        np.add.at(self.counts, codes.clip(0, len(self.values)).astype(np.intp), 1)

    def settle(self, known: Mapping[str, Any], factor: float) -> None:
        found = {"count": int(self.counts[1:].sum()), "missing": int(self.counts[0])}
        self._figures = _completed(found, known.get(self._column.name, {}), factor)
        distinct = len(self.values) if factor != 1 else int(np.count_nonzero(self.counts[1:]))
        self._figures["distinct"] = distinct

    def count(self, batch: Batch) -> None:
        """Its histogram came with the first pass."""

    def summaries(self) -> Iterator[tuple[str, ColumnSummary]]:
        column = self._column
        counts = self.counts[1:]
        top = [code for code in np.argsort(-counts, kind="stable")[:_BINS].tolist() if counts[code]]
        summary = ColumnSummary(column.kind, column.kind, column.field, **self._figures)
        yield (
            column.name,
            replace(
                summary, top=[self.values[code] for code in top], histogram=counts[top].tolist()
            ),
        )


class _Balance:
    """The rows of each class, for as long as the label may be one of classes."""

    def __init__(self, schema: Schema) -> None:
        dtype, shape = batch_form(schema.fields["y"]) if "y" in schema.fields else (None, ())
        self._names = next((it.values for it in schema.columns_of("y") if it.kind == "class"), None)
        self._is_counting = dtype is not None and dtype.kind in "biuf" and not shape
        self._counts: dict[int, int] = defaultdict(int)

    def measure(self, batch: Batch) -> None:
        if self._is_counting:
            labels, counts = np.unique(batch["y"][batch["y"] == batch["y"]], return_counts=True)
            self._is_counting = all(float(label).is_integer() for label in labels)
            for label, count in zip(labels, counts.tolist(), strict=True):
                self._counts[int(label) if self._is_counting else 0] += count
            self._is_counting &= self._names is not None or len(self._counts) <= _MOST_CLASSES

    def classes(self, factor: float) -> dict[Any, int]:
        counts = self._counts
        if self._names is not None and self._is_counting:
            return {name: round(counts[code] * factor) for code, name in enumerate(self._names)}
        # Whole numbers that hardly repeat are amounts.
        repeat = len(counts) <= 20 or 20 * len(counts) <= sum(counts.values())
        return {
            n: round(counts[n] * factor) for n in sorted(counts) if self._is_counting and repeat
        }


def describe(view: View) -> Description:
    """Exact figures for all of a view's rows."""
    view = undecoded(view)
    return _describe(view, [view], {})


def describe_store(store: Store, exact: bool = False) -> Description:
    """Figures for a store in a time that doesn't grow with it, unless they are to be `exact`.

    What `pack` counted is exact anyway. The rest comes from stretches spread over the rows.
    """
    view = undecoded(View.of(store))
    length = max(min(_SAMPLE_BYTES // view.rows.row_bytes, _SAMPLE_ROWS) // _STRETCHES, 1)
    if exact or len(view) <= 2 * length * _STRETCHES:
        return _describe(view, [view], {})
    starts = ((len(view) - length) * n // (_STRETCHES - 1) for n in range(_STRETCHES))
    stretches = [view.at(Sliced(view.rows.positions, range(n, n + length))) for n in starts]
    return _describe(view, stretches, store.manifest.notes.get("statistics", {}))


def _describe(view: View, pieces: Sequence[View], known: Mapping[str, Any]) -> Description:
    columns = list(all_columns(view.schema, axes=1))
    by_field: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        if column.values is None:
            by_field[column.field].append(column)
    tallies: list[_Numbers | _Codes] = [_Numbers(it, view.schema) for it in by_field.values()]
    tallies += [_Codes(column) for column in columns if column.values is not None]
    balance = _Balance(view.schema)
    read = sum(map(len, pieces))
    factor = len(view) / read if read else 1

    with progress_bar(Activity("scan", "Describing", 2 * read)) as activity:
        for batch in _batches(pieces, activity):
            for tally in (*tallies, balance):
                tally.measure(batch)
        for each in tallies:
            each.settle(known, factor)
        for batch in _batches(pieces, activity):
            for each in tallies:
                each.count(batch)

    found = dict(pair for each in tallies for pair in each.summaries())
    ordered = {column.name: found[column.name] for column in columns}
    return Description(len(view), ordered, balance.classes(factor), None if factor == 1 else read)


def _batches(pieces: Sequence[View], activity: Activity) -> Iterator[Batch]:
    for piece in pieces:
        for batch in piece.scan():
            yield batch
            activity.done += next(iter(batch.values())).shape[0]


def _completed(found: dict[str, Any], known: Mapping[str, Any], factor: float) -> dict[str, Any]:
    """A sample's figures as those of all rows, where each sampled row stands for `factor`."""
    if factor != 1:
        found |= {key: round(found[key] * factor) for key in ("count", "missing")}
        known = {
            key: known[key]
            for key in ("count", "missing", "min", "max", "mean", "std")
            if key in known
        }
        found |= known | {"estimated": [key for key in found if key not in known]}
    overflowed = [key for key in ("mean", "std") if not math.isfinite(found.get(key, 0))]
    return found | dict.fromkeys(overflowed)
