"""What a cluster's workers do in a pack. Only small results go back to the driver.

Files are named by their content, and nothing counts until the manifest names it. So a task that
fails, is retried or runs twice at once does no harm.
"""

import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from leanfeed._columns import type_of
from leanfeed._columns.packing.plans import Surprise
from leanfeed._columns.packing.remarks import Remark
from leanfeed._errors import Error, StoreError, printable
from leanfeed._files import Folder, folder_at
from leanfeed._packing.blueprint import Blueprint
from leanfeed._packing.budget import Budget
from leanfeed._packing.writing import pipeline
from leanfeed._packing.writing.packer import Converted, Packed, Packer
from leanfeed._schema import Array, Column, Field, Ragged, Schema
from leanfeed._schema.raw import BadRow
from leanfeed._sources import LookAgain, Source, jobs_of
from leanfeed._store import Compression, Part, Piece, joined, rewrite
from leanfeed._store.manifest import TEXT
from leanfeed._store.writer import PieceWriter
from leanfeed._system import Size, trim
from leanfeed._workers.failures import answer_of

NUMBERS = Field(np.dtype(np.int64))


class Unseen(StoreError):
    """A worker doesn't find the driver's token."""


@dataclass(frozen=True)
class Mended:
    """A source that has learnt how the sample misled."""

    source: Source


@dataclass(frozen=True)
class SpilledValues:
    """An array that waits in the store's folder, so that the driver needn't hold it."""

    piece: Piece
    count: int

    @classmethod
    def written(cls, folder: Folder, field: Field, chunks: Sequence[Array | Ragged]) -> Self | None:
        if not (count := sum(map(len, chunks))):
            return None
        with PieceWriter(folder, field) as writer:
            for chunk in chunks:
                writer.write(chunk)
            return cls(writer.finish(), count)

    def load(self, folder: Folder, field: Field) -> Any:
        arrays = [array.load() for array in self.piece.arrays(folder, field, self.count)]
        return Ragged(*arrays) if field.ragged else arrays[0]


@dataclass(frozen=True)
class Partition:
    """One task's rows, in codes of its own.

    `new` says for each coded column how many of the `values` are its, in this order. `counts`
    runs beside `values`, where some are to be cut.
    """

    name: str
    packed: Packed
    remarks: list[Remark]
    tally: Converted
    bad_rows: list[tuple[str, BadRow]]
    new: dict[str, int]
    values: SpilledValues | None
    counts: SpilledValues | None


@dataclass(frozen=True)
class Packing:
    """Packs one partition. `token` is a file that is there for as long as the pack goes on."""

    plan: Blueprint
    wants: Callable[[str], bool]
    known: dict[str, int]  # the values that each coded column starts with
    counted: bool
    location: str
    token: str
    memory: Size | None
    threads: int

    def __call__(self, source: Source) -> bytes:
        return answer_of(partial(self._pack_or_stop, source), Surprise)

    def _pack_or_stop(self, source: Source) -> Partition | Mended:
        folder = folder_at(self.location)
        try:
            folder.size(self.token)
        except OSError as error:
            raise Unseen(
                f"A worker on {socket.gethostname()} can't see where the store is written, "
                f"{printable(self.location)}: {printable(error)}\nWorkers write the parts "
                "themselves, so give a path on a shared file system, or a URL that they can use."
            ) from None
        try:
            return self._pack(source, folder)
        except (Error, Surprise) as error:
            with suppress(OSError):
                folder.remove(self.token)  # the tasks that haven't begun needn't
            if not isinstance(error, LookAgain):
                raise
            error.mend()
            return Mended(source)
        finally:
            trim()

    def _pack(self, source: Source, folder: Folder) -> Partition:
        budget = Budget.of(self.memory, source, self.threads, remote=folder.remote)
        room, threads = budget.share(f"Packing {printable(source.name)}", self.plan.width)
        bad_rows: list[tuple[str, BadRow]] = []
        with Packer(self.plan, folder, room, self.wants, lambda *row: bad_rows.append(row)) as it:
            with closing(jobs_of(source, room, it.wanted)) as jobs:
                pipeline.run(jobs, it, room, threads)
            packed = it.finish()
        coded = {c.name: c for c in packed.schema.columns if c.name in self.known and c.values}
        new = {n: c.values.ragged[self.known[n] :] for n, c in coded.items() if c.values}
        counts = []
        if self.counted:
            counts = [_counts(folder, packed, c)[self.known[n] :] for n, c in coded.items()]
        bare = tuple(replace(column, values=None) for column in packed.schema.columns)
        fields = {name: replace(it, words=None) for name, it in packed.schema.fields.items()}
        return Partition(
            source.name,
            replace(packed, schema=Schema(fields, bare), reports=()),
            it.remarks(),
            it.tally(),
            bad_rows,
            {name: len(values) for name, values in new.items()},
            SpilledValues.written(folder, TEXT, list(new.values())),
            SpilledValues.written(folder, NUMBERS, counts),
        )


def _counts(folder: Folder, packed: Packed, column: Column) -> Array:
    counts = np.zeros(len(column.values or ()) + 1, np.int64)
    field = packed.schema.fields[column.field]
    for part in () if type_of(column, packed.schema).is_class else packed.parts:
        array = part.pieces[column.field].arrays(folder, field, part.rows)[0]
        for chunk in array.chunks(max(1, (1 << 20) // field.item_bytes)):
            np.add.at(counts, chunk[:, column.index], 1)
    return counts[1:]


@dataclass(frozen=True)
class CodeChange:
    """A column whose codes from `first` on change. The table has `count` entries for them."""

    field: str
    index: int | None
    first: int
    count: int


@dataclass(frozen=True)
class Recoding:
    """Rewrites the fields in which a partition differs from the whole."""

    location: str
    parts: tuple[Part, ...]
    fields: dict[str, tuple[Field, Field]]  # as they are, and as they should be
    columns: list[CodeChange]
    table: SpilledValues | None

    def __call__(self) -> bytes:
        return answer_of(self._rewritten)

    def _rewritten(self) -> tuple[Part, ...]:
        folder = folder_at(self.location)
        parts = list(self.parts)
        table = self.table.load(folder, NUMBERS) if self.table else np.empty(0, np.int64)
        tables = np.split(table, np.cumsum([column.count for column in self.columns], dtype=int))
        for name, (old, new) in self.fields.items():
            own = [
                pair for pair in zip(self.columns, tables, strict=False) if pair[0].field == name
            ]
            parts = rewrite(folder, parts, name, old, new, partial(_recoded, own))
        return tuple(parts)


@dataclass(frozen=True)
class Joining:
    """Makes one part of several small ones, which would swell the manifest and the open files."""

    location: str
    parts: Sequence[Part]
    fields: dict[str, Field]
    compression: Compression

    def __call__(self) -> bytes:
        folder = folder_at(self.location)
        return answer_of(partial(joined, folder, self.parts, self.fields, folder, self.compression))


def _recoded(tables: list[tuple[CodeChange, Array]], chunk: Array) -> Array:
    for column, table in tables:
        codes = chunk if column.index is None else chunk[:, column.index]
        is_new = codes >= column.first
        codes[is_new] = table[codes[is_new] - column.first]
    return chunk
