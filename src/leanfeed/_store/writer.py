"""Rows in, parts out. Where parts are cut depends on the rows alone, never on how they came."""

from bisect import bisect_left
from collections.abc import Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np

from leanfeed._files import Folder
from leanfeed._schema import Array, DType, Field, Ragged
from leanfeed._store.arrays import ArrayWriter
from leanfeed._store.blocked import CodedFile
from leanfeed._store.coding import CodedWriter, Compression
from leanfeed._store.manifest import OFFSET, Part, Piece
from leanfeed._system.threads import Threads

PART_BYTES = 1 << 28
_FRAME_BYTES = 1 << 16  # of whole rows: a sixteenth of what the shuffle reads in one run


def part_bytes(number: int) -> int:
    """Later parts are larger, so that the manifest of a huge store stays small."""
    return PART_BYTES << min(number // 16, 4)


def rows_bytes(part: Part, fields: Mapping[str, Field]) -> int:
    return sum(
        part.pieces[name].items * field.item_bytes + part.rows * OFFSET.itemsize
        if field.ragged
        else part.rows * field.item_bytes
        for name, field in fields.items()
    )


def frames_for(size: int) -> int:
    """How many frames each file of a part has, if its rows take so many bytes."""
    return size // _FRAME_BYTES + 1


class PieceWriter:
    """Writes one field of one part. Leaving a `with` block clears up whatever wasn't finished."""

    def __init__(
        self,
        folder: Folder,
        field: Field,
        compression: Compression = "none",
        keeps_offsets: bool = False,
    ) -> None:
        def writer(
            dtype: DType, shape: tuple[int, ...], holds: Literal["rows", "values", "offsets"]
        ) -> ArrayWriter | CodedWriter:
            if compression == "none" or not field.item_bytes:
                return ArrayWriter(folder, dtype, shape)
            return CodedWriter(folder, dtype, shape, holds, compression == "zstd")

        self._values = writer(field.dtype, field.item_shape, "values" if field.ragged else "rows")
        self._offsets = None
        self._longest = self._end = 0
        if field.ragged and not keeps_offsets:
            self._offsets = writer(OFFSET, (), "offsets")
            self._offsets.write(np.zeros(1, OFFSET))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.discard()

    @property
    def items(self) -> int:
        return self._values.items

    def write(self, rows: Array | Ragged) -> None:
        if isinstance(rows, Ragged):
            self.write_ends(rows.offsets[1:] + (self.items - rows.offsets[0]))
            rows = rows.flat
        self.write_values(rows)

    def write_values(self, items: Array) -> None:
        self._values.write(items)

    def write_ends(self, ends: Array) -> None:
        """Where ragged rows end among all the values."""
        assert self._offsets, "a field of fixed shape was given ragged rows"
        self._offsets.write(ends)
        if len(ends):
            self._longest = max(self._longest, int(np.diff(ends, prepend=self._end).max()))
            self._end = int(ends[-1])

    def finish(self, frames: int = 1, offsets_from: Piece | None = None) -> Piece:
        """A writer that `keeps_offsets` takes them from another piece."""

        def finished(writer: ArrayWriter | CodedWriter) -> tuple[str, tuple[CodedFile, ...]]:
            if isinstance(writer, ArrayWriter):
                return writer.finish(), ()
            identity, coded = writer.finish(self._longest, frames)
            return identity, (coded,)

        values, files = finished(self._values)
        if offsets_from is not None:
            return replace(offsets_from, values=values, files=files + offsets_from.files[1:])
        if self._offsets is None:
            return Piece(values, files=files)
        offsets, more = finished(self._offsets)
        return Piece(values, offsets, self.items, self._longest, files + more)

    def discard(self) -> None:
        self._values.discard()
        if self._offsets:
            self._offsets.discard()


class RowWriter:
    """Writes rows into a folder as parts, which no reader sees until a manifest names them.

    It holds no rows itself. Use it in a `with` block, which clears up after an error.
    """

    def __init__(
        self, folder: Folder, fields: Mapping[str, Field], compression: Compression = "bits"
    ) -> None:
        self._folder = folder
        self._fields = fields
        self._compression = compression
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
            room = part_bytes(len(self._parts)) - self._bytes
            taken, size = self._filling(room, {n: rows[n][done:] for n in self._fields})
            for name, field in self._fields.items():
                if name not in self._open:
                    self._open[name] = PieceWriter(self._folder, field, self._compression)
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
        self._parts.append(
            self._syncer.submit(partial(_finished, self._rows, self._bytes, self._open))
        )
        self._open = {}
        self._rows = 0
        self._bytes = 0


def _finished(rows: int, size: int, writers: Mapping[str, PieceWriter]) -> Part:
    try:
        return Part(
            rows, {name: writer.finish(frames_for(size)) for name, writer in writers.items()}
        )
    except BaseException:
        for writer in writers.values():
            writer.discard()
        raise
