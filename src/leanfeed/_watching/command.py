"""`leanfeed watch`: running a command under a watcher, or examining a running process."""

import contextlib
import math
import os
import resource
import shlex
import signal
import subprocess
import threading
from collections.abc import Sequence
from typing import NoReturn

import psutil

from leanfeed._errors import InputError, quote
from leanfeed._system.processes import read_memory
from leanfeed._watching.channel import probe_environment
from leanfeed._watching.options import DEFAULT_STALL, File, Options, check_options, check_seconds
from leanfeed._watching.watcher import Watcher, print_to_stderr

_STALL_WITH_PID = 10.0
_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")


def watch_command(
    command: Sequence[str],
    pid: int | None,
    *,
    report: File,
    json: File,
    stall: float | None,
    duration: float | None,
) -> None:
    """Watch a command and end as it did, or examine the process `pid`."""
    if bool(command) == (pid is not None):
        raise InputError(
            "Give either a command, as in: leanfeed watch -- python train.py\n"
            "or a running process, as in: leanfeed watch --pid 1234"
        )
    if pid is not None:
        options = check_options(report, json, _STALL_WITH_PID if stall is None else stall)
        _examine(
            pid, options, math.inf if duration is None else check_seconds("duration", duration)
        )
    elif duration is not None:
        raise InputError("--duration goes with --pid. A command is watched until it ends.")
    else:
        options = check_options(report, json, DEFAULT_STALL if stall is None else stall)
        _exit_like(_run(command, options))


def _run(command: Sequence[str], options: Options) -> int:
    """Run a command with this process's input and output, and return its exit status.

    The status is negative for a signal, and 127 or 126 where the command can't be started.
    """
    try:
        watcher = Watcher(shlex.join(command), options)
    except OSError as error:
        print_to_stderr(f"leanfeed watch: can't watch, so the job runs unwatched: {error!r}")
        os.execvp(command[0], list(command))
    relay = _SignalRelay()
    try:
        environment = os.environ | probe_environment(watcher.channel.address)
        job = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        watcher.channel.close()
        relay.close()
        print_to_stderr(f"error: can't run {quote(command[0])}: {error.strerror}.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    relay.pass_on_to(job)
    # This thread only waits, so that nothing in the watcher can hold up a signal.
    following = threading.Thread(
        target=watcher.follow, args=(job.pid, lambda: job.returncode is not None), daemon=True
    )
    following.start()
    status = job.wait()
    following.join()
    watcher.finish(status)
    relay.close()
    return status


def _examine(pid: int, options: Options, seconds: float) -> None:
    """Watch a running process until it ends or hangs, for at most `seconds`, or until Ctrl-C."""
    try:
        command = shlex.join(psutil.Process(pid).cmdline()) if read_memory(pid) else None
    except psutil.Error:
        command = None
    if command is None:
        raise InputError(f"No process {pid} is running that can be read. Check the number with ps.")
    watcher = Watcher(command, options)
    watcher.job.offers_probes = False
    interrupted = stop_on_signals()

    def is_done() -> bool:
        hung = any(found["kind"] == "stall" for found in watcher.findings.all())
        return hung or watcher.job.now >= seconds or interrupted.is_set()

    watcher.follow(pid, is_done)
    watcher.finish()


def stop_on_signals() -> threading.Event:
    """An event that is set when this process is asked to end."""
    event = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: event.set())
    return event


def _exit_like(status: int) -> NoReturn:
    """End this process the way that the job ended."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise SystemExit(status if status >= 0 else 128 - status)


class _SignalRelay:
    """Passes each signal on to the job exactly once.

    The job shares this process's group, so it already has a signal that was sent to the group, as
    Ctrl-C is. An idle witness in the same group tells the two cases apart, by dying or not.
    """

    def __init__(self) -> None:
        self._job: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._witness = _start_witness()
        for name in _PASSED_ON:
            number = signal.Signals[name]
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup's choice holds for the job
                signal.signal(number, self._receive)

    def pass_on_to(self, job: subprocess.Popen[bytes]) -> None:
        self._job = job
        for number in self._early:
            job.send_signal(number)

    def close(self) -> None:
        if self._witness is not None:
            self._witness.communicate()

    def _receive(self, number: int, frame: object) -> None:
        job = self._job
        if job is None:
            self._early.append(number)
            return
        with contextlib.suppress(OSError):
            reached_job = self._reached_the_group(number) and os.getpgid(job.pid) == os.getpgrp()
            if not reached_job and job.returncode is None:
                os.kill(job.pid, number)

    def _reached_the_group(self, number: int) -> bool:
        witness = self._witness
        self._witness = _start_witness()
        if witness is None:
            return False
        witness.communicate()  # this ends it, unless a signal came first
        return witness.returncode == -number


def _start_witness() -> subprocess.Popen[bytes] | None:
    with contextlib.suppress(OSError):
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, cwd="/")
    return None
