"""Threads that never keep the process, or a Ctrl-C, waiting."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from leanfeed._system.tuning import drop_end_of_heap

T = TypeVar("T")


class Threads:
    """Like `ThreadPoolExecutor`, but with daemons: that one would join a hung task at exit.

    Each thread first calls `prepare`, and `pause` after each task. With `idle_seconds` it ends
    after that long without a task, so that the pool needn't be closed. Leaving a `with` block waits
    for the tasks that have begun.
    """

    def __init__(
        self,
        name: str,
        count: int,
        prepare: Callable[[], object] = lambda: None,
        idle_seconds: float | None = None,
        pause: Callable[[], object] = lambda: None,
    ) -> None:
        self._name = name
        self._count = count
        self._prepare = prepare
        self._idle_seconds = idle_seconds
        self._pause = pause
        self.closed = False
        self._tidies = False
        self.forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close(grace_seconds=None, tidy=True)

    def forget(self) -> None:
        """Start afresh, as the child of a fork must: the threads stayed with its parent."""
        self.lock = threading.RLock()  # a caller may hold it, to submit several tasks as one
        self._threads: list[threading.Thread] = []
        self._tasks: deque[tuple[Future[Any], Callable[[], object]]] = deque()
        self._calls: SimpleQueue[bool] = SimpleQueue()  # True for each task, False to end

    def submit(self, task: Callable[[], T], urgent: bool = False) -> Future[T]:
        """Run `task` after those that are waiting, or before them if it is `urgent`."""
        future: Future[T] = Future()
        with self.lock:
            if self.closed:
                future.cancel()
                return future
            if len(self._threads) < self._count:
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
            if urgent:
                self._tasks.appendleft((future, task))
            else:
                self._tasks.append((future, task))
            self._calls.put(True)
        if self.closed:  # meanwhile, so that no thread may be left to do this
            future.cancel()
        return future

    def close(self, grace_seconds: float | None = 1.0, tidy: bool = False) -> None:
        """Cancel the tasks that haven't begun, and wait for the others, without end if `None`.

        Threads that held much should `tidy` their heaps, which takes half a millisecond. The next
        ones to do their work may get other heaps of glibc's, and would add to what is left.
        """
        self._tidies = tidy
        self.closed = True
        for _ in range(self._count):
            self._calls.put(False)
        deadline = None if grace_seconds is None else time.monotonic() + grace_seconds
        for thread in list(self._threads):
            if thread is not threading.current_thread():  # a collection may close us from within
                thread.join(deadline and max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        self._prepare()
        while self._is_called():
            future, task = self._tasks.popleft()
            if self.closed:
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task())
                except BaseException as error:
                    future.set_exception(error)
            del future, task  # an idle thread mustn't hold on to buffers
            self._pause()
        if self._tidies:
            drop_end_of_heap()

    def _is_called(self) -> bool:
        while True:
            try:
                return self._calls.get(timeout=self._idle_seconds)
            except Empty:
                with self.lock:
                    if self._calls.empty():
                        self._threads.remove(threading.current_thread())
                        return False
