"""A forked process that runs tasks and measures them.

A fork shares the interpreter, the libraries and the user's data with its parent, so it costs a few
megabytes where a fresh process costs over a hundred. Unlike a thread it can crash alone, be
measured and stopped alone, and has random generators of its own.
"""

import contextlib
import gc
import mmap
import os
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from leanfeed._system import MB, memory, pages
from leanfeed._system.processes import wait_for_death_of
from leanfeed._system.tuning import drop_end_of_heap, take_long_turns, trim
from leanfeed._workers.channel import Channel
from leanfeed._workers.failures import Failure
from leanfeed._workers.sending import dumps, unwrap
from leanfeed._workers.worker import flush_output
from leanfeed.search._scheduling.shared import Shared, close_inherited, read

Task = Callable[[Any, Any, Shared | None], object]  # (context, input, where its output goes)
Prepare = Callable[[], AbstractContextManager[object]]

OVERHEAD = 12 * MB  # pages that a worker copies from its parent, until it has measured them
LEAST_FOR_A_WORKER = OVERHEAD + 20 * MB  # with room to read rows and to fit something small
BATCH_SECONDS = 0.05
_parents_ends: "weakref.WeakSet[Channel]" = weakref.WeakSet()


@dataclass
class TaskResult:
    """What became of one task. `peak` is the bytes that its worker held beside its input."""

    value: Any = None
    failure: Failure | None = None
    peak: int = 0
    seconds: float = 0.0
    warnings: list[tuple[str, type[Warning], str, int]] = field(default_factory=list)


class ForkedWorker:
    """The parent's handle on a worker."""

    def __init__(self, context: object, prepare: Prepare) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        _parents_ends.add(self._channel)
        self.overhead = OVERHEAD
        self._grown = 0
        parent = os.getpid()
        self._inherited = memoryview(mmap.mmap(-1, 8)).cast("q")  # the worker corrects it
        self._inherited[0] = memory.private_resident()
        flush_output()
        with theirs, _interrupts_held(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork")  # `can_fork_here` has found it safe
            self.pid = os.fork()
            if self.pid == 0:
                _become_worker(
                    _TaskLoop(Channel(theirs), context, prepare, self._inherited), parent
                )

    def fileno(self) -> int:
        return self._channel.fileno()

    def held(self) -> int:
        """The bytes that this worker adds to the machine, apart from shared files.

        Where it can't be read, as once it has died, the last reading stands.
        """
        if (private := memory.private_bytes(self.pid)) is not None:
            self._grown = max(private - self._inherited[0], 0)
        return self._grown + self.overhead

    def send(self, tasks: list[Task], source: Shared | None, output: Shared | None) -> None:
        message = (tasks, source is not None, output is not None)
        descriptors = [shared.descriptor for shared in (source, output) if shared]
        with contextlib.suppress(ConnectionError):  # `receive` will tell of its death
            self._channel.send_parcel([dumps(message)], descriptors)

    def receive(self) -> list[TaskResult] | None:
        """Outcomes of the first few of the tasks sent, or None if the worker has died."""
        try:
            outcomes, self.overhead = self._channel.receive()
        except EOFError:
            return None
        return list(outcomes)

    def has_died(self) -> bool:
        try:
            return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:  # the caller's program reaps all its children itself
            return True
        except AttributeError:  # macOS before Python 3.13
            return False

    def end(self) -> str:
        """Kill the worker if it still lives, and say how it ended."""
        code = -signal.SIGKILL.value
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._channel.close()
        return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"


@dataclass
class _TaskLoop:
    """The worker's own side."""

    _channel: Channel
    _context: object
    _prepare: Prepare
    _inherited: memoryview
    _overhead: int = OVERHEAD
    _measure_at: float = 0.1  # seconds of processor time, which a fork counts from 0
    _mapped: tuple[int, mmap.mmap] | None = None

    def serve(self) -> NoReturn:
        try:
            # Writing to an inherited free page copies it, and resident memory wouldn't show that.
            trim()
            drop_end_of_heap()
            self._inherited[0] = memory.private_resident()
            with self._prepare():
                while True:
                    self._answer()
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException as error:
            if isinstance(error, SystemExit) and isinstance(error.code, int):
                os._exit(error.code)
            traceback.print_exc()
            flush_output()
            os._exit(1)

    def _answer(self) -> None:
        parcel, descriptors = self._channel.receive_parcel()
        tasks, has_source, has_output = unwrap(parcel)
        del parcel
        source = Shared(descriptors[0]) if has_source else None
        output = Shared(descriptors[-1]) if has_output else None
        outcomes = []
        deadline = time.perf_counter() + BATCH_SECONDS
        for task in tasks:
            outcomes.append(self._attempt(task, source, output))
            if time.perf_counter() > deadline:
                break
        for shared in filter(None, (source, output)):
            shared.close()
        self._tidy(max(outcome.peak for outcome in outcomes))
        self._channel.send_parcel([dumps((outcomes, self._overhead))])

    def _attempt(self, task: Task, source: Shared | None, output: Shared | None) -> TaskResult:
        outcome = TaskResult()
        started = time.perf_counter()
        given = self._open(source)
        memory.reset_peak()
        with warnings.catch_warnings(record=True) as caught:
            try:
                outcome.value = task(self._context, given, output)
            except (Exception, KeyboardInterrupt) as error:
                outcome.failure = Failure.of(error)
        outcome.peak = max(memory.private_peak() - self._inherited[0], 0) + self._overhead
        outcome.warnings = [(str(w.message), w.category, w.filename, w.lineno) for w in caught]
        outcome.seconds = time.perf_counter() - started
        return outcome

    def _open(self, source: Shared | None) -> object:
        """A task's input. It stays mapped between tasks, unless one has written to it."""
        if source is None:
            self._mapped = None
            return None
        inode = os.fstat(source.descriptor).st_ino
        last = self._mapped
        if last is None or last[0] != inode or not pages.is_unwritten(last[1]):
            self._mapped = last = (inode, source.map())
        return read(last[1])

    def _tidy(self, peak: int) -> None:
        flush_output()
        if peak > self._overhead + 16 * MB:
            gc.collect()
            trim()
            drop_end_of_heap()
        if time.process_time() > self._measure_at:  # a slow reading, so ever more rarely
            self._measure_at = 2 * time.process_time()
            grown = memory.private_resident() - self._inherited[0]
            self._mapped = None  # its pages would count as this worker's, if no other has them
            if (unshared := memory.unshared_bytes()) is not None:
                self._overhead = max(unshared - max(grown, 0), OVERHEAD)


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """Ctrl-C just after a fork would otherwise leave two processes running the caller's code."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _become_worker(server: _TaskLoop, parent: int) -> NoReturn:
    try:
        gc.freeze()  # a collection would write to, and so copy, every page of inherited objects
        take_long_turns()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        close_inherited()
        for end in list(_parents_ends):
            end.close()
        for name in ("stdout", "stderr"):  # a progress bar's lock may have been held at the fork
            stream = getattr(sys, name)
            setattr(sys, name, getattr(stream, "rich_proxied_file", stream))
        # OpenMP keeps a pool for each thread that uses it, and the forking thread's pool has lost
        # its threads: using it would hang. A new thread gets a new pool.
        threading.Thread(target=server.serve, daemon=True).start()
        wait_for_death_of(parent)
    finally:
        os._exit(1)
