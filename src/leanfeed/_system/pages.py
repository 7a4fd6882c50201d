"""Memory by the page: sharing it between processes, mapping it, and giving it back."""

import contextlib
import ctypes
import mmap
import os
import tempfile
from collections.abc import Collection

import numpy as np

from leanfeed._system.kernel import LINUX, read
from leanfeed._system.tuning import drop_pages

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


def release_mapped(paths: Collection[str]) -> None:
    """Drop the pages of these files that are mapped read-only. They count as resident."""
    if not paths:
        return
    for line in read("/proc/self/maps").splitlines():
        span, rights, *_, path = line.split(None, 5)
        if os.fsdecode(path) in paths and b"w" not in rights:
            start, end = (int(address, 16) for address in span.split(b"-"))
            drop_pages(start, end - start)
