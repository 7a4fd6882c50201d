"""How many rows a source has: from its files' headers where they say, or else from their lines."""

import random
import time
import zipfile
from collections.abc import Callable
from contextlib import closing
from typing import IO, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from leanfeed._packing.estimate.footprint import SourceSizes
from leanfeed._sources import Reading, Source
from leanfeed._sources.files.formats import FORMATS, format_of
from leanfeed._sources.files.selection import Selection
from leanfeed._sources.files.source import Files
from leanfeed._sources.opening.inputs import ANY_ROOM, OpenedFile, fill
from leanfeed._sources.opening.listing import open_file

SECONDS = 2.0
_LEAST_FILES = 8
_SPOTS = 256
_BLOCK = 1 << 16
_LEAST_TEXT = 1 << 22


class RowCount(NamedTuple):
    """`wider` is how many more bytes of text the mean row has than the trial's rows had."""

    rows: int
    is_exact: bool
    wider: float = 0.0


class _FileCount(NamedTuple):
    """A file's rows, or if it's text, its lines and their bytes."""

    units: float
    text: float = 0.0


def count_rows(source: Source, seen: SourceSizes, format: str | None) -> RowCount | None:
    """Count in as many files as `SECONDS` allow, in random order. None if they can't tell."""
    listing = source.listing
    assert listing is not None
    selection = source.selection if isinstance(source, Files) else Selection(Reading(), None)
    sizes = {path: size for path, size, _ in listing if size and path not in selection.other_tables}
    total = sum(sizes.values())
    first, *others = sizes.items()
    files = [first, *random.Random(0).sample(others, len(others))]
    counter = _LineCounter(selection, seen, format)
    tallies = []
    counted = 0
    deadline = time.monotonic() + SECONDS
    for done, (path, size) in enumerate(files):
        left = deadline - time.monotonic()
        if left <= 0 and done >= _LEAST_FILES:
            break
        tally = counter.file(path, size, left / max(min(len(files), _LEAST_FILES) - done, 1))
        if tally is None:
            return None
        tallies.append(tally)
        counted += size
    units = sum(tally.units for tally in tallies) * total / counted
    text = sum(tally.text for tally in tallies) * total / counted
    if not text:
        return RowCount(round(units), counted == total)
    if seen.first_line is None or seen.last_line <= seen.first_line:
        return None
    lines_a_row = (seen.last_line - seen.first_line + 1) / seen.rows_in_lines
    rows = (units - (seen.first_line - 1) * len(files)) / lines_a_row
    wider = (text / units - counter.early_line_bytes) * lines_a_row if units else 0
    return RowCount(round(rows), False, wider)


class _LineCounter:
    """`early_line_bytes` is the mean length of the lines that the trial saw."""

    def __init__(self, selection: Selection, seen: SourceSizes, format: str | None) -> None:
        self._selection = selection
        self._format = format
        self._early_lines = seen.last_line
        self._is_first = True
        self._buffer = np.empty(_BLOCK, np.uint8)
        self.early_line_bytes = 0.0

    def file(self, path: str, size: int, seconds: float) -> _FileCount | None:
        deadline = time.monotonic() + seconds
        units = 0.0
        text = 0.0
        with (
            open_file(path) as raw,
            closing(self._selection.contents(path, raw, ANY_ROOM)) as members,
        ):
            for member in members:
                self._format = self._format or format_of(member)
                if self._format in _STATED_ROWS:
                    units += _STATED_ROWS[self._format](member)
                    continue
                if not FORMATS[self._format].is_text:
                    return None
                lines, length, covered = self._lines(member, raw, deadline)
                units += lines
                text += length
                if covered and member.stream is raw:
                    return self._with_spots(_FileCount(units, text), raw, size)
                if covered:  # the rest is taken to be compressed as the start was
                    return _FileCount(units * size / covered, text * size / covered)
        return _FileCount(units, text)

    def _lines(
        self, file: OpenedFile, raw: BinaryIO, deadline: float
    ) -> tuple[int, int, int | None]:
        """Lines and their bytes; and if time ran out, the bytes on disk that they came from."""
        lines = text = fetched = 0
        is_first = self._is_first
        self._is_first = False
        while count := fill(file.stream, self._buffer):
            is_early = is_first and lines < self._early_lines
            lines += self._line_ends(count)
            text += count
            # A decoder reads ahead. When it fetches more, it has just used up what it had.
            used = fetched
            fetched = raw.tell()
            if is_early:
                self.early_line_bytes = text / max(lines, 1)
            elif used < fetched and text >= _LEAST_TEXT and time.monotonic() > deadline:
                return lines, text, used
        return lines, text, None

    def _with_spots(self, start: _FileCount, raw: BinaryIO, size: int) -> _FileCount:
        """Plain text can be sampled all along the part that wasn't read."""
        lines = read = 0
        for spot in range(_SPOTS):
            raw.seek(int(start.text + (size - start.text) * (spot + 0.5) / _SPOTS))
            count = fill(raw, self._buffer)
            lines += self._line_ends(count)
            read += count
        return _FileCount(start.units + (size - start.text) * lines / max(read, 1), size)

    def _line_ends(self, count: int) -> int:
        return int(np.count_nonzero(self._buffer[:count] == ord("\n")))


def _parquet_rows(file: OpenedFile) -> int:
    import pyarrow.parquet as pq

    with file.seekable() as raw:
        return int(pq.read_metadata(raw).num_rows)


def _hdf5_rows(file: OpenedFile) -> int:
    import h5py

    def length(path: str, item: object) -> int | None:
        return len(item) if isinstance(item, h5py.Dataset) and item.shape else None

    with file.seekable() as raw, h5py.File(raw, "r") as root:
        return int(root.visititems(length) or 0)


def _npy_rows(stream: IO[bytes]) -> int:
    major, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, _, _ = read_header(stream)
    return shape[0] if shape else 0


def _npz_rows(file: OpenedFile) -> int:
    with file.seekable() as raw, zipfile.ZipFile(raw) as archive:
        if "indptr.npy" in archive.namelist():  # a sparse matrix
            return int(np.load(archive.open("shape.npy"))[0])
        return _npy_rows(archive.open(archive.namelist()[0]))


_STATED_ROWS: dict[str, Callable[[OpenedFile], int]] = {
    "parquet": _parquet_rows,
    "hdf5": _hdf5_rows,
    "npz": _npz_rows,
    "npy": lambda file: _npy_rows(file.stream),
}
