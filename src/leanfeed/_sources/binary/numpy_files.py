"""NumPy's `.npy` and `.npz` files, read as streams. Nothing in them is ever unpickled."""

import io
import math
import os
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack

import numpy as np
from numpy.lib import format as npy

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema import Array
from leanfeed._schema.raw import Lists, RawBatch
from leanfeed._sources.frames.arrays import Sliceable, read_arrays, read_matrix
from leanfeed._sources.opening.choosing import listed
from leanfeed._sources.opening.compression import Decompressed
from leanfeed._sources.opening.inputs import OpenedFile, Prefixed, Stream, fill, spooled
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs
from leanfeed._system import Room

_MOST_HEADER = 1 << 22


class StreamedArray:
    """An array in a `.npy` stream, whose rows must be sliced in order."""

    def __init__(self, stream: Stream, name: str, stack: ExitStack) -> None:
        self._stream = stream
        self._name = printable(name)
        try:
            major, _ = npy.read_magic(stream)
            read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            header = _escaped_header(stream) if major == 3 else stream
            self.shape, by_column, self.dtype = read_header(header, max_header_size=_MOST_HEADER)
        except (ValueError, SyntaxError, RecursionError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{self._name} has no sound .npy header: {printable(error)}") from None
        if self.dtype.hasobject:
            raise InputError(
                f"{self._name} holds pickled Python objects, which could run code when loaded.\n"
                "If you trust it, load it with NumPy and pass the arrays to pack."
            )
        self._by_column = by_column and len(self.shape) > 1
        if self._by_column and not stream.seekable():
            self._stream = stack.enter_context(spooled(stream))
        self._start = self._stream.tell() if self._by_column else 0

    def __len__(self) -> int:
        return int(self.shape[0]) if self.shape else 0

    def __getitem__(self, rows: slice) -> Array:
        count = rows.stop - rows.start
        inner = self.shape[1:]
        if not self._by_column:
            return self._filled(np.empty((count, *inner), self.dtype))
        columns = np.empty((math.prod(inner), count), self.dtype)
        for number, column in enumerate(columns):
            self._stream.seek(self._start + (number * len(self) + rows.start) * self.dtype.itemsize)
            self._filled(column)
        return columns.reshape(*inner[::-1], count).T

    def rest(self) -> Stream:
        """What follows the array, once all of it was read."""
        if self._by_column:
            self._stream.seek(self._start + math.prod(self.shape) * self.dtype.itemsize)
        return self._stream

    def _filled(self, array: Array) -> Array:
        if array.size and fill(self._stream, array.reshape(-1).view(np.uint8)) < array.nbytes:
            raise InputError(
                f"{self._name} is cut off: it should hold {len(self):,} rows.\n"
                "Copy or write the file again."
            )
        return array


def _escaped_header(stream: Stream) -> io.BytesIO:
    """Version 3 is version 2 in UTF-8, and NumPy offers no reader of its header alone."""
    fill(stream, length := bytearray(4))
    fill(stream, text := bytearray(min(int.from_bytes(length, "little"), _MOST_HEADER)))
    escaped = text.decode().encode("ascii", "backslashreplace")
    return io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)


class Npy(FormatReader):
    """Arrays that follow one another in a file, as several calls of `np.save` leave, are joined."""

    summary = "a NumPy array"

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        name = printable(file.name)
        stream = file.stream
        layouts = set()
        first = 0
        with ExitStack() as stack:
            while True:
                array = StreamedArray(stream, file.name, stack)
                if not array.shape:
                    raise InputError(f"{name} holds a single value, not rows.")
                layouts.add((array.shape[1:], array.dtype))
                if len(layouts) > 1:
                    raise InputError(
                        f"{name} holds several arrays, of different shapes or types.\n"
                        "Load them with NumPy, and pass them as a dict."
                    )
                for batch in read_matrix(array, file.name, room, self.reading):
                    batch.first += first
                    yield batch
                first += len(array)
                stream = array.rest()
                if not (byte := stream.read(1)):
                    return
                if stream.seekable():
                    stream.seek(-1, os.SEEK_CUR)
                else:
                    stream = Prefixed(byte, stream)


class Npz(FormatReader):
    summary = "NumPy arrays"
    named = True

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        with ExitStack() as stack:
            archive = zipfile.ZipFile(stack.enter_context(file.seekable()))
            arrays = {
                member.removesuffix(".npy"): _member(archive, member, file.name, stack)
                for member in archive.namelist()
            }
            if {"indptr", "indices", "data", "shape", "format"} <= arrays.keys():
                yield from _sparse_rows(archive, arrays, file.name, room)
            else:
                yield from self.several(arrays, file, room)

    def several(
        self, arrays: dict[str, Sliceable], file: OpenedFile, room: Room
    ) -> Iterator[RawBatch]:
        """The chosen arrays of a file. A matrix by itself is a table, if it is given a label."""
        chosen = {n: a for n, a in arrays.items() if a.shape and self.reading.is_chosen(n)}
        lengths = {len(chosen[label]) for label in self.reading.expected if label in chosen}
        if len(lengths) == 1 and (others := [n for n in chosen if len(chosen[n]) not in lengths]):
            chosen = {name: array for name, array in chosen.items() if name not in others}
            self.report(
                f"Left out the arrays in {printable(file.name)} whose length isn't the label's: "
                f"{listed(map(quote, others))}."
            )
        self.passed_over = arrays.keys() - chosen.keys()
        if len(chosen) == 1 and (next(iter(chosen.values())).dtype.names or self.reading.is_table):
            self.named = False
            batches = read_matrix(next(iter(chosen.values())), file.name, room, self.reading)
        else:
            batches = read_arrays(chosen, file.name, room)
        rows = max(map(len, chosen.values()), default=0)
        done = 0
        file.progress = lambda: done / max(rows, 1)
        for batch in batches:
            done += batch.rows
            yield batch


def _member(archive: zipfile.ZipFile, name: str, origin: str, stack: ExitStack) -> StreamedArray:
    shown = f"{origin}/{name}"
    stream: Stream = stack.enter_context(archive.open(name))
    return StreamedArray(Decompressed(stream, shown, "zip"), shown, stack)


def _sparse_rows(
    archive: zipfile.ZipFile, arrays: dict[str, StreamedArray], origin: str, room: Room
) -> Iterator[RawBatch]:
    """A matrix that `scipy.sparse.save_npz` wrote."""
    if b"csr" not in archive.read("format.npy")[-16:].replace(b"\0", b""):
        raise InputError(f"{printable(origin)} is sparse, but not by rows. Save matrix.tocsr().")
    rows, width = arrays["shape"][0:2].tolist()
    bounds = arrays["indptr"][0:1].astype(np.int64)
    for start in range(0, max(rows, 1), room.rows):
        bounds = np.append(bounds[-1], arrays["indptr"][0 : min(room.rows, rows - start)])
        step = room.rows_of(24 * np.diff(bounds).max(initial=0))
        for at in range(0, max(len(bounds) - 1, 1), step):
            offsets = bounds[at : at + step + 1] - bounds[at]
            pairs = (arrays[part][0 : offsets[-1]] for part in ("indices", "data"))
            x = Lists.sparse(next(pairs), next(pairs), offsets, width)
            yield RawBatch(len(x), origin, start + at, {"x": x})
