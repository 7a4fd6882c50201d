"""The thread that reports to the watcher, and does what the watcher asks in reply."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import json
import os
import signal
import socket
import struct
import sys
import time
from collections import deque
from typing import Any

from . import frames, heap, marks
from .collector import collector_seconds
from .tracing import Trace

ADDRESS = "LEANFEED_WATCHER"
INTERVAL = 0.2
_ONE_SECOND = struct.pack("ll", 1, 0)

_running: list[Probe] = []


class Probe:
    """Reports to the watcher that listens on the Unix socket at `address`."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._requests: dict[str, Any] = {}
        self._trace: Trace | None = None
        self._turn = _thread.allocate_lock()
        self._overslept = deque([0.0, 0.0], maxlen=10)  # for want of the GIL

    def start(self) -> None:
        """Begin reporting, on a thread that `threading` doesn't list and exit doesn't wait for."""
        _running.append(self)
        marks.attach()
        _thread.start_new_thread(self._run, ())

    def stop(self, error: BaseException | None = None) -> None:
        """Send a last report. `error` is the exception that ended the job, if one did."""
        if self not in _running:
            return
        _running.remove(self)
        if self._turn.acquire(timeout=2):
            with contextlib.suppress(Exception):
                self._report(last=True, out_of_memory=ran_out_of_memory(error))
            self._turn.release()
        if not _running:
            marks.detach()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the job's
        while True:
            with self._turn:
                if self not in _running:
                    break
                try:
                    self._report()
                except (FileNotFoundError, ConnectionRefusedError):
                    break  # the watcher is gone
                except Exception:
                    self._requests = {}
            due = time.monotonic() + INTERVAL
            time.sleep(INTERVAL)
            if self._trace is None:
                self._overslept.append(time.monotonic() - due)
        self._drop_trace()

    def _report(self, last: bool = False, out_of_memory: str | None = None) -> None:
        stacks = frames.current()
        report: dict[str, Any] = {"pid": os.getpid(), "last": last, "out_of_memory": out_of_memory}
        report.update(frames.position(stacks), **marks.progress(stacks))
        report.update(self._answers(stacks, last), gc_seconds=collector_seconds())
        del stacks  # frames keep their variables alive
        self._requests = self._exchange(report)

    def _answers(self, stacks: frames.Stacks, last: bool) -> dict[str, object]:
        answers: dict[str, object] = {}
        frames.refresh_variables(stacks)
        if "stacks" in self._requests:
            answers["stacks"] = frames.describe(stacks)
            answers["variables"] = frames.digest_variables(stacks)
        if "holdings" in self._requests:
            answers["holdings"] = heap.holdings(stacks)
        if "trace" in self._requests and self._trace is None and not last:
            asked = self._requests["trace"], self._requests["allowance"]
            # The longest wait may have been the system's doing.
            self._trace = Trace(*asked, sorted(self._overslept)[-2], stacks)
        elif self._trace is not None:
            result = None
            try:
                result = self._trace.advance(stacks, last)
            except Exception:
                self._drop_trace()
            if result is not None:
                answers["trace"] = result
                self._drop_trace()
        answers["slowed"] = self._trace is not None and self._trace.is_slowing
        return answers

    def _drop_trace(self) -> None:
        trace = self._trace
        self._trace = None
        if trace is not None:
            trace.close()

    def _exchange(self, report: dict[str, Any]) -> dict[str, Any]:
        # A connection for each report leaves no descriptor for the job to close or inherit.
        with socket.socket(socket.AF_UNIX) as link:
            # The kernel's own timeouts: Python's would take the GIL twice as often.
            link.setblocking(True)
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                link.setsockopt(socket.SOL_SOCKET, option, _ONE_SECOND)
            link.connect(self._address)
            link.sendall(json.dumps(report, default=str).encode() + b"\n")
            return dict(json.loads(link.recv(4096)))


def ran_out_of_memory(error: BaseException | None) -> str | None:
    """The text of an exception that says that an allocation failed."""
    if error is None or type(error).__name__ == "BudgetError":
        return None
    name = type(error).__name__
    with contextlib.suppress(Exception):
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            return f"{name}: {error}"[:300].rstrip(": ")
    return None


def _stop_all() -> None:
    for probe in list(_running):
        probe.stop(getattr(sys, "last_value", None))


def _restart_after_fork() -> None:
    inherited = list(_running)
    _running[:] = []
    with contextlib.suppress(Exception):
        marks.forget()
        for probe in inherited:
            probe._drop_trace()
            Probe(probe._address).start()


atexit.register(_stop_all)
os.register_at_fork(after_in_child=_restart_after_fork)
