"""Memory by the page: sharing it between processes, mapping it, and giving it back."""

import contextlib
import ctypes
import mmap
import os
import tempfile
from collections.abc import Collection

import numpy as np

from leanfeed._system.kernel import LINUX, read
from leanfeed._system.tuning import trim

_MADV_POPULATE_READ = 22
_MADV_POPULATE_WRITE = 23
_PAGE_OF_A_FILE = np.uint64(1 << 61)


def nameless_file() -> int:
    """A descriptor of memory that processes can share, and that goes when the last one does.

    It has no name, so a killed search leaves nothing, and it is no part of /dev/shm.
    """
    if LINUX:
        return os.memfd_create("leanfeed-search")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def populate(mapping: mmap.mmap, *, for_writing: bool = False) -> None:
    """Map all pages in one call, which is much faster than a fault for each."""
    if LINUX:
        with contextlib.suppress(OSError):  # before Linux 5.14
            mapping.madvise(_MADV_POPULATE_WRITE if for_writing else _MADV_POPULATE_READ)


def is_unwritten(mapping: mmap.mmap) -> bool:
    """Whether it is sure that no page of a private mapping has been written to."""
    first = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) // mmap.PAGESIZE
    count = -(-len(mapping) // mmap.PAGESIZE)
    try:
        with open("/proc/self/pagemap", "rb", 0) as table:
            entries = np.frombuffer(os.pread(table.fileno(), 8 * count, 8 * first), np.uint64)
    except OSError:
        return False
    return len(entries) == count and bool((entries & _PAGE_OF_A_FILE).all())


def drop_spare_heap() -> None:
    """Give back the free pages that this thread's allocations would be served from.

    `trim` leaves the end of a thread's own heap, which is up to 64 MB. Blocks of halving sizes
    cover that end whatever its length, and their pages can be dropped while they are ours.
    """
    trim()
    if LINUX:
        blocks = [np.empty(1 << bits, np.uint8) for bits in range(25, 17, -1)]
        for block in blocks:
            start = block.ctypes.data + -block.ctypes.data % mmap.PAGESIZE
            _drop(start, len(block) - mmap.PAGESIZE)


def release_mapped(paths: Collection[str]) -> None:
    """Drop the pages of these files that are mapped read-only. They count as resident."""
    if not paths:
        return
    for line in read("/proc/self/maps").splitlines():
        span, rights, *_, path = line.split(None, 5)
        if os.fsdecode(path) in paths and b"w" not in rights:
            start, end = (int(address, 16) for address in span.split(b"-"))
            _drop(start, end - start)


def _drop(address: int, length: int) -> None:
    ctypes.CDLL(None).madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
