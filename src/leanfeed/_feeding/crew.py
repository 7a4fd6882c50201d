"""Processes that finish batches, for functions that hold the GIL or draw from global generators."""

import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from queue import SimpleQueue
from typing import NoReturn

import psutil

from leanfeed._errors import WorkerError
from leanfeed._feeding.finishing import Finisher, Unfinished
from leanfeed._schema import Batch
from leanfeed._workers.channel import Channel
from leanfeed._workers.failures import Failure
from leanfeed._workers.sending import wrap_by_name, wrap_code

_START = "import sys; from leanfeed._feeding.crew import serve_afresh; serve_afresh(*sys.argv[1:])"
_SOCKET_BYTES = 1 << 20


class Crew:
    """Start it before any thread of the pass. Any thread may then `finish` a step on it."""

    def __init__(self, finisher: Finisher, count: int, forks: bool) -> None:
        self._owner = os.getpid()
        self._members: list[tuple[psutil.Process, Channel]] = []
        self._idle: SimpleQueue[tuple[psutil.Process, Channel]] = SimpleQueue()
        try:
            for _ in range(count):
                self._start(finisher, forks)
        except BaseException:
            self.close()
            raise

    def finish(self, step: Unfinished) -> Batch:
        process, channel = member = self._idle.get()
        try:
            channel.send_parcel(wrap_by_name(step))
            answer: Batch | Failure = channel.receive()
        except (EOFError, OSError):
            raise _lost(process, step) from None
        finally:
            self._idle.put(member)
        if isinstance(answer, Failure):
            raise answer.error("A worker of the feed", noted="In a worker of the feed")
        return answer

    def close(self) -> None:
        if os.getpid() != self._owner:  # a fork has copied this, but they aren't its to end
            return
        for process, channel in self._members:
            with contextlib.suppress(psutil.Error):
                process.kill()
                process.wait()
            channel.close()

    def _start(self, finisher: Finisher, forks: bool) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            if not forks:
                command = [sys.executable, "-c", _START, str(theirs.fileno()), str(self._owner)]
                process = psutil.Popen(
                    command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
                )
            elif child := os.fork():
                process = psutil.Process(child)
            else:
                _serve(Channel(theirs), self._owner, finisher)
        channel = Channel(ours)
        self._members.append((process, channel))
        if not forks:
            channel.send(sys.path)
            channel.send_parcel(wrap_code(finisher, "The function of the rows"))
        self._idle.put((process, channel))


def serve_afresh(descriptor: str, parent: str) -> NoReturn:
    channel = Channel(socket.socket(fileno=int(descriptor)))
    sys.path[:] = channel.receive()
    _serve(channel, int(parent), channel.receive())


def _serve(channel: Channel, parent: int, finisher: Finisher) -> NoReturn:
    try:
        gc.freeze()  # a collection would copy the pages of all the parent's objects
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and ends us
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=_outlive_no_parent, args=(parent,), daemon=True).start()
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # OpenMP's threads don't survive a fork
        while True:
            step = channel.receive()
            try:
                answer = wrap_by_name(finisher.finish(step))
            except BaseException as error:
                answer = wrap_by_name(Failure.of(error))
            channel.send_parcel(answer)
            del step, answer
    finally:
        os._exit(0)


def _outlive_no_parent(parent: int) -> None:
    # Linux's signal for this would come when the thread that forked ends, not its process.
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _lost(process: psutil.Process, step: Unfinished) -> WorkerError:
    how = "ended"
    with contextlib.suppress(psutil.Error):
        if (code := process.wait(2)) is not None:
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
    return WorkerError(
        f"A worker of the feed {how} while it made the batch of step {step.step:,}.\n"
        "SIGKILL often means that memory ran out. Pass workers=0 to run the function here."
    )
