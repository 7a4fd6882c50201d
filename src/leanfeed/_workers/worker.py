"""The worker's side of a run: its process, its pulse, and its line to the driver."""

import contextlib
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from leanfeed._errors import StoreError
from leanfeed._progress import activities
from leanfeed._system import few_collections, peak_resident
from leanfeed._workers.channel import Channel
from leanfeed._workers.failures import Failure
from leanfeed._workers.health import Pulse
from leanfeed._workers.sending import unwrap

PULSE_SECONDS = 0.25
_WAITING_IN = (Channel.__module__, "torch.distributed")


@dataclass(frozen=True)
class Placement:
    """Where a worker stands. `address` is its machine's, on the network that reaches the driver."""

    rank: int
    world_size: int
    local_rank: int
    host: str
    address: str
    cores: int
    gpu: str | None


class Worker:
    """What the function given to `run` is called with. Any thread may use it."""

    def __init__(self, place: Placement, line: Channel) -> None:
        self.place = place
        self.rank = place.rank
        self.world_size = place.world_size
        self._line = line
        self._asking = threading.Lock()

    def tell(self, message: object) -> None:
        """Pass a message to the driver's `on_message`, without waiting for it."""
        self._line.send(("tell", message))

    def ask(self, message: object) -> Any:
        """Pass a message to the driver's `on_message`, and return what that returns."""
        return self._request("ask", message)

    def share(self, value: object) -> list[Any]:
        """Wait until every worker has called this, and return their values by rank."""
        return list(self._request("share", value))

    def _request(self, kind: str, body: object) -> Any:
        with self._asking:
            self._line.send((kind, body))
            return self._line.receive()


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    line = Channel(socket.socket(fileno=descriptor))
    line.send(("pulse", Pulse(peak_resident())))  # so that even the earliest death has a reading
    threading.Thread(target=_beat, args=[line], name="leanfeed-pulse", daemon=True).start()
    try:
        place = line.receive()
        result = _receive_function(line)(Worker(place, line))
        flush_output()
        line.send(("pulse", Pulse(peak_resident())))
        line.send(("result", result))
    except BaseException as error:
        flush_output()
        line.send(("failure", (Failure.of(error), peak_resident())))
        # To exit now would make the others fail too, and hide which error came first.
        threading.Event().wait()


@few_collections()
def _receive_function(line: Channel) -> Callable[[Worker], object]:
    while True:
        parcel, _ = line.receive_parcel()
        try:
            function: Callable[[Worker], object] = unwrap(parcel)
        except ModuleNotFoundError as error:
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            importers = [f.f_globals["__name__"] for f in frames if f.f_code.co_name == "<module>"]
            line.send(("missing", [error.name, *importers]))
            if not line.receive():
                raise
        except StoreError as error:
            raise StoreError(
                f"This machine can't see the data. {error}\nEvery worker reads the store for "
                "itself, so keep it on a shared file system or at a URL."
            ) from error
        else:
            return function


def _beat(line: Channel) -> None:
    before = None
    with contextlib.suppress(OSError):
        while True:
            work = [(activity.phase, activity.done) for activity in activities()]
            now = (work, len(sys.modules))  # importing a framework is slow, but it is progress
            phase = work[0][0] if work else None
            pulse = Pulse(peak_resident(), phase, under_way=any(done for _, done in work))
            line.send(("pulse", _with_whereabouts(pulse) if now == before else pulse))
            before = now
            time.sleep(PULSE_SECONDS)


def _with_whereabouts(pulse: Pulse) -> Pulse:
    """Add where the main thread stands, and whether it is only waiting there."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame is None:
        return replace(pulse, stack="")
    innermost = islice(traceback.walk_stack(frame), 3)
    modules = (str(inner.f_globals.get("__name__")) for inner, _ in innermost)
    waiting = any(module.startswith(_WAITING_IN) for module in modules)
    return replace(pulse, stack="".join(traceback.format_stack(frame)), waiting=waiting)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
