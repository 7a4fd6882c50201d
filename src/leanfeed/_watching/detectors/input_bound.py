"""A loop that spends its time waiting for data."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from leanfeed._watching.findings import Diagnosis, Finding, finding
from leanfeed._watching.job import Job, Process
from leanfeed._watching.probe.reporter import INTERVAL

_BOUND = 0.35
_CLEARED = 0.25
_SECONDS_WHILE_RUNNING = 8.0
_SECONDS_AT_THE_END = 1.0
_LEAST_SAMPLES = 25
_ADVICE = {
    "map": (
        "The feed's `map` is the cause.",
        "Make `map` work on whole arrays, raise `threads=`, or do its work once, before packing.",
    ),
    "reading": (
        "Reading is the cause.",
        "Raise the feed's `memory=` for larger reads, or move the store to a faster disk.",
    ),
    "loader": (
        "It waits in PyTorch's DataLoader.",
        "Fetch whole batches and not single rows, or give the loader more workers.",
    ),
}


@dataclass
class _Whereabouts:
    """Where the main thread was, in the reports since it was first seen in a DataLoader."""

    until: float = 0.0
    all: int = 0
    waiting: int = 0
    returns: int = 0  # how often it has been seen to move on
    last: tuple[bool, int] = (False, 0)


class InputWaits:
    """A feed times its caller's waits. For a DataLoader, samples of the stack stand in."""

    def __init__(self) -> None:
        self._samples: WeakKeyDictionary[Process, _Whereabouts] = WeakKeyDictionary()

    def examine(self, job: Job, findings: Diagnosis) -> None:
        for process in [*job.processes.values(), *job.just_ended]:
            if process.report.get("is_loader_worker"):
                continue  # it has nothing to do but wait for data
            waits, seconds = _feed_waits(process) or self._loader_waits(process)
            share = min(sum(waits.values()) / max(seconds, 1e-9), 1)
            over = job.is_over or process.is_leaving
            if share < _CLEARED:
                findings.withdraw("input-bound", process.pid, "the data now keeps up.")
            elif findings.get("input-bound", process.pid) or (
                share >= _BOUND
                and seconds >= (_SECONDS_AT_THE_END if over else _SECONDS_WHILE_RUNNING)
            ):
                findings.put(process.pid, _finding(process, share, waits, seconds), job.now)

    def _loader_waits(self, process: Process) -> tuple[dict[str, float], float]:
        samples = self._samples.setdefault(process, _Whereabouts())
        for time, report in process.recent:
            # Keras puts a DataLoader of its own around whatever it's given.
            waiting = report["doing"] == "loading" and "keras" not in report
            if time > samples.until and (samples.all or waiting):
                samples.all += 1
                if waiting:
                    samples.waiting += 1
                if (waiting, report["ticks"]) != samples.last:
                    samples.returns += 1
                samples.until = time
                samples.last = (waiting, report["ticks"])
        # A loader that doesn't come back is a stall.
        if samples.all < _LEAST_SAMPLES or samples.returns < max(8, samples.all / 50):
            return {}, 0
        return {"loader": samples.waiting * INTERVAL}, samples.all * INTERVAL


def _feed_waits(process: Process) -> tuple[dict[str, float], float] | None:
    feed = process.feed
    if not feed:
        return None
    return {"reading": feed["read_wait"], "map": feed["map_wait"]}, feed["seconds"]


def _finding(process: Process, share: float, waits: dict[str, float], seconds: float) -> Finding:
    cause = max(waits, key=lambda name: waits[name])
    sentence, next_step = _ADVICE[cause]
    return finding(
        "input-bound",
        f"The loop of {process.name} waits for data {share:.0%} of the time. {sentence}",
        next_step,
        pid=process.pid,
        share=round(share, 3),
        cause=cause,
        seconds_measured=round(seconds, 1),
        seconds_waited={name: round(wait, 2) for name, wait in waits.items()},
    )
