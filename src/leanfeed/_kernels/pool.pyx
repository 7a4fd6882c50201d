"""Buffers that are used again once nothing refers to them, because fresh pages are expensive."""

import mmap
from bisect import bisect_right

import numpy as np

cimport cython
from libc.stdint cimport uintptr_t

include "arrays.pxi"

cdef Py_ssize_t SLACK = 1 << 19


def anonymous_memory(size):
    """A private mapping, which unlike the heap goes back to the system when it is dropped."""
    pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    _advise(pages, "MADV_HUGEPAGE")
    return pages


def _advise(pages, advice, *span):
    try:
        pages.madvise(getattr(mmap, advice), *span)
    except (AttributeError, OSError):
        pass  # it is only advice, and not every system takes it


@cython.no_gc
cdef class Pool:
    """Blocks for up to `rows` items. Beyond `limit` blocks, idle ones go back to the system."""

    cdef cnp.dtype dtype
    cdef cnp.npy_intp shape[32]
    cdef int axes
    cdef Py_ssize_t block_bytes, limit, lent, rows
    cdef list idle, released, starts, arenas

    def __init__(self, dtype, item_shape, Py_ssize_t rows, Py_ssize_t limit):
        self.dtype, self.rows, self.limit = dtype, rows, limit
        self.axes = 1 + len(item_shape)
        size = rows * dtype.itemsize
        for axis, length in enumerate(item_shape, 1):
            self.shape[axis] = length
            size *= length
        # An odd number of cache lines, or one row of every block would share one cache set.
        self.block_bytes = ((size + 63) // 64 | 1) * 64
        self.idle, self.released, self.starts, self.arenas = [], [], [], []

    def lend(self, Py_ssize_t count):
        """`count` leases, and their blocks' addresses."""
        cdef Py_ssize_t i
        cdef Lease lease
        cdef list leases = []
        addresses = np.empty(count, np.uintp)
        cdef uintptr_t[::1] out = addresses
        for i in range(count):
            if not self.idle and not self.released:
                self._grow(count - i)
            lease = Lease.__new__(Lease)
            lease.address = out[i] = (self.idle or self.released).pop()
            lease.pool = self
            self.lent += 1
            leases.append(lease)
        return leases, addresses

    def close(self):
        """Keep no idle block from now on, so that an array that lives on holds only its own."""
        self.limit = 0
        self._release(0)

    cdef _grow(self, Py_ssize_t count):
        # Enough for all that may be asked for, so that mappings are few and pages can be huge.
        count = max(count, self.limit - self.lent, SLACK // 8 // self.block_bytes)
        arena = anonymous_memory(count * self.block_bytes)
        start = np.frombuffer(arena, np.uint8).ctypes.data
        at = bisect_right(self.starts, start)
        self.starts.insert(at, start)
        self.arenas.insert(at, arena)
        self.released.extend(range(start + (count - 1) * self.block_bytes, start - 1, -self.block_bytes))

    cdef _take_back(self, uintptr_t address):
        self.lent -= 1
        self.idle.append(address)
        if (len(self.idle) - self.limit) * self.block_bytes > SLACK:
            self._release(self.limit)

    cdef _release(self, Py_ssize_t keep):
        going, self.idle = sorted(self.idle[keep:]), self.idle[:keep]
        cdef Py_ssize_t i = 0, page = mmap.PAGESIZE
        while i < len(going):
            at = bisect_right(self.starts, going[i]) - 1
            base, arena = self.starts[at], self.arenas[at]
            start = stop = going[i] - base
            while i < len(going) and going[i] - base == stop and stop < len(arena):
                stop += self.block_bytes
                i += 1
            start, stop = (start + page - 1) // page * page, stop // page * page
            if stop > start:
                _advise(arena, "MADV_NOHUGEPAGE")  # or the kernel would fill the holes again
                _advise(arena, "MADV_DONTNEED", start, stop - start)
        self.released.extend(going)


@cython.no_gc
@cython.freelist(64)
cdef class Lease:
    """One block, which returns to its pool when the lease and all arrays on it are gone."""

    cdef Pool pool
    cdef readonly uintptr_t address

    def array(self, Py_ssize_t rows):
        cdef Pool pool = self.pool
        cdef cnp.npy_intp shape[32]
        if not 0 <= rows <= pool.rows:
            raise ValueError("the block is too small")
        shape = pool.shape
        shape[0] = rows
        array = _array_at(<void *>self.address, pool.dtype, pool.axes, shape)
        cnp.set_array_base(array, self)
        return array

    def __dealloc__(self):
        if self.pool is not None:
            self.pool._take_back(self.address)
