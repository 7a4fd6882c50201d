"""The memory, CPU time and disk reads of a process and its workers, from /proc."""

import contextlib
import time
from pathlib import Path

import psutil

_GONE = (FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess)


def descendants(pid):
    found = []
    with contextlib.suppress(*_GONE):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            found += [int(child), *descendants(child)]
    return found


def _sizes(pid, name):
    with contextlib.suppress(*_GONE):
        lines = (line.split() for line in Path(f"/proc/{pid}/{name}").read_text().splitlines())
        return {words[0][:-1]: int(words[1]) * 1024 for words in lines if words[-1:] == ["kB"]}
    return {}


def memory(pid):
    """The private and the file-backed bytes of one process, cheaply."""
    status = _sizes(pid, "status")
    return status.get("RssAnon", 0) + status.get("RssShmem", 0), status.get("RssFile", 0)


def workers_memory(pid):
    """The same for its forked workers, without the pages that they still share with it."""
    rollups = [_sizes(worker, "smaps_rollup") for worker in descendants(pid)]
    return tuple(
        sum(sizes.get(key, 0) for sizes in rollups) for key in ("Private_Dirty", "Pss_File")
    )


def cpu_seconds():
    """Of this process and its workers, running or ended."""
    own = psutil.Process()
    total = time.process_time() + sum(own.cpu_times()[2:4])
    for worker in descendants(own.pid):
        with contextlib.suppress(*_GONE):
            total += sum(psutil.Process(worker).cpu_times()[:4])
    return total


def disk_bytes():
    """What this process, without its running workers, has read from the disk."""
    return psutil.Process().io_counters().read_bytes
