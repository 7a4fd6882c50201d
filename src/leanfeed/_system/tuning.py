"""Hints to the allocator and the scheduler. Where a system lacks one, it does nothing."""

import contextlib
import ctypes
import gc
import mmap
import os
import struct
import sys
from collections.abc import Iterator

from leanfeed._system.kernel import LINUX

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_PR_SET_THP_DISABLE = 41
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_TURN_NANOSECONDS = 100_000_000


def trim() -> None:
    """Ask the C allocator and Arrow's to give freed pages back to the system, where they can."""
    with contextlib.suppress(KeyError, AttributeError):  # it isn't imported, or not yet whole
        sys.modules["pyarrow"].default_memory_pool().release_unused()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def drop_end_of_heap() -> None:
    """Give back the free end of this thread's own heap, which `trim` leaves. It is up to 64 MB.

    Blocks of halving sizes cover that end whatever its length, and their pages can be dropped
    while they are ours.
    """
    if not LINUX:
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.realloc.restype = ctypes.c_void_p
    blocks = {1 << bits: libc.malloc(ctypes.c_size_t(1 << bits)) for bits in range(25, 17, -1)}
    for size, address in blocks.items():
        if address:
            drop_pages(address + -address % mmap.PAGESIZE, size - mmap.PAGESIZE)
            # Shrunk first, since glibc keeps more spare memory once it has freed a large block.
            shrunk = libc.realloc(ctypes.c_void_p(address), ctypes.c_size_t(1))
            libc.free(ctypes.c_void_p(shrunk))


def drop_pages(address: int, length: int) -> None:
    ctypes.CDLL(None).madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def reuse_freed_pages() -> None:
    """Have glibc keep what a step frees for the next, as it does once it has seen a large array.

    It holds for the whole process, so it is for workers only.
    """
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def refuse_huge_pages() -> None:
    """Make this process gain memory by small pages, which is several times slower."""
    if LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


@contextlib.contextmanager
def few_collections() -> Iterator[None]:
    """Collect garbage rarely, since that takes a fifth of the time of a framework's import."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def wait_for_turns() -> None:
    """Have this thread, when it wakes, not push another one off its core."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def take_long_turns() -> None:
    """Where workers outnumber cores, each switch empties the caches. Linux heeds this from 6.12."""
    if LINUX and (call := _SCHED_SETATTR.get(os.uname().machine)):
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        policy = os.sched_getscheduler(0)
        attributes = struct.pack("IIQiIQQQ", 48, policy, 0, nice, 0, _TURN_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(
            ctypes.c_long(call), ctypes.c_long(0), attributes, ctypes.c_long(0)
        )
