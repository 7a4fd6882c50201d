"""Keeps a `Job` up to date with its process tree, from outside."""

import contextlib
import os
import shlex
import time
from collections.abc import Callable

import psutil

from leanfeed._system import memory_limit, processes
from leanfeed._watching.job import Job, Process

_SHARE_OF_A_CORE = 0.003  # for each chore
_LIMIT_EVERY = 30.0


class Chore:
    """Work that is repeated every `interval` seconds, or less often where it proves costly."""

    def __init__(self, work: Callable[[], None], interval: float) -> None:
        self._work = work
        self._interval = interval
        self._credit = 0.2  # processor seconds, so that a short job is seen in full detail
        self.due = 0.0

    def run_if_due(self, now: float) -> None:
        if now < self.due:
            return
        self.due = (now // self._interval + 1) * self._interval  # so that chores wake together
        began = time.thread_time()
        self._work()
        self._credit -= time.thread_time() - began - self._interval * _SHARE_OF_A_CORE
        self.due += min(max(-self._credit, 0) / _SHARE_OF_A_CORE, 20 * self._interval)
        self._credit = min(max(self._credit, 0), 0.2)


class Sampler:
    """Follows a process and its descendants, apart from the watcher's own."""

    def __init__(self, job: Job, pid: int) -> None:
        self._job = job
        self._handles: dict[int, psutil.Process] = {}
        self._kills: dict[str, int] = {}
        self._group: bytes | None = None
        self._limit_read = 0.0
        self.chores = [
            Chore(self._find_processes, 1.0),
            Chore(self.read_memory, 0.1),
            Chore(self._read_effort, 0.5),
            Chore(self._read_sharing, 0.5),
            Chore(self._read_limit, 0.5),
        ]
        self.adopt(pid)
        self._read_limit()

    def adopt(self, pid: int) -> Process | None:
        """The record of a process, made on first sight."""
        job = self._job
        if pid not in job.processes and (reading := processes.read_memory(pid)):
            with contextlib.suppress(psutil.Error):
                handle = psutil.Process(pid)
                process = Process(pid, "", job.now, job.processes.get(handle.ppid()))
                _identify(process, handle)
                if process.parent and processes.is_fork(pid):
                    process.inherited_at_fork = min(reading.heap, process.parent.memory.heap)
                    process.sharing = processes.Sharing(reading.heap, reading.heap)
                process.record(job.now, reading)
                self._handles[pid] = handle
                job.add(process)
        return job.processes.get(pid)

    def read_memory(self) -> None:
        """Read every process, and notice those that have ended."""
        job = self._job
        gone = []
        for process in list(job.processes.values()):
            reading = processes.read_memory(process.pid)
            if reading is None:
                gone.append(process)
                job.end(process)
                del self._handles[process.pid]
            elif not process.is_leaving:
                process.record(job.now, reading)
        job.add_up()
        if gone:
            victims = sorted(gone, key=lambda process: -process.memory.heap)[: self._new_kills()]
            for process in victims:
                process.killed_for_memory = not process.report.get("last")

    def _find_processes(self) -> None:
        own = os.getpid()
        for pid, process in list(self._job.processes.items()):
            with contextlib.suppress(psutil.Error):
                if self._job.now - process.began < 5:  # it may have started another program since
                    _identify(process, self._handles[pid])
                if process.parent is None or process.parent.ended is not None:
                    for child in self._handles[pid].children(recursive=True):
                        if own not in (child.pid, child.ppid()):
                            self.adopt(child.pid)

    def _read_effort(self) -> None:
        for pid, process in self._job.processes.items():
            process.effort = processes.read_effort(self._handles[pid]) or process.effort
            if process.effort.bytes_read is not None:
                process.bytes_read.add(self._job.now, process.effort.bytes_read)
        if (shared := processes.machine_shared()) is not None:
            self._job.machine_shared.add(self._job.now, shared)

    def _read_sharing(self) -> None:
        alone = len(self._job.processes) == 1
        for pid, process in self._job.processes.items():
            sharing = processes.Sharing() if alone else processes.read_sharing(pid)
            process.sharing = sharing or process.sharing

    def _read_limit(self) -> None:
        """Read again and again, since a job may move into a control group of its own."""
        if not self._job.processes:
            return
        largest = max(self._job.processes.values(), key=lambda process: process.memory.heap)
        group = processes.control_groups(largest.pid)
        now = self._job.now
        if group == self._group and now < self._limit_read + _LIMIT_EVERY:
            return
        self._group = group
        self._limit_read = now
        limit = memory_limit(largest.pid)
        counter = processes.kill_counter(largest.pid)
        if processes.read_memory(largest.pid) is None:
            return
        self._job.limit = limit
        if limit < psutil.virtual_memory().total:
            self._job.limit_source = "the control group's limit"
        if counter and counter not in self._kills:
            self._kills[counter] = processes.count_kills(counter) or 0

    def _new_kills(self) -> int:
        most = 0
        for counter, before in self._kills.items():
            self._kills[counter] = processes.count_kills(counter) or before
            most = max(most, self._kills[counter] - before)
        return most


def _identify(process: Process, handle: psutil.Process) -> None:
    words = handle.cmdline()
    command = shlex.join(words)[:300]
    if words and command != process.command:
        process.command = command
        process.heard = None  # a probe doesn't outlive an exec
        process.is_python = "python" in os.path.basename(words[0]).lower()
