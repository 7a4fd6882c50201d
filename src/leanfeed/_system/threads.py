"""Threads that never keep the process, or a Ctrl-C, waiting."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_GRACE_SECONDS = 1.0


class Threads:
    """Like `ThreadPoolExecutor`, but with daemons: that one would join a hung `map` at exit."""

    def __init__(self, name: str, count: int) -> None:
        self._name = name
        self._count = count
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.closed = False

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        if self.closed:
            future.cancel()
            return future
        if len(self._threads) < self._count:
            thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)
        self._tasks.put((future, task))
        return future

    def close(self) -> None:
        """Drop the tasks that haven't started, and wait a moment for those that have."""
        self.closed = True
        for _ in range(self._count):
            self._tasks.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():  # a collection may close us from within
                thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        while item := self._tasks.get():
            future, task = item
            try:
                if self.closed:
                    future.cancel()
                else:
                    future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
            del item, future, task  # an idle thread mustn't hold on to buffers
