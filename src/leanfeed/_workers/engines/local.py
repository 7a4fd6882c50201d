"""Workers on this machine: each keeper is a thread of the driver."""

from concurrent.futures import ThreadPoolExecutor

from leanfeed._workers.engines.base import Keep, Tasks


class LocalEngine:
    name = "local"

    def slots(self) -> None:
        return None

    def driver_host(self) -> str:
        return "127.0.0.1"

    def start(self, keep: Keep, count: int) -> Tasks:
        return _Threads(keep, count)


class _Threads:
    def __init__(self, keep: Keep, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, "leanfeed-keeper")
        self._futures = [self._pool.submit(keep, index) for index in range(count)]

    def failure(self) -> str | None:
        errors = (future.exception() for future in self._futures if future.done())
        return next((str(error) for error in errors if error), None)

    def stop(self) -> None:
        self._pool.shutdown()
