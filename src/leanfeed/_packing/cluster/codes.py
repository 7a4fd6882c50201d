"""One schema and one set of codes for all partitions: those that a single pass would have made."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leanfeed._columns import field_type, type_of
from leanfeed._columns.categories import OTHER, Cut, cut_remark
from leanfeed._columns.classes import in_order
from leanfeed._columns.codes import Coded, cells_of, codebook_for, values_of
from leanfeed._columns.packing.frequent import kept_of
from leanfeed._columns.packing.remarks import Remark
from leanfeed._files import Folder
from leanfeed._kernels.codebook import Codebook
from leanfeed._packing.blueprint import Blueprint
from leanfeed._packing.cluster.tasks import NUMBERS, CodeChange, Partition, Recoding, SpilledValues
from leanfeed._schema import Array, Column, Schema, Strings
from leanfeed._schema.cells import Cells
from leanfeed._store.manifest import TEXT
from leanfeed._system import Room


def without_cuts(plan: Blueprint) -> tuple[Blueprint, dict[str, Cut]]:
    """Which values are frequent is known only over all partitions, so workers keep them all."""
    cuts = {}
    targets = []
    for target in plan.targets:
        if isinstance(target.type, Cut) and not target.type.values:
            cuts[target.name] = target.type
            target = replace(target, type=target.type.uncut)
        targets.append(target)
    return replace(plan, targets=tuple(targets)), cuts


class _Gathered:
    """One column's values, gathered from partition after partition."""

    def __init__(self, column: Column, coded: Coded, room: Room) -> None:
        self.column = column
        self._type = coded
        self._book = codebook_for(column.name, room)
        coded.cells.codes(self._book)
        self.known = len(self._book)
        self.first = self.known + coded.first  # the first code that may change
        self._counts = np.zeros(0, np.int64)

    def add(self, values: Cells, counts: Array | None) -> None:
        codes = values.codes(self._book)
        if counts is not None:
            self._counts = np.pad(self._counts, (0, len(self._book) - len(self._counts)))
            self._counts[codes - 1] += counts

    def settle(self, cut: Cut | None) -> Iterator[Remark]:
        """Put the values in their final order, and remark on what is lost."""
        found = values_of(self._book).ragged
        if self._type.is_class:
            names = found.to_strings()
            self._book = Codebook()
            Cells.of(names[: self.known] + in_order(names[self.known :])).codes(self._book)
        elif cut:
            cut = replace(cut, keeps=replace(self._type, values=Strings.of(found)).as_typed.keeps)
            kept, counts = kept_of(cells_of(found), self._counts, cut.max_categories, cut.min_count)
            self._book = Codebook()
            for cells in (Cells.of([OTHER]), kept):
                cells.codes(self._book)
            yield cut_remark(self.column.name, len(kept), int(self._counts.sum() - counts.sum()))
        self.column = replace(cut or self._type, values=values_of(self._book)).onto(self.column)

    def table(self, values: Cells) -> Array:
        codes = np.abs(values.codes(self._book, add=False))  # what was cut gets 1
        return codes.astype(np.int64) + self._type.gap


class Union:
    """Give it every partition with `add`, `settle` it, and then ask for each one's `recoding`."""

    def __init__(self, empty: Schema, folder: Folder, room: Room) -> None:
        self._folder = folder
        self._has_rows = False
        self._fields = dict(empty.fields)
        self._columns = {column.name: column for column in empty.columns}
        self._codes = {}
        for column in empty.columns:
            coded = type_of(column, empty)
            if isinstance(coded, Coded) and not coded.buckets:
                self._codes[column.name] = _Gathered(column, coded, room)
        self.known = {name: codes.known for name, codes in self._codes.items()}

    def add(self, partition: Partition) -> None:
        schema = partition.packed.schema
        for name, field in schema.fields.items():
            before = self._fields[name]
            wider = field_type(before).widened(field) if self._has_rows else field
            self._fields[name] = replace(wider, words=before.words)
        self._has_rows = True
        for column in schema.columns:
            if column.name not in self._codes and column != self._columns[column.name]:
                self._join(column)
        counts = partition.counts.load(self._folder, NUMBERS) if partition.counts else None
        for codes, values, span in self._new_values(partition):
            codes.add(values, None if counts is None else counts[span])

    def settle(self, cuts: dict[str, Cut]) -> tuple[Schema, list[Remark]]:
        remarks = [it for name, codes in self._codes.items() for it in codes.settle(cuts.get(name))]
        columns = self._columns | {name: codes.column for name, codes in self._codes.items()}
        fields = dict(self._fields)
        for column in (codes.column for codes in self._codes.values()):
            settled = type_of(column, Schema(fields))
            fields[column.field] = settled.field_for(fields[column.field])
        return Schema(fields, tuple(columns.values())), remarks

    def recoding(self, partition: Partition) -> Recoding | None:
        """What is left to do to a partition's parts, if anything."""
        columns = []
        tables = []
        for codes, values, _ in self._new_values(partition):
            table = codes.table(values)
            column = codes.column
            if (table != codes.first + np.arange(len(table))).any():
                columns.append(CodeChange(column.field, column.index, codes.first, len(table)))
                tables.append(table)
        fields = {
            name: (field, self._fields[name])
            for name, field in partition.packed.schema.fields.items()
            if field.dtype != self._fields[name].dtype or any(it.field == name for it in columns)
        }
        if not fields:
            return None
        waiting = SpilledValues.written(self._folder, NUMBERS, tables)
        return Recoding(self._folder.location, partition.packed.parts, fields, columns, waiting)

    def _join(self, column: Column) -> None:
        """Add what a partition's rows have shown of a column, such as a gap or a fraction."""
        before = self._columns[column.name]
        schema = Schema(self._fields)
        united = type_of(before, schema)
        if column.options != before.options:
            united, _ = united.unite(type_of(column, schema), column.name)
        self._columns[column.name] = united.onto(before)

    def _new_values(self, partition: Partition) -> Iterator[tuple[_Gathered, Cells, slice]]:
        if partition.values is not None:
            values = partition.values.load(self._folder, TEXT)
            start = 0
            for name, count in partition.new.items():
                span = slice(start, start + count)
                start += count
                yield self._codes[name], cells_of(values[span]), span
