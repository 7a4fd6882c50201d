"""What is known of a job. Times are seconds since watching began; sizes are bytes."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from leanfeed._system.processes import Effort, Reading, Sharing
from leanfeed._watching.series import Series

Report = dict[str, Any]

_ANSWERS = ("stacks", "variables", "holdings", "trace")
_MOST_ENDED = 16
_MOST_EPOCHS = 100
_SILENCE = 1.5


@dataclass(eq=False)
class Process:
    """One process: readings from outside, and reports from its probe if it has one."""

    pid: int
    command: str
    began: float
    parent: "Process | None" = None
    is_python: bool = True
    inherited_at_fork: int = 0
    ended: float | None = None
    killed_for_memory: bool = False

    memory: Reading = field(default_factory=lambda: Reading(0))
    sharing: Sharing = field(default_factory=Sharing)
    effort: Effort = field(default_factory=Effort)
    peak: int = 0
    largest: dict[str, int] = field(default_factory=dict)
    held: Series = field(default_factory=Series)  # heap and shared memory: what can't be dropped
    shared: Series = field(default_factory=Series)
    steps: Series = field(default_factory=Series)
    bytes_read: Series = field(default_factory=Series)

    report: Report = field(default_factory=dict)
    heard: float | None = None
    recent: deque[tuple[float, Report]] = field(default_factory=lambda: deque(maxlen=100))
    requests: dict[str, object] = field(default_factory=dict)
    answers: dict[str, Any] = field(default_factory=dict)
    settled: float = 0.0  # when imports, loading and the first step were over
    last_step: float | None = None
    before_feed: int | None = None
    last_slowed: float = -math.inf  # when the probe's tracing last held the job back

    @property
    def name(self) -> str:
        return f"process {self.pid}"

    @property
    def is_leaving(self) -> bool:
        """Whether it has ended or is tearing down, so that its readings say nothing more."""
        return self.ended is not None or bool(self.report.get("last"))

    @property
    def feed(self) -> dict[str, Any]:
        return self.report.get("feed") or {}

    @property
    def is_in_first_step(self) -> bool:
        """Of its current pass, or of the whole run."""
        keras = self.report.get("keras") or {}
        return (
            1 in (keras.get("step"), self.report.get("steps"))
            or self.report.get("feed_is_new") is True
        )

    def is_reporting(self, now: float) -> bool:
        """Whether it has a probe that runs. None can while a native call holds the GIL."""
        return self.heard is not None and now - self.heard < _SILENCE

    def is_slowed(self, now: float) -> bool:
        """Whether its pace, now or a moment ago, says more of the tracing than of the job."""
        return bool(self.report.get("slowed")) or now - self.last_slowed < 1

    def kinds(self) -> dict[str, int]:
        """The last reading, as private, shared and file-backed bytes."""
        inherited = min(self.sharing.inherited, self.memory.heap)
        return {
            "private": self.memory.heap - inherited,
            "shared": self.memory.shared + inherited,
            "file": self.memory.file,
        }

    def record(self, now: float, reading: Reading) -> None:
        """Add a reading. A risen high-water mark tells of a peak between two readings."""
        before = self.memory
        self.memory = reading
        risen = 0 < before.peak < reading.peak
        held = reading.heap + reading.shared
        high = max(held, reading.peak - max(before.file, reading.file) if risen else 0)
        self.held.add(now, held, high)
        self.shared.add(now, reading.shared)
        self.peak = max(self.peak, high)
        self.largest = {k: max(size, self.largest.get(k, 0)) for k, size in self.kinds().items()}

    def hear(self, now: float, report: Report) -> None:
        """Take in a report from the probe."""
        self.answers.update({key: report.pop(key) for key in _ANSWERS if key in report})
        before = self.report
        self.report = report
        self.heard = now
        if before.get("slowed"):
            self.last_slowed = now
        self.recent.append((now, report))
        self.steps.add(now, report["steps"])
        if report["ticks"] > before.get("ticks", 0):
            self.last_step = now
        if report["feed"] is None or self.before_feed is None:
            self.before_feed = self.held.at(now - 0.3)
        preparing = report["doing"] in ("importing", "compiling") and report["steps"] < 3
        first_step = report["steps"] > 0 and not before.get("steps")
        if first_step or report["filling"] or (preparing and before.get("doing")):
            self.settled = now


@dataclass(eq=False)
class Job:
    """A process tree over time. Its size is bounded, however long the job runs."""

    command: str
    stall: float
    limit: int = 0
    limit_source: str = "the machine's memory"
    now: float = 0.0
    is_over: bool = False
    offers_probes: bool = True  # which it can't to a job that was running already
    exit_status: int | None = None
    root: Process | None = None
    processes: dict[int, Process] = field(default_factory=dict)
    just_ended: list[Process] = field(default_factory=list)
    ended: list[Process] = field(default_factory=list)
    total: Series = field(default_factory=Series)
    file_backed: Series = field(default_factory=Series)
    machine_shared: Series = field(default_factory=Series)
    epochs: list[tuple[float, int]] = field(default_factory=list)
    _epoch_stride: int = 1

    def everyone(self) -> list[Process]:
        """The living processes, and those ended ones that are remembered."""
        return sorted([*self.ended, *self.processes.values()], key=lambda process: process.began)

    def add(self, process: Process) -> None:
        """Take in a new process. The first one is the root."""
        process.settled = process.began
        self.processes[process.pid] = process
        self.root = self.root or process

    def end(self, process: Process) -> None:
        """Move a process among the ended, of which the largest and the latest are remembered."""
        process.ended = self.now
        del self.processes[process.pid]
        self.just_ended.append(process)
        self.ended.append(process)
        if len(self.ended) > _MOST_ENDED:
            older = (other for other in self.ended[:-4] if other is not self.root)
            self.ended.remove(min(older, key=lambda other: other.peak))

    def add_up(self) -> None:
        """Record the totals of the latest readings, with shared pages counted once."""
        living = self.processes.values()
        if living:
            held = (p.memory.heap + p.memory.shared - p.sharing.discount for p in living)
            self.total.add(self.now, sum(max(size, 0) for size in held))
            self.file_backed.add(self.now, max(process.memory.file for process in living))
        epoch = next((p.report["epoch"] for p in living if p.report.get("epoch") is not None), None)
        if isinstance(epoch, int):
            self._note_epoch(epoch)

    def _note_epoch(self, epoch: int) -> None:
        if not self.epochs or abs(epoch - self.epochs[-1][1]) >= self._epoch_stride:
            self.epochs.append((self.now, epoch))
        if len(self.epochs) > _MOST_EPOCHS:
            del self.epochs[1::2]
            self._epoch_stride *= 2
