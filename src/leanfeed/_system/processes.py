"""Reading other processes from outside. Linux's own ways stand only here, beside psutil's."""

import contextlib
import os
import re
import sys
from typing import NamedTuple

import psutil

from leanfeed._system.memory import cgroup_folders

_LINUX = sys.platform == "linux"
_NUMBER = re.compile(rb"^(\w+):?\s+(\d+)", re.MULTILINE)
_STATUS = re.compile(rb"\n(Rss\w+|VmSwap|VmHWM|Shmem):\s+(\d+)")  # only what is read often
_FORKED_WITHOUT_EXEC = 0x40


class Reading(NamedTuple):
    """A process's resident bytes. `heap` is anonymous memory, with what was swapped out."""

    heap: int
    shared: int = 0
    file: int = 0
    peak: int = 0


class Sharing(NamedTuple):
    """How much of a process's heap and shared memory others hold too."""

    inherited: int = 0  # heap that is still shared since a fork
    discount: int = 0  # what to take off, so that a sum over processes counts each page once


class Effort(NamedTuple):
    """What a process has done since it started."""

    cpu_seconds: float = 0.0
    bytes_read: int = 0
    bytes_written: int = 0
    wakeups: int = 0
    queued_seconds: float = 0.0  # that the main thread has waited for a core


def read_memory(pid: int) -> Reading | None:
    """A reading that is cheap enough to take often, or None once the process has ended."""
    if not _LINUX:
        try:
            resident = psutil.Process(pid).memory_info().rss
        except psutil.Error:
            return None
        return Reading(resident) if resident else None
    status = _numbers(f"/proc/{pid}/status", unit=1024, pattern=_STATUS)
    if "RssAnon" not in status:
        return None
    heap = status["RssAnon"] + status.get("VmSwap", 0)
    return Reading(heap, status["RssShmem"], status["RssFile"], status["VmHWM"])


def read_sharing(pid: int) -> Sharing | None:
    """This walks the page tables, at about 20 ms for each gigabyte."""
    pages = _numbers(f"/proc/{pid}/smaps_rollup", unit=1024)
    memory = read_memory(pid)
    if "Pss_Anon" not in pages or memory is None:
        return None
    heap_discount = pages["Anonymous"] - pages["Pss_Anon"]
    # A page that two or more hold has lost at least half of its weight.
    inherited = min(pages["Shared_Dirty"], pages["Anonymous"], 2 * heap_discount)
    return Sharing(inherited, heap_discount + max(memory.shared - pages["Pss_Shmem"], 0))


def read_effort(process: psutil.Process) -> Effort | None:
    """Processor time, bytes moved, and how often the main thread has woken up."""
    try:
        times = process.cpu_times()
        switches = process.num_ctx_switches()
    except psutil.Error:
        return None
    moved = _numbers(f"/proc/{process.pid}/io")
    seconds = times.user + times.system
    read = moved.get("rchar", 0)
    written = moved.get("wchar", 0)
    scheduling = _read(f"/proc/{process.pid}/schedstat").split()
    queued = int(scheduling[1]) / 1e9 if len(scheduling) > 1 else 0.0
    return Effort(seconds, read, written, switches.voluntary, queued)


def is_fork(pid: int) -> bool:
    """Whether a process is still a copy of its parent, and has not started another program."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return len(fields) > 6 and bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def machine_shared() -> int:
    """Shared memory in use on the whole machine."""
    return _numbers("/proc/meminfo", unit=1024, pattern=_STATUS).get("Shmem", 0)


def control_groups(pid: int) -> bytes:
    """Text that changes when a process moves to another control group."""
    return _read(f"/proc/{pid}/cgroup")


def kill_counter(pid: int) -> str | None:
    """The file that counts kills for memory in a process's control group, or on the machine."""
    names = ("memory.events", "memory.oom_control")
    files = [str(folder / name) for folder in cgroup_folders("memory", pid) for name in names]
    return next((file for file in [*files, "/proc/vmstat"] if "oom_kill" in _numbers(file)), None)


def count_kills(counter: str) -> int:
    """Read a `kill_counter`."""
    return _numbers(counter).get("oom_kill", 0)


def _numbers(path: str, unit: int = 1, pattern: re.Pattern[bytes] = _NUMBER) -> dict[str, int]:
    return {key.decode(): int(value) * unit for key, value in pattern.findall(_read(path))}


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError):
        file = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(file, 8192), b""))
        finally:
            os.close(file)
    return b""
