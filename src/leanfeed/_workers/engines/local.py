"""Workers on this machine: each keeper is a thread of the driver."""

from collections.abc import Callable, Sequence
from functools import partial

from leanfeed._system.threads import Threads
from leanfeed._workers.engines.base import Keep, T, Tasks


class LocalEngine:
    name = "local"

    def slots(self) -> None:
        return None

    def driver_host(self) -> str:
        return "127.0.0.1"

    def start(self, keep: Keep, count: int) -> Tasks:
        return _Keepers(keep, count)

    def map(self, function: Callable[[T], bytes], items: Sequence[T]) -> list[bytes]:
        return list(map(function, items))


class _Keepers:
    def __init__(self, keep: Keep, count: int) -> None:
        self._pool = Threads("leanfeed-keeper", count)
        self._futures = [self._pool.submit(partial(keep, index)) for index in range(count)]

    def failure(self) -> str | None:
        errors = (future.exception() for future in self._futures if future.done())
        return next((str(error) for error in errors if error), None)

    def stop(self) -> None:
        self._pool.close(grace_seconds=None)
