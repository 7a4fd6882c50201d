"""Arrow IPC files and streams, which Feather and Hugging Face's `.arrow` files are too."""

import mmap
import posixpath
import struct
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain

import pyarrow as pa

from leanfeed._errors import InputError, printable
from leanfeed._sources.arrow import (
    batch_of,
    batch_rows,
    empty_batch,
    naming_faults,
    pool,
    side_by_side,
)
from leanfeed._sources.metadata.schemas import Schemas
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs, Reading
from leanfeed._system import Room

FILE_MAGIC = b"ARROW1"
_PAGES = 1 << 21  # the most that touching one byte of a mapped file makes resident


class ArrowIpc(FormatReader):
    """Plain record batches of any size are mapped, copied out in slices, and unmapped again.

    Compressed ones can only be decoded whole, so large ones are taken a few columns at a time.
    """

    summary = "Arrow IPC"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._schemas = Schemas(reading)

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        with file.seekable(on_disk=True) as raw, naming_faults(file.name, "Arrow IPC"):
            pages = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
            first = start = 0
            while start < len(pages):  # streams may follow one another
                mapped = _Mapped(pages, start, file, room)
                schema = mapped.open().schema
                self._schemas.meet(schema, posixpath.dirname(file.name))
                yield from self._schemas.interpreted(empty_batch(schema, file.name), room, wanted)
                for arrays in mapped.slices():
                    batch = batch_of(arrays, file.name, first)
                    yield from self._schemas.interpreted(batch, room, wanted)
                    first += arrays.num_rows
                start += mapped.length


class _Mapped:
    """A file, or one stream. Its `length` is known once its slices are read."""

    def __init__(self, pages: mmap.mmap, start: int, file: OpenedFile, room: Room) -> None:
        self._pages = pages
        self._room = room
        self._name = printable(file.name)
        self._buffer = pa.py_buffer(pages).slice(start)
        self._is_file = file.head.startswith(FILE_MAGIC)
        self.length = len(self._buffer)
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
        for message in self._messages_of_file() if self._is_file else self._messages_of_stream():
            if message.type == "record batch":
                yield self._measure(_Flat(message.metadata), memoryview(message.body or b""))

    def _messages_of_stream(self) -> Iterator[pa.Message]:
        source = pa.BufferReader(self._buffer)
        yield from pa.ipc.MessageReader.open_stream(source)
        self.length = source.tell()

    def _messages_of_file(self) -> Iterator[pa.Message]:
        """By its footer. Not every writer's file can be read as a stream from its start."""
        end = len(self._buffer) - len(FILE_MAGIC) - 4
        start = end - _Flat(self._buffer).number("i", end)
        footer = _Flat(self._buffer.slice(start))
        root = footer.number("I", 0)
        dictionaries, batches = (footer.structs(root, slot, "qi4xq") for slot in (2, 3))
        ends = map(sum, chain(dictionaries, batches))
        # Of files that were joined, the last one's footer would point into the first.
        last = max(ends, default=None)
        if last is not None and self._pages.find(FILE_MAGIC, last, start) >= 0:
            raise InputError(
                f"{self._name} is several Arrow files that were joined into one.\n"
                "Pass the files themselves, or write them as streams."
            )
        for offset, _, _ in batches:
            yield pa.ipc.read_message(self._buffer.slice(offset))

    def _measure(self, header: "_Flat", body: memoryview) -> tuple[int, int, bool]:
        """pyarrow can't say what a message decodes to, so this reads its header."""
        batch = header.member(header.number("I", 0), 2)
        batch += header.number("I", batch)
        rows = header.number("q", header.member(batch, 0)) if header.member(batch, 0) else 0
        if not header.member(batch, 3):
            return rows, len(body), False
        size = 0
        for offset, stored in header.structs(batch, 2, "qq"):
            if stored:  # its first eight bytes are its decoded size
                size += max(struct.unpack_from("<q", body, offset)[0], stored)
                self._pages.madvise(mmap.MADV_DONTNEED)
        return rows, size, True


class _Flat:
    """Bytes in the FlatBuffers format, whose tables are known by their places."""

    def __init__(self, buffer: pa.Buffer) -> None:
        self._bytes = memoryview(buffer)

    def number(self, kind: str, at: int) -> int:
        return int(struct.unpack_from("<" + kind, self._bytes, at)[0])

    def member(self, table: int, slot: int) -> int:
        """A member's place, or 0 if the table lacks it."""
        index = table - self.number("i", table)
        if 4 + 2 * slot >= self.number("H", index):
            return 0
        offset = self.number("H", index + 4 + 2 * slot)
        return offset and table + offset

    def structs(self, table: int, slot: int, layout: str) -> list[tuple[int, ...]]:
        """A member that is a vector of structs."""
        if not (at := self.member(table, slot)):
            return []
        at += self.number("I", at)
        size = self.number("I", at) * struct.calcsize("<" + layout)
        return list(struct.iter_unpack("<" + layout, self._bytes[at + 4 : at + 4 + size]))
