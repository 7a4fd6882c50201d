"""What a search asks of the operating system. Linux's ways come first, portable ones beside."""

import contextlib
import ctypes
import mmap
import os
import signal
import struct
import sys
import tempfile
import time

import numpy as np

from leanfeed._system import peak_resident, resident, trim

_LINUX = sys.platform == "linux"
_MADV_POPULATE_READ = 22
_MADV_POPULATE_WRITE = 23
_PR_SET_PDEATHSIG = 1
_PR_SET_THP_DISABLE = 41
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_TURN_NANOSECONDS = 100_000_000
_PAGE_OF_A_FILE = np.uint64(1 << 61)


def nameless_file() -> int:
    """A descriptor of memory that processes can share, and that goes when the last one does.

    It has no name, so a killed search leaves nothing, and it is no part of /dev/shm.
    """
    if _LINUX:
        return os.memfd_create("leanfeed-search")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def populate(mapping: mmap.mmap, *, for_writing: bool = False) -> None:
    """Map all pages in one call, which is much faster than a fault for each."""
    if _LINUX:
        with contextlib.suppress(OSError):  # before Linux 5.14
            mapping.madvise(_MADV_POPULATE_WRITE if for_writing else _MADV_POPULATE_READ)


def private_bytes(pid: int) -> int:
    """A process's resident bytes without mapped files and shared memory; 0 once it has gone."""
    if _LINUX:
        try:
            _, pages, shared, *_ = _read(f"/proc/{pid}/statm").split()
        except (OSError, ValueError):
            return 0
        return (int(pages) - int(shared)) * mmap.PAGESIZE
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def unshared_bytes() -> int:
    """The pages that this process alone holds, with those copied since it was forked. Slow."""
    if _LINUX:
        with contextlib.suppress(OSError, IndexError):
            return _kilobytes(_read("/proc/self/smaps_rollup"), b"Private_Dirty:")
    return 0


def drop_spare_heap() -> None:
    """Give back the free pages that this thread's allocations would be served from.

    `trim` leaves the end of a thread's own heap, which is up to 64 MB. Blocks of halving sizes
    cover that end whatever its length, and their pages can be dropped while they are ours.
    """
    trim()
    if _LINUX:
        blocks = [np.empty(1 << bits, np.uint8) for bits in range(25, 17, -1)]
        for block in blocks:
            start = block.ctypes.data + -block.ctypes.data % mmap.PAGESIZE
            span = ctypes.c_void_p(start), ctypes.c_size_t(len(block) - mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)


def refuse_huge_pages() -> None:
    """Make this process gain memory by small pages, which is several times slower."""
    if _LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def take_long_turns() -> None:
    """Where workers outnumber cores, each switch empties the caches. Linux heeds this from 6.12."""
    if _LINUX and (call := _SCHED_SETATTR.get(os.uname().machine)):
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        policy = os.sched_getscheduler(0)
        attributes = struct.pack("IIQiIQQQ", 48, policy, 0, nice, 0, _TURN_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(
            ctypes.c_long(call), ctypes.c_long(0), attributes, ctypes.c_long(0)
        )


def reset_peak() -> None:
    """Start this process's high-water mark afresh. For workers only, since it is global."""
    if _LINUX:
        with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", 0) as file:
            file.write(b"5")


def private_peak() -> int:
    """The most that `private_bytes` has been since `reset_peak`, if mappings have stayed."""
    if _LINUX:
        status = _read("/proc/self/status")
        mapped = _kilobytes(status, b"VmRSS:") - _kilobytes(status, b"RssAnon:")
        return _kilobytes(status, b"VmHWM:") - mapped
    return max(peak_resident(), resident())


def is_unwritten(mapping: mmap.mmap) -> bool:
    """Whether it is sure that no page of a private mapping has been written to."""
    if not _LINUX:
        return False
    first = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) // mmap.PAGESIZE
    count = -(-len(mapping) // mmap.PAGESIZE)
    try:
        entries = np.frombuffer(_read("/proc/self/pagemap", 8 * count, 8 * first), np.uint64)
    except OSError:
        return False
    return len(entries) == count and bool((entries & _PAGE_OF_A_FILE).all())


def wait_for_death_of(parent: int) -> None:
    """Return once the parent has gone. On Linux the kernel then kills this process at once."""
    if _LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL.value)
    while os.getppid() == parent:
        time.sleep(1)


def _kilobytes(text: bytes, key: bytes) -> int:
    return int(text.partition(key)[2].split(None, 1)[0]) * 1024


def _read(path: str, length: int = 8192, offset: int = 0) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)
