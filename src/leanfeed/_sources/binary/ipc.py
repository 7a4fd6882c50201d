"""Arrow IPC files and streams, which Feather and Hugging Face's `.arrow` files are too."""

import mmap
import struct
from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa

from leanfeed._errors import printable
from leanfeed._sources.arrow import (
    batch_of,
    batch_rows,
    empty_batch,
    naming_faults,
    pool,
    side_by_side,
)
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs
from leanfeed._system import Room

FILE_MAGIC = b"ARROW1"
_PAGES = 1 << 21  # the most that touching one byte of a mapped file makes resident


class ArrowIpc(FormatReader):
    """Plain record batches of any size are mapped, copied out in slices, and unmapped again.

    Compressed ones can only be decoded whole, so large ones are taken a few columns at a time.
    """

    summary = "Arrow IPC"

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        with file.seekable(on_disk=True) as raw, naming_faults(file.name, "Arrow IPC"):
            pages = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
            mapped = _Mapped(pages, file, room)
            yield empty_batch(mapped.open().schema, file.name)
            first = 0
            for arrays in mapped.slices():
                yield batch_of(arrays, file.name, first)
                first += arrays.num_rows


class _Mapped:
    def __init__(self, pages: mmap.mmap, file: OpenedFile, room: Room) -> None:
        self._pages = pages
        self._room = room
        self._name = printable(file.name)
        self._buffer = pa.py_buffer(pages)
        self._is_file = file.head.startswith(FILE_MAGIC)
        room.take("mapped pages", f"Reading {self._name}", 3 * _PAGES)

    def open(self, columns: list[int] | None = None) -> pa.RecordBatchReader:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=columns)
        opener = pa.ipc.open_file if self._is_file else pa.ipc.open_stream
        return opener(self._buffer, options=options, memory_pool=pool())

    def slices(self) -> Iterator[pa.RecordBatch]:
        reader = self.open()
        for number, (rows, size, compressed) in enumerate(self._record_batches()):
            step = batch_rows(self._room, size / max(rows, 1), len(reader.schema))
            what = f"{self._name}: its compressed record batch of {rows:,} rows"
            instead = "Write it in smaller batches, or without compression"
            if compressed and self._is_file and 2 * size > self._room.spare:
                sets = self._column_sets(reader.schema, size, rows)
                self._room.take("record batch", what, size // len(sets) * 3 // 2, instead)
                yield from side_by_side([partial(self._some, number, s, step) for s in sets])
                continue
            self._room.take("record batch", what, size if compressed else 0, instead)
            arrays = reader.get_batch(number) if self._is_file else reader.read_next_batch()
            yield from self._copies(arrays, step)
            del arrays

    def _some(self, number: int, columns: list[int], step: int) -> Iterator[pa.RecordBatch]:
        return self._copies(self.open(columns).get_batch(number), step)

    def _copies(self, arrays: pa.RecordBatch, step: int) -> Iterator[pa.RecordBatch]:
        for start in range(0, arrays.num_rows, step):
            columns = []
            for column in arrays.slice(start, step).columns:
                columns.append(pa.concat_arrays([column], memory_pool=pool()))
                self._pages.madvise(mmap.MADV_DONTNEED)
            copy = pa.RecordBatch.from_arrays(columns, schema=arrays.schema)
            copy.validate(full=True)  # nothing else checks an IPC file's offsets
            yield copy

    def _column_sets(self, schema: pa.Schema, size: int, rows: int) -> list[list[int]]:
        self._room.taken.pop("record batch", None)
        count = min(len(schema), -(-4 * size // max(self._room.spare, 1)))
        bounds = [len(schema) * n // count for n in range(count + 1)]
        return [list(range(bounds[n], bounds[n + 1])) for n in range(count)]

    def _record_batches(self) -> Iterator[tuple[int, int, bool]]:
        """Each record batch's rows and decoded bytes, and whether it is compressed."""
        start = self._pages.find(b"\xff\xff\xff\xff", 0, 128) if self._is_file else 0
        for message in pa.ipc.MessageReader.open_stream(self._buffer.slice(max(start, 0))):
            if message.type == "record batch":
                yield self._measure(memoryview(message.metadata), memoryview(message.body or b""))

    def _measure(self, header: memoryview, body: memoryview) -> tuple[int, int, bool]:
        """pyarrow can't say what a message decodes to, so this reads its FlatBuffers header."""

        def number(kind: str, at: int) -> int:
            return int(struct.unpack_from("<" + kind, header, at)[0])

        def member(table: int, slot: int) -> int:
            index = table - number("i", table)
            offset = number("H", index + 4 + 2 * slot) if 4 + 2 * slot < number("H", index) else 0
            return offset and table + offset

        batch = member(number("I", 0), 2)
        batch += number("I", batch)
        rows = number("q", member(batch, 0)) if member(batch, 0) else 0
        if not member(batch, 3):
            return rows, len(body), False
        buffers = member(batch, 2) + number("I", member(batch, 2))
        size = 0
        for at in range(buffers + 4, buffers + 4 + 16 * number("I", buffers), 16):
            if stored := number("q", at + 8):  # its first eight bytes are its decoded size
                size += max(struct.unpack_from("<q", body, number("q", at))[0], stored)
                self._pages.madvise(mmap.MADV_DONTNEED)
        return rows, size, True
