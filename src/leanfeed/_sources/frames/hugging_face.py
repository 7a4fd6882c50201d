"""The objects of Hugging Face's `datasets`: a dataset gives the rows that it would give a loop."""

import os
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from leanfeed._errors import InputError, quote, suggest
from leanfeed._sources.arrow import pool
from leanfeed._sources.frames.rows import DictSource, batches_of
from leanfeed._sources.frames.tables import ArrowStream, SlicedTable
from leanfeed._sources.metadata.features import ClassNames, StoredFiles, meanings_in
from leanfeed._sources.metadata.interpreter import interpreted
from leanfeed._sources.opening.choosing import EVERYTHING
from leanfeed._sources.source import Jobs, LookAgain, Reading, Source
from leanfeed._system import MB, Room
from leanfeed._system.pages import release_mapped

HubDataset: TypeAlias = Any  # `datasets` is optional

_MAPPED = 32 * MB
_PAGES = 1 << 21  # the most that touching one byte of a mapped file makes resident
_STREAM_ROWS = 256
_STREAM_FILES = 8


def open_dataset(dataset: HubDataset, reading: Reading) -> Source:
    if isinstance(dataset, Mapping):
        source = open_dataset(_chosen_split(dataset, reading.table), reading)
        source.has_tables = True
        return source
    if not hasattr(dataset, "cache_files"):
        return _streamed(dataset, reading)
    if dataset.format["type"] == "custom" or dataset.format["format_kwargs"]:
        return _Transformed(dataset, reading)
    return _Stored(dataset, reading)


def _chosen_split(splits: Mapping[str, HubDataset], table: str | None) -> HubDataset:
    names = list(map(str, splits))
    if table == EVERYTHING:
        return import_module("datasets").concatenate_datasets(list(splits.values()))
    if table in names:
        return splits[table]
    if table:
        raise InputError(f"table={quote(table)}: there is no such split. {suggest(table, names)}")
    if len(names) == 1:
        return splits[names[0]]
    raise InputError(
        f"This dataset has the splits {', '.join(map(quote, names))}.\n"
        'Pack one of them at a time, as with table="train", or pass table="*" to join them all.'
    )


def _files_of(dataset: HubDataset) -> set[str]:
    return {os.path.realpath(file["filename"]) for file in dataset.cache_files}


class _Stored(SlicedTable):
    """The columns that the dataset's format shows, in the order of its indices."""

    def __init__(self, dataset: HubDataset, reading: Reading) -> None:
        form = dataset.format
        shown = None if form["output_all_columns"] else form["columns"]
        super().__init__(dataset.with_format("arrow"), reading)
        self._columns = [name for name in dataset.column_names if shown is None or name in shown]
        self.features = dataset.features.to_dict()
        self._files = _files_of(dataset)
        self._is_scattered = dataset._indices is not None
        self.held = _MAPPED if self._files else 0

    def size(self) -> int:
        stored = self.table.data
        size = stored.table.select(self._columns).get_total_buffer_size()
        return int(size * len(self.table) // max(len(stored), 1))

    def slice(self, start: int, stop: int) -> pa.Table:
        release_mapped(self._files)
        if not self._is_scattered:
            return self.table[start:stop].select(self._columns)
        # Each row comes as a chunk of its own, and may touch other pages.
        step = _MAPPED // _PAGES // 2 if self._files else _STREAM_ROWS
        pieces = []
        for at in range(start, max(stop, start + 1), step):
            rows = self.table[at : min(at + step, stop)].select(self._columns)
            pieces.append(rows.combine_chunks(pool()))
            release_mapped(self._files)
        return pa.concat_tables(pieces).combine_chunks(pool())


class _Transformed(Source):
    """Row by row, since what a transform makes of a batch may depend on the batch's size."""

    name = "the Dataset"

    def __init__(self, dataset: HubDataset, reading: Reading) -> None:
        self._dataset = dataset
        self._reading = reading
        self._files = _files_of(dataset)
        self.held = _MAPPED if self._files else 0
        self.total = len(dataset)
        meanings = meanings_in(dataset.features.to_dict(), None)
        self._labels = [
            it for it in meanings if isinstance(it, ClassNames) and it.name in dataset.features
        ]

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        for batch in batches_of(self._rows(), self.name, room):
            self.done = batch.first + batch.rows
            yield from interpreted(batch, self._labels, self._reading, room, wanted)

    def _rows(self) -> Iterator[Mapping[str, object]]:
        stored = self._dataset.with_format(None, columns=[it.name for it in self._labels])
        for number, row in enumerate(self._dataset):
            codes = stored[number] if self._labels else {}
            for label in self._labels:
                if label.name in row and not np.array_equal(row[label.name], codes[label.name]):
                    # The names are those of the stored codes, and of no others.
                    mend = partial(self._labels.remove, label)
                    raise LookAgain(f"The transform changes {quote(label.name)}.", mend)
            if number % (_MAPPED // _PAGES // 2) == 0:
                release_mapped(self._files)
            yield row


def _streamed(dataset: HubDataset, reading: Reading) -> Source:
    """An `IterableDataset`. After a `map`, it may not know its features."""
    if not getattr(dataset, "features", None):
        rows = DictSource(dataset)
        rows.named = False
        return rows
    features = dataset.features.to_dict()
    has_files = any(isinstance(it, StoredFiles) for it in meanings_in(features, None))
    tables = dataset.with_format("arrow").iter(_STREAM_FILES if has_files else _STREAM_ROWS)
    schema = dataset.features.arrow_schema
    pieces = (it for table in tables for it in table.select(schema.names).cast(schema).to_batches())
    stream = ArrowStream(pa.RecordBatchReader.from_batches(schema, pieces), reading)
    stream.name = f"the {type(dataset).__name__}"
    return stream
