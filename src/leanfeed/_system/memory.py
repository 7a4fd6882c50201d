"""What the operating system says about memory and cores. Linux's own ways stand only here."""

import contextlib
import gc
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def resident() -> int:
    """This process's resident bytes, as `top` shows them."""
    if sys.platform == "linux":
        statm = os.open("/proc/self/statm", os.O_RDONLY)  # in few calls, since each frees the GIL
        try:
            return int(os.read(statm, 256).split()[1]) * os.sysconf("SC_PAGE_SIZE")
        finally:
            os.close(statm)
    import psutil

    return int(psutil.Process().memory_info().rss)


def peak_resident() -> int:
    """The most that this process has had resident."""
    if sys.platform == "linux":
        return _status("VmHWM")  # ru_maxrss would start at the parent's peak
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def memory_limit(pid: int | None = None) -> int:
    """The limit of a process's container, or else the machine's memory."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([machine, *_cgroup_numbers("memory", ("memory.max", "memory.limit_in_bytes"), pid)])


def free_memory() -> int:
    """What could be taken now without swapping or passing the container's limit."""
    import psutil

    free = int(psutil.virtual_memory().available)
    for folder in cgroup_folders("memory"):
        limit = _number(folder / "memory.max") or _number(folder / "memory.limit_in_bytes")
        if limit:
            # The group's own usage figure includes page cache, which gives way.
            counts = dict(line.split() for line in _text(folder / "memory.stat").splitlines())
            held = sum(int(counts.get(k, 0)) for k in ("anon", "shmem", "total_rss"))
            free = min(free, limit - held)
    return max(free, 0)


def cores() -> int:
    """How many cores this process may use, within its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for folder in cgroup_folders("cpu"):
        quota, _, period = _text(folder / "cpu.max").partition(" ")
        quota = quota or _text(folder / "cpu.cfs_quota_us")
        period = period or _text(folder / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():
            count = min(count, math.ceil(int(quota) / int(period)))
    return max(count, 1)


def wait_for_turns() -> None:
    """Have this thread, when it wakes, not push another one off its core."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def trim() -> None:
    """Ask the C allocator to give freed pages back to the system, where it can."""
    import ctypes

    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def reuse_freed_pages() -> None:
    """Have glibc keep what a step frees for the next, as it does once it has seen a large array.

    It holds for the whole process, so it is for workers only.
    """
    import ctypes

    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 64 << 20)


@contextlib.contextmanager
def few_collections() -> Iterator[None]:
    """Collect garbage rarely, since that takes a fifth of the time of a framework's import."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def cgroup_folders(controller: str, pid: int | None = None) -> Iterator[Path]:
    """A process's control groups and their ancestors, in versions 1 and 2."""
    for line in _text(Path(f"/proc/{pid or 'self'}/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            yield from (_CGROUPS / controllers / level for level in (path, *path.parents))


def _cgroup_numbers(controller: str, names: tuple[str, ...], pid: int | None) -> list[int]:
    found = (_number(folder / name) for folder in cgroup_folders(controller, pid) for name in names)
    return [number for number in found if number]


def _status(key: str) -> int:
    return int(_text(Path("/proc/self/status")).partition(f"{key}:")[2].split()[0]) * 1024


def _number(path: Path) -> int | None:
    text = _text(path)
    return int(text) if text.isdigit() else None


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
