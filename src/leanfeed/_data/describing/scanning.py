"""Two passes over the rows: the first finds ranges and counts, and the second fills histograms."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from leanfeed._columns import field_type, type_of
from leanfeed._columns.codes import Coded, cells_of
from leanfeed._columns.settings import Options
from leanfeed._data.describing.description import ColumnSummary, Description, iso
from leanfeed._data.describing.distributions import Distributions
from leanfeed._data.floats import as_floats
from leanfeed._data.labels import class_names, label_shape
from leanfeed._progress import Activity, progress_bar
from leanfeed._schema import Array, Batch, Column, Schema, Strings
from leanfeed._statistics import Classes, Figures, Moments, by_spelling, commonest
from leanfeed._store import Store
from leanfeed._system import MB
from leanfeed._views.names import all_columns
from leanfeed._views.positions import Stretches
from leanfeed._views.steps import dense
from leanfeed._views.view import Stored, View, rows_in, undecoded

_BINS = 10
_MOST_CLASSES = 1000  # of a label of numbers
_SAMPLE_BYTES = 32 * MB
_SAMPLE_ROWS = 1 << 19
_STRETCHES = 64


@dataclass(frozen=True)
class _Sampling:
    """Each row that is read stands for `factor` rows. `known` has what `pack` found in all."""

    factor: float
    known: Mapping[str, Options]

    @property
    def is_all(self) -> bool:
        return self.factor == 1

    def scaled(self, count: int) -> int:
        return round(count * self.factor)

    def completed(self, column: Column, found: Figures) -> Figures:
        """The figures of all rows."""
        found = replace(found, count=self.scaled(found.count), missing=self.scaled(found.missing))
        return replace(found, **self.known.get(column.name, {}))

    def summary(self, column: Column, shown: str, found: Figures) -> ColumnSummary:
        it = self.completed(column, found)
        figures = it.count, it.missing, it.min, it.max, it.mean, it.std
        summary = ColumnSummary(column.kind, shown, column.field, *figures)
        if self.is_all:
            return summary
        exact = {"infinite", *self.known.get(column.name, ())}
        return replace(summary, estimated=[name for name in found.to_json() if name not in exact])


class _NumberScan:
    """The columns of one field of numbers or times, or the lengths of one of rows that vary."""

    def __init__(self, columns: Sequence[Column], schema: Schema) -> None:
        self._columns = columns
        self._types = [type_of(column, schema) for column in columns]
        self._type = self._types[0]
        self._moments = Moments(len(columns))
        self._ends: Array | None = None  # of an id or a time, which a float would round
        self._histograms = np.zeros((len(columns), _BINS + 1), np.int64)

    def _read(self, batch: Batch) -> tuple[Array, int | None]:
        """A matrix of the values, and the one that marks a gap."""
        first = self._columns[0]
        mask = batch.get(f"{first.field}_mask")
        values = dense(batch[first.field])
        numbers, gap = self._type.measured(values, mask)
        if first.index is None or self._type.by_length:
            return numbers.reshape(-1, 1), gap
        indices = [column.index or 0 for column in self._columns]
        return numbers.reshape(-1, values.shape[-1]).take(indices, 1), gap

    def measure(self, batch: Batch) -> None:
        values, gap = self._read(batch)
        floats = as_floats(values, gap)
        self._moments.add(floats)
        if values.dtype.kind in "iuM" and values.shape[1] == 1:
            present = values[floats == floats]
            if self._ends is not None:
                present = np.append(present, self._ends)
            if len(present):
                self._ends = present[[present.argmin(), present.argmax()]]

    def settle(self, sample: _Sampling) -> None:
        """End the first pass."""
        self._found = [self._moments.of(number) for number in range(len(self._columns))]
        if self._ends is not None and self._ends.dtype.kind != "M":
            low, high = self._ends.tolist()
            self._found = [replace(self._found[0], min=low, max=high)]
        pairs = zip(self._columns, self._found, strict=True)
        self._spans = [self._span(sample.completed(column, found)) for column, found in pairs]
        self._low, self._step, self._bins = np.array(self._spans).T

    def _span(self, found: Figures) -> tuple[float, float, int]:
        """Where the bins start, their width and their number."""
        low = 0 if found.min is None else found.min
        high = 0 if found.max is None else found.max
        is_whole = self._type.by_length or self._type.dtype.kind in "biu"
        if low == high or (is_whole and high - low < 4 * _BINS):  # equally many values each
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

    def summaries(self, sample: _Sampling) -> Iterator[tuple[str, ColumnSummary]]:
        for number, (column, type_) in enumerate(zip(self._columns, self._types, strict=True)):
            shown = type_.name if type_.is_boolean else field_type(type_.stored).label
            summary = sample.summary(column, shown, self._found[number])
            if summary.min is not None:
                low, step, bins = self._spans[number]
                histogram = self._histograms[number, :bins].tolist()
                edges = list(accumulate([step] * bins, initial=low))
                summary = replace(summary, histogram=histogram, edges=edges)
                if type_.dtype.kind == "M" and not type_.by_length:
                    summary = self._as_times(summary)
            yield column.name, replace(summary, of_lengths=type_.by_length)

    def _as_times(self, it: ColumnSummary) -> ColumnSummary:
        low, high = (it.min, it.max) if self._ends is None else self._ends
        edges = [iso(edge) for edge in it.edges]
        return replace(it, min=iso(low), max=iso(high), mean=iso(it.mean), edges=edges)


class _CodeScan:
    """One column of categories or classes."""

    def __init__(self, column: Column, values: Strings, schema: Schema) -> None:
        self._column = column
        self._values = values
        coded = type_of(column, schema)
        assert isinstance(coded, Coded)
        self._type = coded
        self._counts = np.zeros(1 + len(values), np.int64)

    def measure(self, batch: Batch) -> None:
        field, index = self._column.field, self._column.index
        values = batch[field] if index is None else batch[field][..., index]
        codes = self._type.codes_in(values, batch.get(f"{field}_mask")) - self._type.gap
        np.add.at(self._counts, codes.clip(0, len(self._values)).astype(np.intp), 1)

    def summaries(self, sample: _Sampling) -> Iterator[tuple[str, ColumnSummary]]:
        column = self._column
        counts = self._counts[1:]
        cells = cells_of(self._values.ragged)
        places = commonest(cells, counts, _BINS, ties=by_spelling)
        found = Figures(int(counts.sum()), int(self._counts[0]))
        summary = replace(
            sample.summary(column, column.kind, found),
            distinct=int(np.count_nonzero(counts)) if sample.is_all else len(counts),
            top=cells[places].strings(),
            histogram=counts[places].tolist(),
        )
        yield column.name, summary


def describe(view: View, against: View | None = None) -> Description:
    """Figures from all of a view's rows."""
    view = undecoded(view)
    return _describe(view, view, {}, None if against is None else undecoded(against))


