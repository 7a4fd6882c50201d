"""Rows in, parts out. Where parts are cut depends on the rows alone, never on how they came."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from leanfeed._files import Folder
from leanfeed._schema import Array, Field, Ragged
from leanfeed._store.arrays import ArrayWriter
from leanfeed._store.manifest import OFFSET, Part, Piece
from leanfeed._system.threads import Threads

PART_BYTES = 1 << 28
_REWRITE_BYTES = 1 << 20


class PieceWriter:
    """Writes one field of one part."""

    def __init__(self, folder: Folder, field: Field) -> None:
        self._values = ArrayWriter(folder, field.dtype, field.item_shape)
        self._offsets = ArrayWriter(folder, OFFSET, ()) if field.ragged else None
        self._longest = 0
        if self._offsets:
            self._offsets.write(np.zeros(1, OFFSET))

    def write(self, rows: Array | Ragged) -> None:
        if isinstance(rows, Ragged):
            assert self._offsets, "a field of fixed shape was given ragged rows"
            self._offsets.write(rows.offsets[1:] + (self._values.items - rows.offsets[0]))
            self._longest = max(self._longest, int(rows.lengths.max(initial=0)))
            rows = rows.flat
        self._values.write(rows)

    def finish(self) -> Piece:
        if self._offsets is None:
            return Piece(self._values.finish())
        values = self._values.finish()
        offsets = self._offsets.finish()
        return Piece(values, offsets, self._values.items, self._longest)

    def discard(self) -> None:
        self._values.discard()
        if self._offsets:
            self._offsets.discard()


class RowWriter:
    """Writes rows into a folder as parts, which no reader sees until a manifest names them.

    It holds no rows itself. Use it in a `with` block, which clears up after an error.
    """

    def __init__(self, folder: Folder, fields: Mapping[str, Field]) -> None:
        self._folder = folder
        self._fields = fields
        self._parts: list[Future[Part]] = []
        self._syncer = Threads("leanfeed-sync", 1)  # rows go on while a part is put
        self._open: dict[str, PieceWriter] = {}
        self._rows = self._bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        wait(self._parts)
        self._syncer.close(grace_seconds=None)
        for piece in self._open.values():
            piece.discard()

    def write(self, rows: Mapping[str, Array | Ragged]) -> None:
        """Add rows: an array for each fixed field and a `Ragged` for each other, equally long."""
        (count,) = {len(rows[name]) for name in self._fields}
        done = 0
        while done < count:
            # Later parts are larger, so that the manifest of a huge store stays small.
            room = (PART_BYTES << min(len(self._parts) // 16, 4)) - self._bytes
            taken, size = self._filling(room, {n: rows[n][done:] for n in self._fields})
            for name, field in self._fields.items():
                if name not in self._open:
                    self._open[name] = PieceWriter(self._folder, field)
                self._open[name].write(rows[name][done : done + taken])
            done += taken
            self._rows += taken
            self._bytes += size
            if size >= room:
                self._end_part()

    def finish(self) -> list[Part]:
        if self._rows:
            self._end_part()
        return [part.result() for part in self._parts]

    def _filling(self, room: int, rows: Mapping[str, Array | Ragged]) -> tuple[int, int]:
        """The fewest of `rows` that fill `room`, or all of them, and their bytes."""

        def size(count: int) -> int:
            return sum(
                int(it.offsets[count] - it.offsets[0]) * field.item_bytes + count * OFFSET.itemsize
                if isinstance(it := rows[name], Ragged)
                else count * field.item_bytes
                for name, field in self._fields.items()
            )

        count = len(next(iter(rows.values())))
        if size(count) > room:
            count = bisect_left(range(count), room, key=size)
        return count, size(count)

    def _end_part(self) -> None:
        if self._parts:
            self._parts[-1].result()
        self._parts.append(self._syncer.submit(partial(_finished, self._rows, self._open)))
        self._open = {}
        self._rows = 0
        self._bytes = 0


def _finished(rows: int, writers: Mapping[str, PieceWriter]) -> Part:
    try:
        return Part(rows, {name: writer.finish() for name, writer in writers.items()})
    except BaseException:
        for writer in writers.values():
            writer.discard()
        raise


def rewrite(
    folder: Folder,
    parts: Iterable[Part],
    name: str,
    old: Field,
    new: Field,
    convert: Callable[[Array], Array],
) -> list[Part]:
    """The same parts with one field's items converted, a megabyte at a time: to recode or widen."""
    rewritten = []
    for part in parts:
        piece = part.pieces[name]
        writer = ArrayWriter(folder, new.dtype, new.item_shape)
        try:
            values = piece.arrays(folder, old, part.rows)[0]
            for chunk in values.chunks(max(_REWRITE_BYTES // max(old.item_bytes, 1), 1)):
                writer.write(convert(chunk))
            piece = replace(piece, values=writer.finish())
        finally:
            writer.discard()
        rewritten.append(Part(part.rows, {**part.pieces, name: piece}))
    return rewritten
