"""What a machine has, and what a container leaves of it: memory and cores."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from leanfeed._system.kernel import number, numbers, read
from leanfeed._system.memory import resident

_CGROUPS = Path("/sys/fs/cgroup")


def memory_limit(pid: int | None = None) -> int:
    """The limit of a process's container, or else the machine's memory."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([machine, *filter(None, map(_limit, cgroup_folders("memory", pid)))])


def free_memory() -> int:
    """What could be taken now without swapping or passing the container's limit."""
    import psutil

    free = int(psutil.virtual_memory().available)
    for folder in cgroup_folders("memory"):
        if limit := _limit(folder):
            # The group's own usage figure includes page cache, which gives way.
            counts = numbers(folder / "memory.stat")
            held = [counts[key] for key in ("anon", "shmem", "total_rss") if key in counts]
            free = min(free, limit - (sum(held) if held else resident()))
    return max(free, 0)


def cores() -> int:
    """How many cores this process may use, within its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for folder in cgroup_folders("cpu"):
        quota, _, period = read(folder / "cpu.max").partition(b" ")
        quota = quota or read(folder / "cpu.cfs_quota_us").strip()
        period = (period or read(folder / "cpu.cfs_period_us")).strip()
        if quota.isdigit() and period.isdigit():
            count = min(count, math.ceil(int(quota) / int(period)))
    return max(count, 1)


def cgroup_folders(controller: str, pid: int | None = None) -> Iterator[Path]:
    """A process's control groups and their ancestors, in versions 1 and 2."""
    for line in os.fsdecode(read(f"/proc/{pid or 'self'}/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            yield from (_CGROUPS / controllers / level for level in (path, *path.parents))


def _limit(group: Path) -> int | None:
    """Beyond `memory.high` a job isn't killed, but is slowed until it hardly moves."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    return min(filter(None, (number(group / name) for name in names)), default=None)
