"""A job that makes no progress."""

from dataclasses import dataclass
from typing import Any

from leanfeed._memory import MB
from leanfeed._watching import spy
from leanfeed._watching.findings import Finding, Findings, finding, spell_call, spell_seconds
from leanfeed._watching.job import Job, Process
from leanfeed._watching.probe.frames import is_users
from leanfeed._watching.system import Effort

# How many times `stall` a busy job may take.
_FOR_A_FIRST_STEP = 4
_FOR_A_COMPILER = 20
_BUSY = 0.1  # of a core
_MOST_PROCESSES, _MOST_THREADS, _MOST_FRAMES = 16, 64, 50


@dataclass
class _Baseline:
    """How a process stood when the job was last seen to advance."""

    resident: int
    effort: Effort
    gc_seconds: float
    variables: int | None = None
    dump: spy.Dump | None = None
    dumped: float = float("-inf")


class Stalls:
    """In a pass, only a step is progress. Elsewhere any sign of life will do."""

    def __init__(self) -> None:
        self._since = self._looked = 0.0
        self._baselines: dict[Process, _Baseline] = {}
        self._key: str | None = None

    def examine(self, job: Job, findings: Findings) -> None:
        processes = list(job.processes.values())
        # A long gap means that the watcher was suspended too, as it is by Ctrl-Z.
        gap, self._looked = job.now - self._looked, job.now
        if job.is_over or not processes:
            return
        if gap > max(job.stall, 15) or self._has_advanced(job, processes):
            self._start_again(job, processes, findings)
            return
        quiet = job.now - self._since
        if quiet >= job.stall / 3 and (self._key is None or self._is_time_to_look(job)):
            self._look_closer(job, processes)
        if self._key is not None:
            if stall := findings.get("stall", self._key):
                stall["evidence"]["seconds_stalled"] = round(quiet, 1)
        elif quiet >= max(job.stall * self._patience(job, processes), 1):
            found = self._finding(job, processes)
            self._key = f"{found['evidence']['phase']} {found['evidence']['line']}"
            findings.put(self._key, found, job.now)

    def _is_time_to_look(self, job: Job) -> bool:
        return int(job.now) % 5 == 0

    def _has_advanced(self, job: Job, processes: list[Process]) -> bool:
        if not self._baselines or any((p.last_step or 0) > self._since for p in processes):
            return True
        if any(process.report.get("in_pass") for process in processes):
            return False
        changed = set(processes) != set(self._baselines)
        return changed or any(self._shows_life(p, self._baselines[p]) for p in processes)

    def _shows_life(self, process: Process, before: _Baseline) -> bool:
        now, then = process.effort, before.effort
        moved = now.bytes_read + now.bytes_written - then.bytes_read - then.bytes_written
        if moved > 2 * MB or abs(sum(process.memory[:3]) - before.resident) > 8 * MB:
            return True
        if process.heard is not None:
            variables = process.answers.pop("variables", before.variables)
            earlier, before.variables = before.variables, variables
            return earlier not in (None, variables) or _roams(process, self._since)
        if before.dump is None or before.dump.problem:
            unreadable = before.dump is not None or not process.is_python
            return unreadable and self._cpu_share(process, self._looked) > _BUSY
        earlier, before.variables = before.variables, before.dump.digest
        # py-spy can't see a script's global variables, so go by whether its own line wakes up.
        innermost = (
            before.dump.stacks[0]["frames"][-1]["file"] if before.dump.stacks else "<frozen "
        )
        wakes = now.wakeups - then.wakeups > 2 and is_users(innermost)
        return wakes or earlier not in (None, before.variables)

    def _start_again(self, job: Job, processes: list[Process], findings: Findings) -> None:
        if stall := findings.get("stall", self._key):
            stall["evidence"]["resumed"] = findings.changed = True
            stall["summary"] += f" It went on after {spell_seconds(job.now - self._since)}."
        self._since, self._key = job.now, None
        self._baselines = {
            p: _Baseline(sum(p.memory[:3]), p.effort, p.report.get("gc_seconds", 0))
            for p in processes
        }
        for process in processes:
            process.answers.pop("stacks", None)
            process.answers.pop("variables", None)

    def _look_closer(self, job: Job, processes: list[Process]) -> None:
        for process in processes:
            process.requests["stacks"] = True
        unheard = [
            p for p in processes if p.is_python and (p.heard is None or p.is_silent(job.now))
        ]
        for process in unheard[:_MOST_PROCESSES]:
            before = self._baselines.get(process)
            if before and job.now - before.dumped >= job.stall / 6:
                before.dump, before.dumped = spy.dump(process.pid), job.now

    def _patience(self, job: Job, processes: list[Process]) -> int:
        """A first step often holds a compilation, whether or not the stack says so."""
        busy = any(self._cpu_share(process, job.now) > _BUSY for process in processes)
        begun = any(process.report.get("steps", 0) > 1 for process in processes)
        dumps = [before.dump for before in self._baselines.values() if before.dump]
        doing = {p.report.get("doing") for p in processes} | {dump.doing for dump in dumps}
        if "compiling" in doing and (busy or not begun):
            return _FOR_A_COMPILER
        stuck = any(p.is_silent(job.now) or self._gc_share(p, job.now) > 0.5 for p in processes)
        first = not begun or any(_is_in_a_first_step(process) for process in processes)
        heard = any(process.heard is not None for process in processes)
        return _FOR_A_FIRST_STEP if busy and first and heard and not stuck else 1

    def _cpu_share(self, process: Process, now: float) -> float:
        before = self._baselines.get(process)
        spent = process.effort.cpu_seconds - before.effort.cpu_seconds if before else 0
        return spent / max(now - self._since, 0.5)

    def _gc_share(self, process: Process, now: float) -> float:
        before = self._baselines.get(process)
        spent = process.report.get("gc_seconds", 0) - before.gc_seconds if before else 0
        return min(float(spent) / max(now - self._since, 0.5), 1)

    def _stacks(self, job: Job, process: Process) -> tuple[list[dict[str, Any]], str | None]:
        stacks, problem = process.answers.get("stacks", []), None
        if process.is_python and (not stacks or process.is_silent(job.now)):
            dump = spy.dump(process.pid)
            stacks, problem = dump.stacks or stacks, dump.problem
        trimmed = [dict(s, pid=process.pid, frames=s["frames"][-_MOST_FRAMES:]) for s in stacks]
        return trimmed, problem

    def _finding(self, job: Job, processes: list[Process]) -> Finding:
        ranked = sorted(processes, key=lambda p: (not p.report.get("in_pass"), not p.is_python))
        main, quiet = ranked[0], job.now - self._since
        read = [self._stacks(job, process) for process in ranked[:_MOST_PROCESSES]]
        stacks = [stack for some, _ in read for stack in some][:_MOST_THREADS]
        problem = next((problem for _, problem in read if problem), None)
        calls = stacks[0]["frames"] if stacks else []
        own = next((call for call in reversed(calls) if is_users(call["file"])), None)
        cpu = max(self._cpu_share(process, job.now) for process in processes)
        holds_gil = main.is_silent(job.now) and not main.is_leaving
        gc_share = None if main.heard is None or holds_gil else self._gc_share(main, job.now)
        phase = main.report.get("phase") or ("shutdown" if main.is_leaving else None)
        summary = (
            f"No progress for {spell_seconds(quiet)}{f' in {phase}' if phase else ''}. "
            + (f"The job is busy, at {cpu:.0%} of a core" if cpu > _BUSY else "The job is idle")
            + (f", at {spell_call(own)}." if own else ".")
            + " Python can't run in it: a native call holds the GIL, or it is stopped." * holds_gil
            + (
                f" Garbage collection takes {gc_share:.0%} of the time."
                if gc_share is not None
                else ""
            )
            + (f" Stacks could not be read; {problem}" if problem else "")
        )
        return finding(
            "stall",
            summary,
            _next_step(cpu > _BUSY, gc_share or 0),
            pid=main.pid,
            phase=phase,
            step=main.report.get("steps"),
            seconds_stalled=round(quiet, 1),
            state="busy" if cpu > _BUSY else "idle",
            cpu_share=round(cpu, 2),
            gc_share=gc_share and round(gc_share, 3),
            holds_gil=holds_gil,
            line=own and f"{own['file']}:{own['line']}",
            resumed=False,
            stacks=stacks,
        )


def _roams(process: Process, since: float) -> bool:
    """Whether its threads are somewhere new, or all over the place. A wait has a place or two."""
    earlier = {report["place"] for time, report in process.recent if time <= since}
    later = {report["place"] for time, report in process.recent if time > since}
    return len(later) > 4 or bool(earlier and later - earlier)


def _is_in_a_first_step(process: Process) -> bool:
    keras = process.report.get("keras") or {}
    return keras.get("step") == 1 or bool(process.report.get("feed_is_new"))


def _next_step(busy: bool, gc_share: float) -> str:
    if gc_share > 0.5:
        return "Make fewer Python objects, or call `gc.freeze()` once the data is loaded."
    if busy:
        return "Look in the stacks for a loop that never ends. If it's only slow, raise `stall`."
    return "Find the lock, queue or worker that these stacks wait for, and who should release it."
