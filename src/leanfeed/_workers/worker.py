"""The worker's side of a run: its process, its pulse, and its line to the driver."""

import contextlib
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from leanfeed._errors import StoreError
from leanfeed._progress import activities
from leanfeed._system import few_collections, peak_resident
from leanfeed._workers.channel import Channel, unwrap
from leanfeed._workers.failures import Failure, Pulse

PULSE_SECONDS = 0.25


@dataclass(frozen=True)
class Place:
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

    def __init__(self, place: Place, line: Channel) -> None:
        self.place = place
        self.rank, self.world_size = place.rank, place.world_size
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
    threading.Thread(target=_beat, args=[line], name="leanfeed-pulse", daemon=True).start()
    try:
        place = line.receive()
        result = _receive_function(line)(Worker(place, line))
        _flush()
        line.send(("pulse", Pulse(peak_resident())))
        line.send(("result", result))
    except BaseException as error:
        _flush()
        line.send(("failure", Failure.of(error)))
        # To exit now would make the others fail too, and hide which error came first.
        threading.Event().wait()


@few_collections()
def _receive_function(line: Channel) -> Callable[[Worker], object]:
    while True:
        parcel = line.receive_parcel()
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
            stack = None if now != before else _main_stack()
            phase = work[0][0] if work else None
            line.send(("pulse", Pulse(peak_resident(), phase, any(n for _, n in work), stack)))
            before = now
            time.sleep(PULSE_SECONDS)


def _main_stack() -> str:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return "".join(traceback.format_stack(frame)) if frame else ""


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
