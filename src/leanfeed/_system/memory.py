"""Measuring a process's memory. A reading that fails is None or raises, and is never a 0."""

import contextlib
import mmap
import os
import re
import resource
from typing import NamedTuple

from leanfeed._system.kernel import LINUX, numbers

_STATUS = re.compile(rb"\n(Rss\w+|VmSwap|VmHWM):\s+(\d+)")  # only what is read often


class Footprint(NamedTuple):
    """A process's resident bytes. `heap` is anonymous memory, with what was swapped out."""

    heap: int
    shared: int = 0
    file: int = 0
    peak: int = 0


class _HighWater:
    """For where there is no VmHWM.

    `ru_maxrss` starts at the parent's peak and can't be reset, so it counts only once it has risen.
    Until then the highest reading stands.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._before = self._of_the_kernel()
        self._highest = 0

    def read(self) -> int:
        told = self._of_the_kernel()
        self._highest = max(self._highest, resident(), told if told > self._before else 0)
        return self._highest

    def _of_the_kernel(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


_peak = _HighWater()
os.register_at_fork(after_in_child=_peak.reset)


def read_memory(pid: int) -> Footprint | None:
    """A reading that is cheap enough to take often, or None once the process has ended."""
    status = numbers(f"/proc/{pid}/status", 1024, _STATUS)
    if "RssAnon" not in status:  # it has ended, or the system tells no kinds apart, as gVisor
        return Footprint(size) if (size := private_bytes(pid)) else None
    heap = status["RssAnon"] + status.get("VmSwap", 0)
    return Footprint(heap, *(status.get(it, 0) for it in ("RssShmem", "RssFile", "VmHWM")))


def resident() -> int:
    """This process's resident bytes, as `top` shows them."""
    return _resident_and_mapped(None)[0]


def private_bytes(pid: int) -> int | None:
    """A process's resident bytes without mapped files and shared memory, until it has ended."""
    try:
        total, mapped = _resident_and_mapped(pid)
    except OSError:
        return None
    return total - mapped if total else None  # a zombie's figures are all 0


def peak_resident() -> int:
    """The most that this process has had resident."""
    if not LINUX:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return numbers("/proc/self/status", 1024, _STATUS).get("VmHWM") or _peak.read()


def private_resident() -> int:
    """This process's own `private_bytes`."""
    total, mapped = _resident_and_mapped(None)
    return total - mapped


def private_peak() -> int:
    """The most that `private_resident` has been since `reset_peak`, if mappings have stayed."""
    total, mapped = _resident_and_mapped(None)
    return max(peak_resident(), total) - mapped


def reset_peak() -> None:
    """Start this process's high-water mark afresh. For workers only, since it is global."""
    if LINUX:
        _peak.reset()
        with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", 0) as file:
            file.write(b"5")


def unshared_bytes() -> int | None:
    """The pages that this process alone holds, with those copied since it was forked. Slow."""
    return numbers("/proc/self/smaps_rollup", 1024).get("Private_Dirty")


def _resident_and_mapped(pid: int | None) -> tuple[int, int]:
    if not LINUX:
        import psutil

        try:
            return int(psutil.Process(pid).memory_info().rss), 0
        except psutil.Error as error:
            raise OSError(str(error)) from error
    statm = os.open(f"/proc/{pid or 'self'}/statm", os.O_RDONLY)  # in few calls: each frees the GIL
    try:
        _, total, mapped, *_ = os.read(statm, 256).split()
    finally:
        os.close(statm)
    return int(total) * mmap.PAGESIZE, int(mapped) * mmap.PAGESIZE
