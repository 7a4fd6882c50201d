"""Parquet, a batch at a time, however its writer sized row groups and pages."""

import posixpath
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.arrow import (
    batch_of,
    batch_rows,
    empty_batch,
    naming_faults,
    pool,
    side_by_side,
)
from leanfeed._sources.binary.tensors import EncodedArrays
from leanfeed._sources.metadata.schemas import Schemas
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import SAMPLE_ROWS, Jobs, Reading
from leanfeed._system import Room

_BUFFER = 1 << 14
_PARSED_FOOTER = 14  # bytes for each byte of footer
_LONG_VALUE = 256  # bytes; longer strings stay in their dictionary, since they may repeat
_CUT = "Column {} has INT96 times with nanoseconds, which are cut to whole microseconds."
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}


@dataclass
class _ColumnCost:
    """One top-level column of a row group."""

    name: str
    leaves: list[int]
    buffers: int = 0  # bytes that its decoders hold
    decoded: int = 0  # bytes of all its values


class Parquet(FormatReader):
    summary = "Parquet"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._tensors = EncodedArrays(reading)
        self._schemas = Schemas(reading)

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        with file.seekable() as raw, naming_faults(file.name, "Parquet"):
            raw.seek(max(raw.seek(0, 2) - 8, 0))
            tail = raw.read(8)
            footer = int.from_bytes(tail[:4], "little") if tail[4:] == b"PAR1" else 0
            what = f"{printable(file.name)}: its index of row groups"
            room.take("footer", what, footer * _PARSED_FOOTER)
            native = pa.OSFile(file.local_path, memory_pool=pool()) if file.local_path else raw
            reader = _open(native)
            _check_single(reader, raw, footer, file.name)
            first, rows = 0, reader.metadata.num_rows
            file.progress = lambda: first / max(rows, 1)
            self._schemas.meet(reader.schema_arrow, posixpath.dirname(file.name))
            yield from self._decoded(empty_batch(reader.schema_arrow, file.name), room, wanted)
            for group in range(reader.num_row_groups):
                with room.skippable():
                    for batch in _row_group(reader, native, raw, group, room, file.name, wanted):
                        batch.first = first
                        first += batch.rows
                        yield from self._decoded(batch, room, wanted)
            if native is not raw:
                native.close()

    def _decoded(self, batch: RawBatch, room: Room, wanted: Collection[str] | None) -> Jobs:
        for piece in self._schemas.interpreted(batch, room, wanted):
            yield from self._tensors.decoded(piece, room, wanted)


def _open(
    source: pa.NativeFile | BinaryIO, unit: str = "us", **options: object
) -> pq.ParquetReader:
    """INT96 times come in `unit`. Nanoseconds would overflow after the year 2262."""
    reader = pq.ParquetReader(memory_pool=pool())
    reader.open(
        source,
        pre_buffer=False,
        buffer_size=_BUFFER,
        coerce_int96_timestamp_unit=unit,
        page_checksum_verification=True,
        **options,
    )
    return reader


def _check_single(reader: pq.ParquetReader, raw: BinaryIO, footer: int, origin: str) -> None:
    """Of files that were joined, the last one's footer would point into the first."""
    if not reader.num_row_groups or not reader.metadata.num_columns:
        return
    group = reader.metadata.row_group(reader.num_row_groups - 1)
    last = group.column(group.num_columns - 1)
    start = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
    end = raw.seek(0, 2) - footer - 8
    for at in range(start, end, 16 * _BUFFER):  # mostly nothing, or a small index
        raw.seek(at)
        if b"PAR1PAR1\x15" in raw.read(min(16 * _BUFFER + 8, end - at)):
            raise InputError(
                f"{printable(origin)} is several Parquet files that were joined into one.\n"
                "Pass the files themselves."
            )


def _row_group(
    reader: pq.ParquetReader,
    native: pa.NativeFile | BinaryIO,
    raw: BinaryIO,
    group: int,
    room: Room,
    origin: str,
    wanted: Collection[str] | None,
) -> Iterator[RawBatch]:
    rows = reader.metadata.row_group(group).num_rows
    room.taken.pop("pages", None)
    columns, long_strings = _survey(reader, raw, group, room)
    if not rows or not columns:
        return
    packed = [column for column in columns if column.name in (wanted or ())]
    notes = {_CUT.format(quote(name)): 1 for name in _finer_times(reader, native, group, packed)}
    if long_strings:
        reader = _open(native, metadata=reader.metadata, read_dictionary=list(long_strings))
    row_bytes = sum(column.decoded for column in columns) / rows
    size = batch_rows(room, row_bytes, len(columns))
    sets = _column_sets(columns, room, origin)
    if len(sets) > 1:  # all decoding comes first
        size = max(size, batch_rows(room, row_bytes, len(columns), room.taken["pages"]))
    # A sample needs only the first batches, however many columns go through the disk.
    most = rows if wanted is not None else SAMPLE_ROWS

    def read(some: list[_ColumnCost]) -> Iterator[pa.RecordBatch]:
        leaves = [leaf for column in some for leaf in column.leaves]
        batches = reader.iter_batches(size, [group], leaves, use_threads=False)
        for number, arrays in enumerate(batches, start=1):
            yield arrays
            if number * size >= most:
                return

    pieces = read(columns) if len(sets) == 1 else side_by_side([partial(read, s) for s in sets])
    for arrays in pieces:
        batch = batch_of(arrays, origin)
        batch.notes.update(notes)
        for name in long_strings.values():
            if isinstance(cells := batch.values.get(name), Cells) and cells.holds == "category":
                batch.values[name] = replace(cells, holds="text")
        yield batch


