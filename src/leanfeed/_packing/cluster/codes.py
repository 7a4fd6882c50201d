"""One schema and one set of codes for all partitions: those that a single pass would have made."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._files import Folder
from leanfeed._kernels.codebook import Codebook
from leanfeed._packing.blueprint import Blueprint
from leanfeed._packing.cluster.tasks import NUMBERS, Partition, Recoded, Recoding, Rows
from leanfeed._packing.writing.categories import OTHER, codebook_for, in_order
from leanfeed._packing.writing.frequent import commonest
from leanfeed._schema import Array, Column, Field, Ragged, Schema, Strings
from leanfeed._schema.cells import Cells
from leanfeed._store.manifest import TEXT
from leanfeed._system import Room

_CUTS = ("max_categories", "min_count")


def without_cuts(plan: Blueprint) -> tuple[Blueprint, dict[str, tuple[int | None, int]]]:
    """Which values are frequent is known only over all partitions, so workers keep them all."""
    cuts = {
        target.name: (target.settings.get(_CUTS[0]), target.settings.get(_CUTS[1], 1))
        for target in plan.of_role("categories")
        if target.settings.keys() & {*_CUTS} and "buckets" not in target.settings
    }
    targets = (replace(it, settings={}) if it.name in cuts else it for it in plan.targets)
    return replace(plan, targets=tuple(targets)), cuts


class _Codes:
    """One column's values, gathered from partition after partition."""

    def __init__(self, column: Column, room: Room) -> None:
        assert column.values is not None
        self.column = column
        self.known = len(column.values)
        self.first = self.known + (column.kind == "category")  # the first code that may change
        self._book = codebook_for(column.name, room)
        _cells(column.values.ragged).codes(self._book)
        self._counts = np.zeros(0, np.int64)

    def add(self, values: Cells, counts: Array | None) -> None:
        codes = values.codes(self._book)
        if counts is not None:
            self._counts = np.pad(self._counts, (0, len(self._book) - len(self._counts)))
            self._counts[codes - 1] += counts

    def settle(self, cut: tuple[int | None, int] | None) -> Iterator[str]:
        """Put the values in their final order, and report what is lost."""
        found = Ragged(self._book.text, self._book.offsets)
        column = self.column
        if column.kind == "class":
            names = found.to_strings()
            self._book = Codebook()
            Cells.of(names[: self.known] + in_order(names[self.known :])).codes(self._book)
        elif cut:
            kept, counts = commonest(_cells(found), self._counts, *cut)
            self._book = Codebook()
            for cells in (Cells.of([OTHER]), kept):
                cells.codes(self._book)
            column = replace(column, options={**column.options, "other": OTHER})
            if others := int(self._counts.sum() - counts.sum()):
                yield (
                    f"Column {quote(column.name)} keeps {len(kept):,} values; the rarer ones, "
                    f"in {others:,} rows, became {quote(OTHER)}."
                )
        self.column = replace(
            column, values=Strings.of(Ragged(self._book.text, self._book.offsets))
        )

    def table(self, values: Cells) -> Array:
        codes = np.abs(values.codes(self._book, add=False))  # what was cut gets 1
        return codes.astype(np.int64) - (self.column.kind == "class")


class Union:
    """Give it every partition with `add`, `settle` it, and then ask for each one's `recoding`."""

    def __init__(self, empty: Schema, folder: Folder, room: Room) -> None:
        self._folder = folder
        self._has_rows = False
        self._fields = dict(empty.fields)
        self._columns = {column.name: column for column in empty.columns}
        self._codes = {
            column.name: _Codes(column, room)
            for column in empty.columns
            if column.values is not None and "buckets" not in column.options
        }
        self.known = {name: codes.known for name, codes in self._codes.items()}

    def add(self, partition: Partition) -> None:
        for name, field in partition.packed.schema.fields.items():
            is_first_image = field.kind == "image" and not self._has_rows
            self._fields[name] = field if is_first_image else _wider(self._fields[name], field)
        self._has_rows = True
        for column in partition.packed.schema.columns:
            self._columns[column.name] = _joined(self._columns[column.name], column)
        counts = partition.counts.load(self._folder, NUMBERS) if partition.counts else None
        for codes, values, span in self._new_values(partition):
            codes.add(values, None if counts is None else counts[span])

    def settle(self, cuts: dict[str, tuple[int | None, int]]) -> tuple[Schema, list[str]]:
        reports = [it for name, codes in self._codes.items() for it in codes.settle(cuts.get(name))]
        columns = self._columns | {name: codes.column for name, codes in self._codes.items()}
        return Schema(self._fields, tuple(columns.values())), reports

    def recoding(self, partition: Partition) -> Recoding | None:
        """What is left to do to a partition's parts, if anything."""
        columns = []
        tables = []
        for codes, values, _ in self._new_values(partition):
            table = codes.table(values)
            column = codes.column
            if (table != codes.first + np.arange(len(table))).any():
                columns.append(Recoded(column.field, column.index, codes.first, len(table)))
                tables.append(table)
        fields = {
            name: (field, self._fields[name])
            for name, field in partition.packed.schema.fields.items()
            if field.dtype != self._fields[name].dtype or any(it.field == name for it in columns)
        }
        if not fields:
            return None
        waiting = Rows.written(self._folder, NUMBERS, tables)
        return Recoding(self._folder.location, partition.packed.parts, fields, columns, waiting)

    def _new_values(self, partition: Partition) -> Iterator[tuple[_Codes, Cells, slice]]:
        if partition.values is not None:
            values = partition.values.load(self._folder, TEXT)
            start = 0
            for name, count in partition.new.items():
                span = slice(start, start + count)
                start = start + count
                yield self._codes[name], _cells(values[span]), span


def _cells(values: Ragged) -> Cells:
    return Cells.between(values.values, values.offsets)


def _wider(first: Field, second: Field) -> Field:
    """The field for the rows of both, where only the rows can tell what it is."""
    if extent := {"sparse": "width", "tokens": "size"}.get(first.kind):
        return max(first, second, key=lambda field: field.options[extent])
    if first.kind == "image":
        agreed = {key: it for key, it in first.options.items() if second.options.get(key) == it}
        return replace(first, options={"mode": "RGB", **agreed})
    return second if second.dtype.kind == "f" else first


def _joined(first: Column, second: Column) -> Column:
    options = {**first.options, **second.options}
    if "missing" in options and "least" in options:
        raise InputError(
            f"Column {quote(first.name)} has missing values, and also the least int64, which "
            f'marks them.\nPass types={{{quote(first.name)}: "text"}}.'
        )
    return replace(first, kind="number" if second.kind == "number" else first.kind, options=options)
