"""An object that one process writes, and whose arrays every other reads without a copy."""

import mmap
import os
import pickle
import struct
import weakref
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from leanfeed._schema import Array
from leanfeed._system.pages import nameless_file, populate
from leanfeed._workers.sending import unwrap, wrap_by_name

T = TypeVar("T")
Order = Literal["C", "F"]

_ALIGNMENT = 64
_INDEX_START = struct.Struct("q")
_open: "weakref.WeakSet[Shared]" = weakref.WeakSet()


class Space:
    """Where rows are put: here, in a process's private memory."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, order: Order = "C") -> Array:
        return np.empty(shape, dtype, order)

    def adopt(self, value: T) -> T:
        return value


class Shared(Space):
    """A nameless file of array buffers, then a pickle that refers to them, then an index."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = nameless_file() if descriptor is None else descriptor
        self._close = weakref.finalize(self, os.close, self.descriptor)
        self._placed: dict[tuple[int, int], int] = {}  # (address, length) -> offset
        self._kept: list[object] = []  # mapped until closed, so that peaks can be read
        _open.add(self)

    @property
    def nbytes(self) -> int:
        return os.fstat(self.descriptor).st_size

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, order: Order = "C") -> Array:
        """An array that lies in the file already, so that `write` needn't copy it."""
        length = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if length < mmap.ALLOCATIONGRANULARITY or np.dtype(dtype).hasobject:
            return np.empty(shape, dtype, order)
        offset = self._end(mmap.ALLOCATIONGRANULARITY)
        os.ftruncate(self.descriptor, offset + length)
        mapping = mmap.mmap(self.descriptor, length, offset=offset)
        populate(mapping, for_writing=True)
        array: Array = np.ndarray(shape, dtype, mapping, order=order)
        self._placed[array.ctypes.data, length] = offset
        self._kept.append(array)
        return array

    def adopt(self, value: T) -> T:
        """Move a value's arrays into the file now, so that the private ones can be freed."""
        stream, *buffers = wrap_by_name(value)
        if len(stream) > sum(map(len, buffers)):
            return value  # mostly Python objects, which would only be copied once more
        moved: T = pickle.loads(stream, buffers=[self._moved(memoryview(it)) for it in buffers])
        return moved

    def write(self, value: object) -> None:
        """Finish the file, as holding `value`."""
        pieces = [memoryview(piece) for piece in wrap_by_name(value)]
        index = [(self._place(piece), piece.nbytes) for piece in pieces]
        start = self._end(_ALIGNMENT)
        write_at(self.descriptor, memoryview(pickle.dumps(index) + _INDEX_START.pack(start)), start)

    def map(self) -> mmap.mmap:
        """A mapping for `read`. A page that is written to is copied for this reader alone."""
        mapping = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_COPY)
        populate(mapping)
        return mapping

    def close(self) -> None:
        self._kept.clear()
        self._close()

    def free(self) -> None:
        """Give the memory back now, even where an idle worker still has it mapped."""
        os.ftruncate(self.descriptor, 0)
        self.close()

    def _moved(self, piece: memoryview) -> Array:
        source = np.frombuffer(piece, np.uint8)
        if (source.ctypes.data, piece.nbytes) in self._placed:
            return source
        moved = self.empty(source.shape, np.uint8)
        moved[:] = source
        return moved

    def _place(self, piece: memoryview) -> int:
        offset = self._placed.get((np.frombuffer(piece, np.uint8).ctypes.data, piece.nbytes))
        if offset is None:
            offset = self._end(_ALIGNMENT)
            write_at(self.descriptor, piece, offset)
        return offset

    def _end(self, alignment: int) -> int:
        return -(-self.nbytes // alignment) * alignment


def read(mapping: mmap.mmap) -> object:
    """The value in a finished file."""
    view = memoryview(mapping)
    (start,) = _INDEX_START.unpack(view[-_INDEX_START.size :])
    return unwrap([view[at : at + length] for at, length in pickle.loads(view[start:])])


def write_at(descriptor: int, piece: memoryview, offset: int) -> None:
    while piece.nbytes:
        written = os.pwrite(descriptor, piece, offset)
        piece = piece[written:]
        offset += written


def close_inherited() -> None:
    """In a new worker, let go of the parent's files, which would otherwise never be freed."""
    for shared in list(_open):
        shared.close()
