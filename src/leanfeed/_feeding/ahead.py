"""Finishing batches on threads ahead of the caller, in order, within a number of bytes."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from leanfeed._schema import Batch
from leanfeed._system.threads import Threads

Job = Callable[[], Batch]

_TASK_SECONDS = 0.002  # shorter tasks would spend their time changing threads
_MOST_TASK_JOBS = 64
_PERMITS = 3
_SMALL_BATCH_BYTES = 1 << 18


class _Done(NamedTuple):
    """A task's batches, up to its first error."""

    batches: deque[Batch]
    seconds: float
    error: BaseException | None
    thread: int


class _Permits:
    """Each thread may have run only a few tasks that the caller has yet to get through.

    A thread's heap stays as large as it has ever been. So one mustn't run all the tasks that are
    ahead, as it would while the others are kept off their cores.
    """

    def __init__(self) -> None:
        self._by_thread: dict[int, SimpleQueue[None]] = {}
        self._are_lifted = False

    def enrol(self) -> None:
        """The calling thread uses its first permit at once."""
        own = self._by_thread[threading.get_ident()] = SimpleQueue()
        for _ in range(_PERMITS - 1):
            own.put(None)

    def take(self) -> None:
        if not self._are_lifted:
            self._by_thread[threading.get_ident()].get()

    def give_back(self, thread: int) -> None:
        self._by_thread[thread].put(None)

    def lift(self) -> None:
        self._are_lifted = True
        for thread in list(self._by_thread):
            self.give_back(thread)


class Ahead:
    """Runs jobs, several to a task if they are quick. `wait` gives a future's result."""

    def __init__(self, threads: int, room: int, wait: Callable[[Future[_Done]], _Done]) -> None:
        self._permits = permits = _Permits()
        self._threads = Threads("leanfeed-map", threads, permits.enrol, pause=permits.take)
        self._room = room
        self._wait = wait
        self._most_tasks = 2 * threads
        self._running: deque[tuple[Future[_Done], list[int]]] = deque()
        self._waiting: list[tuple[Job, int]] = []
        self._held = 0
        self._jobs_a_task = 1
        self._largest: int | None = None  # what a user's function returns is known only after

    def close(self, tidy: bool) -> None:
        self._permits.lift()
        self._threads.close(tidy=tidy or (self._largest or 0) > _SMALL_BATCH_BYTES)

    def results(self, jobs: Iterator[tuple[Job, int]]) -> Iterator[tuple[Batch, int]]:
        """Each job's batch beside its cost in bytes. An error comes where its batch would have."""
        while True:
            try:
                self._waiting.append(next(jobs))
            except StopIteration:
                break
            except Exception:
                yield from self._drained()
                raise
            self._held += self._cost(self._waiting[-1][1])
            if len(self._waiting) >= self._jobs_a_task:
                self._submit()
            while self._full():
                yield from self._oldest()
        yield from self._drained()

    def _full(self) -> bool:
        if self._largest is None:
            return self._held > 0
        return self._held > self._room or len(self._running) > self._most_tasks

    def _cost(self, known: int) -> int:
        return max(known, self._largest or 1)

    def _drained(self) -> Iterator[tuple[Batch, int]]:
        self._submit()
        while self._running:
            yield from self._oldest()

    def _submit(self) -> None:
        if self._waiting:
            jobs, costs = zip(*self._waiting, strict=True)
            self._waiting = []
            task = self._threads.submit(partial(self._run, deque(jobs)))
            self._running.append((task, list(costs)))

    def _oldest(self) -> Iterator[tuple[Batch, int]]:
        if not self._running:
            self._submit()
        batches, seconds, error, thread = self._wait(self._running[0][0])
        costs = self._running.popleft()[1]
        if batches:
            size = sum(getattr(values, "nbytes", 0) for values in batches[0].values())
            self._largest = max(self._largest or 1, size)
            affordable = self._room // (self._most_tasks * self._cost(max(costs)))
            quick = int(_TASK_SECONDS * len(batches) / max(seconds, 1e-6))
            self._jobs_a_task = max(1, min(quick, affordable, _MOST_TASK_JOBS))
        for cost in costs[: len(batches)]:
            yield batches.popleft(), cost
        if error:
            raise error
        self._permits.give_back(thread)
        later = (cost for _, costs in self._running for cost in costs)
        self._held = sum(map(self._cost, [*later, *(cost for _, cost in self._waiting)]))

    def _run(self, jobs: deque[Job]) -> _Done:
        batches: deque[Batch] = deque()
        start = time.perf_counter()
        error = None
        try:
            while jobs and not self._threads.closed:
                batches.append(jobs.popleft()())
        except BaseException as raised:
            error = raised
        return _Done(batches, time.perf_counter() - start, error, threading.get_ident())