def _finer_times(
    reader: pq.ParquetReader,
    native: pa.NativeFile | BinaryIO,
    group: int,
    columns: list[_ColumnCost],
) -> Iterator[str]:
    """The INT96 columns whose first rows have nanoseconds."""
    chunks = reader.metadata.row_group(group)
    for column in columns:
        leaf = column.leaves[0]
        if chunks.column(leaf).physical_type == "INT96" and len(reader.column_paths[leaf]) == 1:
            coarse, fine = (
                _first_times(_open(native, unit, metadata=reader.metadata), group, leaf)
                for unit in ("us", "ns")
            )
            if (coarse * 1000 != fine).any():  # where they overflow, both do so alike
                yield column.name


def _first_times(reader: pq.ParquetReader, group: int, leaf: int) -> Array:
    times = next(reader.iter_batches(1024, [group], [leaf], use_threads=False)).column(0)
    return np.array([time or 0 for time in times.view(pa.int64()).to_pylist()], np.int64)


def _survey(
    reader: pq.ParquetReader, raw: BinaryIO, group: int, room: Room
) -> tuple[list[_ColumnCost], dict[int, str]]:
    """What each column will take, and the leaves of long strings that have a dictionary."""
    chunks = reader.metadata.row_group(group)
    is_small = 2 * chunks.total_byte_size < room.block
    columns: list[_ColumnCost] = []
    long_strings = {}
    for leaf, path in enumerate(reader.column_paths):
        if not columns or columns[-1].name != path[0]:
            columns.append(_ColumnCost(path[0], []))
        column = columns[-1]
        chunk = chunks.column(leaf)
        size = chunk.total_uncompressed_size
        width = _WIDTHS.get(chunk.physical_type)
        entries = entry_bytes = 0
        if chunk.has_dictionary_page and not (is_small and width):
            entry_bytes, _, entries = _page_header(raw, chunk.dictionary_page_offset)
        page, stored, _ = (size, size, 0) if is_small else _page_header(raw, chunk.data_page_offset)
        # Once a dictionary is full, the later pages are plain, and larger than the first.
        later = min(size - entry_bytes, 1 << 20) if entry_bytes > 1 << 19 else 0
        column.buffers += 2 * max(page, stored, later, entry_bytes) + entry_bytes + 2 * _BUFFER
        mean = entry_bytes // max(entries, 1)
        if not width and len(path) == 1 and mean > _LONG_VALUE:
            long_strings[leaf] = path[0]
            mean = 0
            column.buffers += 4 * entry_bytes
        column.leaves.append(leaf)
        column.buffers += 0 if width else 16 * entries
        column.decoded += max(size, chunk.num_values * (width or mean + 8))
    return columns, long_strings


def _page_header(raw: BinaryIO, offset: int) -> tuple[int, int, int]:
    """A page's decoded and stored bytes and its count of values, which lead its Thrift header."""
    raw.seek(offset)
    header = iter(raw.read(40))
    numbers: list[int] = []
    nested = False
    for tag in header:
        if tag & 15 == 12:  # a nested structure, which starts with the count
            numbers = numbers[:3]
            nested = True
            continue
        number = 0
        for shift, byte in enumerate(header):
            number |= (byte & 127) << 7 * shift
            if byte < 128:
                break
        numbers.append(number >> 1)
        if nested:
            break
    _, decoded, stored, count = [*numbers, 0, 0, 0, 0][:4]
    return decoded, stored, count


def _column_sets(columns: list[_ColumnCost], room: Room, origin: str) -> list[list[_ColumnCost]]:
    """Runs of columns whose decoders fit in memory together."""
    # The rest is for the categories to grow in. Going through the disk is slow, so it may be less.
    together = sum(column.buffers for column in columns)
    allowed = together if together <= room.spare * 4 // 5 else room.spare * 2 // 3
    sets: list[list[_ColumnCost]] = [[]]
    used = peak = 0
    for column in columns:
        if sets[-1] and used + column.buffers > allowed:
            sets.append([])
            used = 0
        sets[-1].append(column)
        used += column.buffers
        peak = max(peak, used)
    largest = max(columns, key=lambda column: column.buffers).name
    what = f"{printable(origin)}: decoding the pages of column {quote(largest)}"
    if peak > max(room.spare, 0):  # a large page may be one row, which is then converted too
        raise room.refusal(what, peak * 3 // 2, "Write the file with smaller pages")
    room.take("pages", what, peak)
    return sets
