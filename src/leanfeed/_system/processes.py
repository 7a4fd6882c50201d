"""Following other processes from outside. A reading that fails is None, and never a 0."""

import ctypes
import os
import re
import signal
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from leanfeed._system.kernel import LINUX, numbers, read
from leanfeed._system.machine import cgroup_folders
from leanfeed._system.memory import Footprint
from leanfeed._system.memory import read_memory as read_memory

Reading = Footprint
_SHARED = re.compile(rb"\n(Shmem):\s+(\d+)")
_FORKED_WITHOUT_EXEC = 0x40
_PR_SET_PDEATHSIG = 1


class Sharing(NamedTuple):
    """How much of a process's heap and shared memory others hold too."""

    inherited: int = 0  # heap that is still shared since a fork
    discount: int = 0  # what to take off, so that a sum over processes counts each page once


class Effort(NamedTuple):
    """What a process has done since it started. What the system doesn't tell is None."""

    cpu_seconds: float = 0.0
    bytes_read: int | None = 0
    bytes_written: int | None = 0
    wakeups: int | None = 0
    queued_seconds: float | None = 0.0  # that the main thread has waited for a core


def read_sharing(pid: int) -> Sharing | None:
    """This walks the page tables, at about 20 ms for each gigabyte."""
    pages = numbers(f"/proc/{pid}/smaps_rollup", unit=1024)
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
    except psutil.Error:
        return None
    wakeups = None
    with suppress(psutil.Error, NotImplementedError):
        wakeups = process.num_ctx_switches().voluntary
    moved = numbers(f"/proc/{process.pid}/io")
    seconds = times.user + times.system
    scheduling = read(f"/proc/{process.pid}/schedstat").split()
    queued = int(scheduling[1]) / 1e9 if len(scheduling) > 1 else None
    return Effort(seconds, moved.get("rchar"), moved.get("wchar"), wakeups, queued)


def is_fork(pid: int) -> bool:
    """Whether a process is still a copy of its parent, and has not started another program."""
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return len(fields) > 6 and bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def machine_shared() -> int | None:
    """Shared memory in use on the whole machine."""
    return numbers("/proc/meminfo", 1024, _SHARED).get("Shmem")


def control_groups(pid: int) -> bytes:
    """Text that changes when a process moves to another control group."""
    return read(f"/proc/{pid}/cgroup")


def kill_counter(pid: int) -> str | None:
    """The file that counts kills for memory in a process's control group, or on the machine."""
    names = ("memory.events", "memory.oom_control")
    files = [str(folder / name) for folder in cgroup_folders("memory", pid) for name in names]
    return next((file for file in [*files, "/proc/vmstat"] if "oom_kill" in numbers(file)), None)


def count_kills(counter: str) -> int | None:
    """Read a `kill_counter`, unless it has gone with its group."""
    return numbers(counter).get("oom_kill")


def wait_for_death_of(parent: int) -> None:
    """Return once the parent has gone. On Linux the kernel then kills this process at once."""
    if LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL.value)
    while os.getppid() == parent:
        time.sleep(1)
