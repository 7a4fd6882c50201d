"""A job that makes no progress."""

from typing import Any

from leanfeed._watching import spy
from leanfeed._watching.detectors.pause import MOST_PROCESSES, Pause
from leanfeed._watching.findings import Diagnosis, Finding, finding, spell_call, spell_seconds
from leanfeed._watching.job import Job, Process
from leanfeed._watching.probe.frames import is_users

# How many times `stall` a busy job may take.
_FOR_A_FIRST_STEP = 4
_FOR_A_COMPILER = 20
_MOST_THREADS = 64
_MOST_FRAMES = 50


class Stalls:
    """Reports a pause that outlasts `stall`, not counting the time spent compiling."""

    def __init__(self) -> None:
        self._pause: Pause | None = None
        self._looked = self._excused = 0.0
        self._key: str | None = None  # of the finding about this pause

    def examine(self, job: Job, findings: Diagnosis) -> None:
        gap = job.now - self._looked
        self._looked = job.now
        pause = self._pause
        reported = findings.get("stall", self._key)
        if job.is_over or not job.processes:
            return
        # After a long gap, the watcher was suspended too, as it is by Ctrl-Z.
        if pause is None or gap > max(job.stall, 15) or pause.is_over():
            if pause and reported:
                reported["evidence"]["resumed"] = findings.changed = True
                reported["summary"] += f" It went on after {spell_seconds(pause.seconds)}."
            self._pause = Pause(job)
            self._key = None
            self._excused = 0.0
            return
        if pause.seconds >= job.stall / 3:
            pause.look_closer()
        if _is_excused(job, pause):
            self._excused = min(self._excused + gap, job.stall * (_FOR_A_COMPILER - 1))
        if reported:
            reported["evidence"]["seconds_stalled"] = round(pause.seconds, 1)
        elif self._key is None and pause.seconds - self._excused >= _allowance(job, pause):
            found = _finding(job, pause)
            self._key = f"{found['evidence']['phase']} {found['evidence']['line']}"
            findings.put(self._key, found, job.now)


def _has_begun(job: Job) -> bool:
    return any(process.report.get("steps", 0) > 1 for process in job.processes.values())


def _is_excused(job: Job, pause: Pause) -> bool:
    """Compiling, importing and shutting down take no steps, and tracing may allow none."""
    doing = pause.doing()
    if not pause.is_busy():
        return "compiling" in doing and not _has_begun(job)
    leaving = job.root is not None and job.root.is_leaving
    slowed = any(process.is_slowed(job.now) for process in job.processes.values())
    return leaving or slowed or bool(doing & {"compiling", "importing"})


def _allowance(job: Job, pause: Pause) -> float:
    """A first step often holds a compilation, whether or not the stack says so."""
    processes = job.processes.values()
    first = not _has_begun(job) or any(process.is_in_first_step for process in processes)
    shares = [pause.gc_share(process) for process in processes if process.is_python]
    runs_freely = bool(shares) and all(share is not None and share < 0.5 for share in shares)
    patient = first and runs_freely and pause.is_busy()
    return max(job.stall * (_FOR_A_FIRST_STEP if patient else 1), 1)


def _read_stacks(job: Job, processes: list[Process]) -> tuple[list[dict[str, Any]], str | None]:
    """Every thread's stack, and what kept any from being read."""
    stacks = []
    problem = None
    for process in processes[:MOST_PROCESSES]:
        own = process.answers.get("stacks", [])
        if process.is_python and not (own and process.is_reporting(job.now)):
            dump = spy.dump(process.pid)
            own = dump.stacks or own
            problem = problem or dump.problem
        stacks += [dict(s, pid=process.pid, frames=s["frames"][-_MOST_FRAMES:]) for s in own]
    return stacks[:_MOST_THREADS], problem


def _finding(job: Job, pause: Pause) -> Finding:
    ranked = sorted(
        job.processes.values(), key=lambda p: (not p.report.get("in_pass"), not p.is_python)
    )
    main = ranked[0]
    cpu = pause.cpu_share()
    busy = pause.is_busy()
    stacks, problem = _read_stacks(job, ranked)
    calls = stacks[0]["frames"] if stacks else []
    own = next((call for call in reversed(calls) if is_users(call["file"])), None)
    holds_gil = main.heard is not None and not main.is_reporting(job.now) and not main.is_leaving
    gc_share = pause.gc_share(main)
    phase = "shutdown" if main.is_leaving else main.report.get("phase")
    state = f"busy, at {cpu:.0%} of a core" if busy else "idle"
    sentences = [
        f"No progress for {spell_seconds(pause.seconds)}{f' in {phase}' if phase else ''}.",
        f"The job is {state}" + (f", at {spell_call(own, '`')}." if own else "."),
        "A native call holds the GIL, or the process is stopped." if holds_gil else "",
        f"Garbage collection takes {gc_share:.0%} of the time." if gc_share is not None else "",
        f"Stacks could not be read; {problem}" if problem else "",
    ]
    return finding(
        "stall",
        " ".join(filter(None, sentences)),
        _next_step(busy, gc_share or 0),
        pid=main.pid,
        phase=phase,
        step=main.report.get("steps"),
        seconds_stalled=round(pause.seconds, 1),
        state="busy" if busy else "idle",
        cpu_share=round(cpu, 2),
        gc_share=gc_share,
        holds_gil=holds_gil,
        line=own and f"{own['file']}:{own['line']}",
        resumed=False,
        stacks=stacks,
    )


def _next_step(busy: bool, gc_share: float) -> str:
    if gc_share > 0.5:
        return "Make fewer Python objects, or call `gc.freeze()` once the data is loaded."
    if busy:
        return "Look in the stacks for a loop that never ends. If it's only slow, raise `stall`."
    return "Find the lock, queue or worker that these stacks wait for, and who should release it."