def describe_store(store: Store, exact: bool, against: Store | None) -> Description:
    """Figures for a store in a time that doesn't grow with it, unless they are to be `exact`.

    What `pack` counted is exact anyway. The rest comes from stretches spread over the rows.
    """
    view = undecoded(Stored(store))
    other = None if against is None else undecoded(Stored(against))
    if exact:
        return _describe(view, view, {}, other)
    read = _spread(view)
    known = {} if read is view else store.manifest.notes.get("statistics", {})
    return _describe(view, read, known, None if other is None else _spread(other))


def _spread(view: View) -> View:
    length = max(min(_SAMPLE_BYTES // view.rows.row_bytes, _SAMPLE_ROWS) // _STRETCHES, 1)
    if len(view) <= 2 * length * _STRETCHES:
        return view
    starts = (len(view) - length) * np.arange(_STRETCHES) // (_STRETCHES - 1)
    return view.take(Stretches(starts, starts + length))


def _describe(
    view: View, read: View, known: Mapping[str, Options], against: View | None
) -> Description:
    schema = view.schema
    columns = list(all_columns(schema, axes=1))
    by_field: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        if column.values is None:
            by_field[column.field].append(column)
    numbers = [_NumberScan(some, schema) for some in by_field.values()]
    codes = [_CodeScan(it, it.values, schema) for it in columns if it.values is not None]
    scans: list[_NumberScan | _CodeScan] = [*numbers, *codes]
    classes = Classes(_MOST_CLASSES, class_names(schema))
    has_label = label_shape(schema) == ()
    sample = _Sampling(len(view) / len(read) if len(read) else 1, known)

    total = 2 * len(read) + len(against or ())
    with progress_bar(Activity("scan", "Describing", total)) as activity:
        for batch in _batches(read, activity):
            for scan in scans:
                scan.measure(batch)
            if has_label:
                classes.add(batch["y"])
        for scan in numbers:
            scan.settle(sample)
        labels = classes.values
        distributions = Distributions(read, labels[1] if len(labels) == 2 else None)
        for batch in _batches(read, activity):
            distributions.add(batch)
            for scan in numbers:
                scan.count(batch)
        if against is not None:
            distributions.compare(against, _batches(against, activity))

    found = dict(pair for scan in scans for pair in scan.summaries(sample))
    ordered = {it.name: distributions.completed(it.name, found[it.name]) for it in columns}
    balance = _balance(classes, sample) if has_label else {}
    return Description(len(view), ordered, balance, None if sample.is_all else len(read))


def _balance(classes: Classes, sample: _Sampling) -> dict[str | int, int]:
    counts = classes.by_class()
    if classes.names is None and len(counts) > max(20, classes.counts.total() / 20):
        return {}  # whole numbers that hardly repeat are amounts
    return {name: sample.scaled(count) for name, count in counts.items()}


def _batches(view: View, activity: Activity) -> Iterator[Batch]:
    for batch in view.scan():
        yield batch
        activity.done += rows_in(batch)
