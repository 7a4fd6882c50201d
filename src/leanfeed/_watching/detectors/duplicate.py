"""Workers that each hold their own copy of what they could share."""

from collections import defaultdict
from typing import Any
from weakref import WeakKeyDictionary

from leanfeed._system import MB, format_size
from leanfeed._watching.findings import Diagnosis, Finding, finding
from leanfeed._watching.job import Job, Process

_LEAST = 32 * MB
_LARGE = 150 * MB
_STEADY = 1.0


class Duplicates:
    """Forked workers are judged by the pages that they copy; others, by equal large objects."""

    def __init__(self) -> None:
        self._copied: WeakKeyDictionary[Process, int] = WeakKeyDictionary()
        self._size_when_asked: WeakKeyDictionary[Process, int] = WeakKeyDictionary()

    def examine(self, job: Job, findings: Diagnosis) -> None:
        families: defaultdict[Process, list[Process]] = defaultdict(list)
        for process in [*job.processes.values(), *job.just_ended]:
            if process.parent and process.is_python:
                families[process.parent].append(process)
        for parent, workers in families.items():
            if len(workers) < 2:
                continue
            found = self._copied_by_fork(job, parent, workers) or self._loaded_twice(
                job, parent, workers
            )
            known = findings.get("duplicate", parent.pid)
            if found and (not known or _wasted(found) >= _wasted(known)):
                findings.put(parent.pid, found, job.now)

    def _copied_by_fork(self, job: Job, parent: Process, workers: list[Process]) -> Finding | None:
        for worker in workers:
            copied = min(worker.inherited_at_fork, worker.memory.heap) - worker.sharing.inherited
            if copied >= max(_LEAST, min(0.2 * worker.inherited_at_fork, _LARGE)):
                self._copied[worker] = max(copied, self._copied.get(worker, 0))
        copiers = [worker for worker in workers if worker in self._copied]
        if len(copiers) < 2:
            return None
        can_wait = not (job.is_over or any(worker.is_leaving for worker in copiers))
        if not self._has_holdings(job, parent) and can_wait:
            return None
        objects = [h for h in parent.answers.get("holdings", ()) if h["type"] != "ndarray"]
        suspect = f" The likely one is {_spell(objects[0])}." if objects else ""
        return _finding(
            copiers,
            sum(self._copied[worker] for worker in copiers) // len(copiers),
            f"of what they inherited from {parent.name}. Reading a Python object writes to its "
            f"reference count, and so copies its page.{suspect}",
            "Keep that data in NumPy or Arrow arrays, or in a store made by `lf.pack`.",
            cause="copy-on-write",
            objects=objects[:3],
        )

    def _loaded_twice(self, job: Job, parent: Process, workers: list[Process]) -> Finding | None:
        owners: defaultdict[str, dict[Process, dict[str, Any]]] = defaultdict(dict)
        for worker in workers:
            private = worker.kinds()["private"]
            steady = abs(worker.held.at(job.now) - worker.held.at(job.now - _STEADY)) < _LEAST / 4
            if private >= _LEAST and steady and job.now - worker.settled > _STEADY:
                self._has_holdings(job, worker)
            for holding in worker.answers.get("holdings", ()):
                if holding["bytes"] <= 1.2 * private and not self._may_be_inherited(
                    job, parent, worker, holding
                ):
                    owners[holding["fingerprint"]][worker] = holding
        copies = max((o for o in owners.values() if len(o) > 1), key=_size_of_each, default=None)
        if copies is None or _size_of_each(copies) < _LEAST:
            return None
        holding = next(iter(copies.values()))
        return _finding(
            list(copies),
            holding["bytes"],
            f"of the same data: {_spell(holding)}.",
            "Have them read one copy: a store made by `lf.pack`, or a memory-mapped file.",
            cause="separate copies",
            objects=[holding],
        )

    def _may_be_inherited(
        self, job: Job, parent: Process, worker: Process, holding: dict[str, Any]
    ) -> bool:
        if holding["bytes"] > 1.2 * worker.sharing.inherited:
            return False
        self._has_holdings(job, parent)
        theirs = parent.answers.get("holdings", [holding])
        return any(other["fingerprint"] == holding["fingerprint"] for other in theirs)

    def _has_holdings(self, job: Job, process: Process) -> bool:
        """Ask for a process's large objects, again when it has grown. False while it's awaited."""
        size = process.memory.heap
        if size > 1.25 * self._size_when_asked.get(process, 0):
            self._size_when_asked[process] = size
            process.requests["holdings"] = True
        return "holdings" in process.answers or not process.is_reporting(job.now)


def _finding(workers: list[Process], each: int, what: str, next_step: str, **more: Any) -> Finding:
    return finding(
        "duplicate",
        f"{len(workers)} workers each hold their own copy, {format_size(each)}, {what}",
        next_step,
        pids=[worker.pid for worker in workers][:64],
        workers=len(workers),
        bytes_each=each,
        **more,
    )


def _wasted(found: Finding) -> int:
    return int(found["evidence"]["workers"] * found["evidence"]["bytes_each"])


def _size_of_each(copies: dict[Process, dict[str, Any]]) -> int:
    return int(next(iter(copies.values()))["bytes"])


def _spell(holding: dict[str, Any]) -> str:
    return f"`{holding['name']}` ({holding['type']}, about {format_size(holding['bytes'])})"
