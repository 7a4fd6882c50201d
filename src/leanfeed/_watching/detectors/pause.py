"""The time since a job last advanced, and what ends it."""

from dataclasses import dataclass

from leanfeed._system import MB
from leanfeed._system.processes import Effort
from leanfeed._watching import spy
from leanfeed._watching.job import Job, Process
from leanfeed._watching.probe.frames import is_users

MOST_PROCESSES = 16


@dataclass
class _Baseline:
    """How a process stood when the pause began, and what has been seen of it since."""

    resident: int
    effort: Effort
    gc_seconds: float
    variables: int | None = None
    dump: spy.Dump | None = None


class Pause:
    """In a pass, only a step ends a pause. Elsewhere, any sign of life does."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._since = job.now
        self._dumped = float("-inf")
        self._baselines = {
            p: _Baseline(_resident(p), p.effort, p.report.get("gc_seconds", 0))
            for p in job.processes.values()
        }
        for process in self._baselines:
            process.answers.pop("stacks", None)
            process.answers.pop("variables", None)

    @property
    def seconds(self) -> float:
        return self._job.now - self._since

    def is_over(self) -> bool:
        """Whether the job has advanced."""
        processes = list(self._job.processes.values())
        if any((process.last_step or 0) > self._since for process in processes):
            return True
        if in_pass := [process for process in processes if process.report.get("in_pass")]:
            return any(p.is_in_first_step and self._has_resized(p) for p in in_pass)
        changed = set(processes) != set(self._baselines)
        return changed or any(self._shows_life(process) for process in processes)

    def look_closer(self) -> None:
        """Ask the probes for stacks and variables, and read processes without one from outside."""
        job = self._job
        for process in job.processes.values():
            process.requests["stacks"] = True
        if job.now - self._dumped >= max(job.stall, self.seconds) / 6:
            self._dumped = job.now
            unheard = [p for p in self._baselines if p.is_python and not p.is_reporting(job.now)]
            for process in [p for p in unheard if p.ended is None][:MOST_PROCESSES]:
                self._baselines[process].dump = spy.dump(process.pid)

    def doing(self) -> set[str | None]:
        """What the stacks say that the processes are doing."""
        now = self._job.now
        heard = {p.report["doing"] for p in self._job.processes.values() if p.is_reporting(now)}
        return heard | {before.dump.doing for before in self._baselines.values() if before.dump}

    def cpu_share(self) -> float:
        """The share of a core that the busiest process has used."""
        return max(self._shares(process)[0] for process in self._baselines)

    def is_busy(self, process: Process | None = None) -> bool:
        """Whether a process, or any, computes. On a crowded machine it mostly waits for a core."""
        shares = map(self._shares, [process] if process else self._baselines)
        return any(used > 0.05 or used + queued > 0.5 for used, queued in shares)

    def _shares(self, process: Process) -> tuple[float, float]:
        now = process.effort
        then = self._baselines[process].effort
        seconds = max(self.seconds, 0.5)
        used = now.cpu_seconds - then.cpu_seconds
        queued = _rise(then.queued_seconds, now.queued_seconds)
        return used / seconds, queued / seconds

    def gc_share(self, process: Process) -> float | None:
        """The share of the pause spent in garbage collection, if a probe can tell."""
        if process not in self._baselines or not process.is_reporting(self._job.now):
            return None
        spent = process.report["gc_seconds"] - self._baselines[process].gc_seconds
        return round(min(float(spent) / max(self.seconds, 0.5), 1), 3)

    def _has_resized(self, process: Process) -> bool:
        before = self._baselines.get(process)
        return before is None or abs(_resident(process) - before.resident) > 8 * MB

    def _shows_life(self, process: Process) -> bool:
        before = self._baselines[process]
        now = process.effort
        then = before.effort
        moved = _rise(then.bytes_read, now.bytes_read)
        moved += _rise(then.bytes_written, now.bytes_written)
        if moved > 2 * MB or self._has_resized(process):
            return True
        if process.heard is not None:
            changed = _update(before, process.answers.pop("variables", before.variables))
            return changed or self._roams(process)
        if before.dump is None or not before.dump.stacks:
            unreadable = before.dump is not None or not process.is_python
            return unreadable and self.is_busy(process)
        # py-spy can't see a script's global variables, so go by whether its own line wakes up.
        in_own_line = is_users(before.dump.stacks[0]["frames"][-1]["file"])
        return _update(before, before.dump.digest) or (
            in_own_line and _rise(then.wakeups, now.wakeups) > 2
        )

    def _roams(self, process: Process) -> bool:
        """Whether its threads are somewhere new, or all over the place. A wait has few places."""
        earlier = {report["place"] for time, report in process.recent if time <= self._since}
        later = {report["place"] for time, report in process.recent if time > self._since}
        return len(later) > 4 or bool(earlier and later - earlier)


def _rise(then: float | None, now: float | None) -> float:
    """A counter that the system doesn't tell gives no sign of life."""
    return 0 if then is None or now is None else now - then


def _resident(process: Process) -> int:
    return sum(process.kinds().values())


def _update(before: _Baseline, variables: int | None) -> bool:
    """Note a digest of the variables, and say whether it differs from the last."""
    earlier = before.variables
    before.variables = variables
    return earlier not in (None, variables)
