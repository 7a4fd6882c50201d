"""A forked process that runs tasks and measures them.

A fork shares the interpreter, the libraries and the user's data with its parent, so it costs a few
megabytes where a fresh process costs over a hundred. Unlike a thread it can crash alone, be
measured and stopped alone, and has random generators of its own.
"""

import contextlib
import gc
import mmap
import os
import pickle
import signal
import socket
import struct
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

from leanfeed._errors import WorkerError
from leanfeed._system import MB, forks
from leanfeed.search._scheduling.shared import Shared, close_inherited, dumps, read

Run = Callable[[Any, Any, Shared | None], Any]  # (task, its input, where its output goes)
Prepare = Callable[[], AbstractContextManager[object]]

OVERHEAD = 12 * MB  # pages that a worker copies from its parent, until it has measured them
LEAST_FOR_A_WORKER = OVERHEAD + 20 * MB  # with room to read rows and to fit something small
BATCH_SECONDS = 0.05
_HEADER = struct.Struct("q??")  # the message's length, and whether an input and an output follow
_parents_ends: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


@dataclass
class Outcome:
    """What became of one task. `peak` is the bytes that its worker held beside its input."""

    value: Any = None
    error: BaseException | None = None
    peak: int = 0
    seconds: float = 0.0
    warnings: list[tuple[str, type[Warning], str, int]] = field(default_factory=list)


class Worker:
    """The parent's handle on a worker."""

    def __init__(self, run: Run, prepare: Prepare) -> None:
        self.socket, theirs = socket.socketpair()
        _parents_ends.add(self.socket)
        self.overhead = OVERHEAD
        parent = os.getpid()
        self._inherited = memoryview(mmap.mmap(-1, 8)).cast("q")  # the worker corrects it
        self._inherited[0] = forks.private_bytes(parent)
        _flush_output()
        with theirs, _interrupts_held(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork")  # `_forking` has checked that it is safe
            self.pid = os.fork()
            if self.pid == 0:
                _become_worker(_Server(theirs, run, prepare, self._inherited), parent)

    def held(self) -> int:
        """The bytes that this worker adds to the machine now, apart from shared files."""
        return max(forks.private_bytes(self.pid) - self._inherited[0], 0) + self.overhead

    def send(self, tasks: list[Any], source: Shared | None, output: Shared | None) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will tell of its death
            _send(self.socket, tasks, source, output)

    def receive(self) -> list[Outcome] | None:
        """Outcomes of the first few of the tasks sent, or None if the worker has died."""
        try:
            (outcomes, self.overhead), _, _ = _receive(self.socket)
        except (EOFError, ConnectionError):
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
        self.socket.close()
        return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"


class _Server:
    """The worker's own side."""

    def __init__(
        self, channel: socket.socket, run: Run, prepare: Prepare, inherited: memoryview
    ) -> None:
        self._channel = channel
        self._run = run
        self._prepare = prepare
        self._inherited = inherited
        self._overhead = OVERHEAD
        self._measure_at = time.process_time() + 0.1
        self._mapped: tuple[int, mmap.mmap] | None = None

    def serve(self) -> NoReturn:
        try:
            # Writing to an inherited free page copies it, and resident memory wouldn't show that.
            forks.drop_spare_heap()
            self._inherited[0] = forks.private_bytes(os.getpid())
            with self._prepare():
                while True:
                    self._answer(*_receive(self._channel))
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException as error:
            if isinstance(error, SystemExit) and isinstance(error.code, int):
                os._exit(error.code)
            traceback.print_exc()
            _flush_output()
            os._exit(1)

    def _answer(self, tasks: list[Any], source: Shared | None, output: Shared | None) -> None:
        outcomes = []
        deadline = time.perf_counter() + BATCH_SECONDS
        for task in tasks:
            outcomes.append(self._attempt(task, source, output))
            if time.perf_counter() > deadline:
                break
        for shared in filter(None, (source, output)):
            shared.close()
        self._tidy(max(outcome.peak for outcome in outcomes))
        _send(self._channel, (outcomes, self._overhead))

    def _attempt(self, task: Any, source: Shared | None, output: Shared | None) -> Outcome:
        outcome = Outcome()
        started = time.perf_counter()
        given = self._open(source)
        forks.reset_peak()
        with warnings.catch_warnings(record=True) as caught:
            try:
                outcome.value = self._run(task, given, output)
            except (Exception, KeyboardInterrupt) as error:
                outcome.error = _sendable(error)
        outcome.peak = max(forks.private_peak() - self._inherited[0], 0) + self._overhead
        outcome.warnings = [(str(w.message), w.category, w.filename, w.lineno) for w in caught]
        outcome.seconds = time.perf_counter() - started
        return outcome

    def _open(self, source: Shared | None) -> Any:
        """A task's input. It stays mapped between tasks, unless one has written to it."""
        if source is None:
            self._mapped = None
            return None
        inode = os.fstat(source.descriptor).st_ino
        last = self._mapped
        if last is None or last[0] != inode or not forks.is_unwritten(last[1]):
            self._mapped = last = (inode, source.map())
        return read(last[1])

    def _tidy(self, peak: int) -> None:
        _flush_output()
        if peak > self._overhead + 16 * MB:
            gc.collect()
            forks.drop_spare_heap()
        if time.process_time() > self._measure_at:  # a slow reading, so ever more rarely
            self._measure_at = 2 * time.process_time()
            grown = forks.private_bytes(os.getpid()) - self._inherited[0]
            self._mapped = None  # its pages would count as this worker's, if no other has them
            self._overhead = max(forks.unshared_bytes() - max(grown, 0), OVERHEAD)


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """Ctrl-C just after a fork would otherwise leave two processes running the caller's code."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _become_worker(server: _Server, parent: int) -> NoReturn:
    try:
        gc.freeze()  # a collection would write to, and so copy, every page of inherited objects
        forks.take_long_turns()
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
        forks.wait_for_death_of(parent)
    finally:
        os._exit(1)


def _sendable(error: BaseException) -> BaseException:
    """The error with its traceback as a note, or a stand-in if it can't cross to the parent."""
    details = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(dumps(error))
    except Exception:
        return WorkerError(f"A fit raised an error:\n{details}", traceback=details)
    copy.add_note(f"In a worker of the search:\n{details}")
    return copy.with_traceback(None)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _send(
    channel: socket.socket,
    message: object,
    source: Shared | None = None,
    output: Shared | None = None,
) -> None:
    body = dumps(message)
    header = _HEADER.pack(len(body), source is not None, output is not None)
    descriptors = [shared.descriptor for shared in (source, output) if shared]
    sent = socket.send_fds(channel, [header, body], descriptors)
    if sent < len(header) + len(body):
        channel.sendall(memoryview(body)[sent - len(header) :])


def _receive(channel: socket.socket) -> tuple[Any, Shared | None, Shared | None]:
    header, descriptors, _, _ = socket.recv_fds(channel, _HEADER.size, 2)
    if len(header) < _HEADER.size:
        raise EOFError
    length, has_source, has_output = _HEADER.unpack(header)
    body = bytearray(length)
    rest = memoryview(body)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    source = Shared(descriptors[0]) if has_source else None
    output = Shared(descriptors[-1]) if has_output else None
    return pickle.loads(body), source, output
