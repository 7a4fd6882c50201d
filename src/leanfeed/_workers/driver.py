"""The driver's side of a run: it hands out the function, answers workers, and watches them."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from leanfeed._errors import InputError, whole_number
from leanfeed._system import cores
from leanfeed._system.gpus import memory_as_needed
from leanfeed._workers.channel import readable
from leanfeed._workers.engines import Engine, engine_for
from leanfeed._workers.failures import Failure
from leanfeed._workers.gathering import Seat, assign_places, take_seats
from leanfeed._workers.health import Health, check_for_stall
from leanfeed._workers.sending import Parcel, is_users_own, wrap, wrap_code
from leanfeed._workers.worker import PULSE_SECONDS, Placement, Worker

T = TypeVar("T")
OnMessage = Callable[[int, Any], object]

_THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)
_EXIT_SECONDS = 5


def slots(cluster: object) -> int:
    """How many workers `cluster` has room for now; for `None`, this machine's cores."""
    count = engine_for(cluster).slots()
    return cores() if count is None else count


def run(
    function: Callable[[Worker], T],
    *,
    workers: int | None = None,
    cluster: object = None,
    per_machine: bool = False,
    on_message: OnMessage = lambda rank, message: None,
    timeout: float | None = None,
    worker_memory: int | None = None,
    threads: int | None = None,
    environment: Mapping[str, str] | None = None,
) -> list[T]:
    """Call `function(worker)` in a fresh process in each of `workers` slots; list the results.

    `workers=None` takes every slot. With `per_machine`, one worker on each machine gets the cores
    of all the slots taken there. `on_message(rank, message)` runs in the calling thread for each
    `worker.tell` and `worker.ask`. BLAS and OpenMP get `threads` threads, by default the worker's
    share of the cores.

    The first worker to raise, die, pass `worker_memory` bytes, or go `timeout` seconds without a
    message or an `Activity` that advances, ends the run with a `WorkerError`.
    """
    engine = engine_for(cluster)
    count = _count_workers(engine, slots(cluster) if workers is None else workers)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    parcel = wrap_code(function, "The function")
    with take_seats(engine, count, max(timeout or 600, 60)) as seats:
        placed = assign_places(seats, per_machine)
        health = [Health(place.rank, place.host) for _, place in placed]
        team = _Team([seat for seat, _ in placed], health, function, on_message, worker_memory)
        for seat, place in placed:
            with contextlib.suppress(OSError):
                settings = _environment(place, threads) | dict(environment or {})
                seat.control.send((settings, place.gpu))
        for _, place in placed:
            team.send(place.rank, wrap(place), parcel)
        del parcel
        return team.serve(timeout)


def _count_workers(engine: Engine, workers: int) -> int:
    room = engine.slots()
    if room == 0:
        raise InputError(f"The {engine.name} cluster has no workers. Start some first.")
    count = whole_number("workers", workers, 1)
    if room is not None and count > room:
        raise InputError(
            f"workers={count}, but the {engine.name} cluster has {room} "
            f"slot{'s' if room > 1 else ''}, and all workers must run at once.\n"
            f"Use workers={room}, or add slots to the cluster."
        )
    return count


def _environment(place: Placement, threads: int | None) -> dict[str, str]:
    count = str(threads or os.environ.get("OMP_NUM_THREADS") or place.cores)
    return dict.fromkeys(_THREAD_SETTINGS, count) | memory_as_needed()


@dataclass
class _Team:
    """The workers of one run, by rank, as the driver sees them."""

    _seats: list[Seat]
    _health: list[Health]
    _function: object
    _on_message: OnMessage
    _budget: int | None
    _by_value: dict[int, set[str]] = field(default_factory=dict)
    _shared: dict[int, object] = field(default_factory=dict)
    _results: dict[int, Any] = field(default_factory=dict)
    # Runs only while listening, so that a slow `on_message` never looks like a stalled worker.
    _clock: float = 0.0

    def serve(self, timeout: float | None) -> list[Any]:
        while len(self._results) < len(self._seats):
            began = time.monotonic()
            speaking = self._speaking(PULSE_SECONDS)
            self._clock += min(time.monotonic() - began, PULSE_SECONDS)
            for rank in speaking:
                self._handle(rank, *self._receive(rank))
            if timeout:
                check_for_stall(self._working(), self._clock, timeout)
        deadline = time.monotonic() + _EXIT_SECONDS  # for their exit handlers
        for seat in self._seats:
            seat.exit_code(max(deadline - time.monotonic(), 0.01))
        return [self._results[rank] for rank in range(len(self._seats))]

    def send(self, rank: int, *parcels: Parcel) -> None:
        with contextlib.suppress(OSError):  # a worker that has gone is reported on receiving
            for parcel in parcels:
                self._seats[rank].line.send_parcel(parcel)

    def _working(self) -> list[Health]:
        return [health for health in self._health if health.rank not in self._results]

    def _speaking(self, seconds: float) -> list[int]:
        ranks = {self._seats[health.rank].line: health.rank for health in self._working()}
        return [ranks[line] for line in readable(ranks, seconds)]

    def _receive(self, rank: int) -> tuple[str, Any]:
        try:
            kind, body = self._seats[rank].line.receive()
        except EOFError:
            raise self._health[rank].died(self._seats[rank].exit_code(_EXIT_SECONDS)) from None
        return kind, body

    def _handle(self, rank: int, kind: str, body: Any) -> None:
        health = self._health[rank]
        if kind == "pulse":
            health.note(body, self._clock)
            if self._budget and body.peak_memory > self._budget:
                raise health.over_budget(self._budget)
            return
        health.moved = self._clock
        if kind == "tell":
            self._on_message(rank, body)
        elif kind == "ask":
            self.send(rank, wrap(self._on_message(rank, body)))
        elif kind == "share":
            self._share(rank, body)
        elif kind == "missing":
            self._send_again(rank, *body)
        elif kind == "result":
            self._results[rank] = body
        else:
            self._fail(rank, *body)

    def _share(self, rank: int, value: object) -> None:
        self._shared[rank] = value
        if len(self._shared) == len(self._seats):
            values = wrap([self._shared.pop(other) for other in range(len(self._seats))])
            for other in range(len(self._seats)):
                self.send(other, values)

    def _send_again(self, rank: int, package: str, *importers: str) -> None:
        """Send along the code of a module that a worker can't import, if it is the user's own."""
        by_value = self._by_value.setdefault(rank, set())
        wanted = {package, *filter(is_users_own, importers)}
        if wanted <= by_value or not is_users_own(package):
            self.send(rank, wrap(False))
        else:
            by_value.update(wanted)
            self.send(rank, wrap(True), wrap_code(self._function, "The function", by_value))

    def _fail(self, rank: int, failure: Failure, peak_memory: int) -> None:
        """Raise a worker's error, unless it only followed from another worker's death."""
        time.sleep(0.1)
        deadline = time.monotonic() + 1
        while (speaking := self._speaking(0)) and time.monotonic() < deadline:
            for other in speaking:
                kind, body = self._receive(other)
                if kind == "result":
                    self._results[other] = body
        raise self._health[rank].raised(failure, peak_memory)
