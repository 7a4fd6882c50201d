"""Taking a cluster's slots, giving each worker its place, and letting them all go again."""

import contextlib
import functools
import os
import secrets
import socket
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from leanfeed._errors import InputError, WorkerError
from leanfeed._workers.channel import Channel, readable
from leanfeed._workers.engines import Engine, Tasks
from leanfeed._workers.keeper import Slot, keep
from leanfeed._workers.worker import Placement

_SILENCE_SECONDS = 60  # in the middle of a message
_LEAVING_SECONDS = 10


@dataclass(frozen=True)
class Seat:
    """A slot that has been taken: `control` leads to its keeper, and `line` to its worker."""

    slot: Slot
    control: Channel
    line: Channel

    def exit_code(self, seconds: float) -> int | None:
        self.control.socket.settimeout(seconds)
        try:
            return int(self.control.receive())
        except EOFError:
            return None


@contextlib.contextmanager
def take_seats(engine: Engine, count: int, seconds: float) -> Iterator[list[Seat]]:
    """Hold `count` slots. When the block ends, every process started in them has gone."""
    secret = secrets.token_bytes(32)
    seats: list[Seat] = []
    with contextlib.ExitStack() as stack:
        connections = contextlib.ExitStack()
        with _listen(engine) as listener:
            tasks = engine.start(functools.partial(keep, listener.getsockname()[:2], secret), count)
            stack.callback(tasks.stop)
            stack.enter_context(connections)
            stack.callback(_dismiss, seats)
            slots: dict[int, tuple[Slot, Channel]] = {}
            lines: dict[int, Channel] = {}
            for channel in _callers(listener, secret, tasks, seconds):
                connections.callback(channel.close)
                channel.socket.settimeout(_SILENCE_SECONDS)
                with contextlib.suppress(EOFError):  # its task has failed, which is reported next
                    hello = channel.receive()
                    if isinstance(hello, Slot):
                        slots[hello.index] = hello, channel
                    else:
                        lines[hello] = channel
                if len(slots) == len(lines) == count:
                    break
        seats += [Seat(*slots[index], lines[index]) for index in range(count)]
        yield seats


def assign_places(seats: list[Seat], per_machine: bool) -> list[tuple[Seat, Placement]]:
    """Rank the seats, and share out each machine's cores and GPUs among its workers."""
    machines: dict[tuple[str, str], list[Seat]] = {}
    for seat in seats:
        machines.setdefault((seat.slot.host, seat.slot.address), []).append(seat)
    world_size = len(machines) if per_machine else len(seats)
    placed: list[tuple[Seat, Placement]] = []
    for (host, address), neighbours in machines.items():
        cores = min(sum(seat.slot.cores for seat in neighbours), neighbours[0].slot.machine_cores)
        working = neighbours[:1] if per_machine else neighbours
        gpus = [None] if per_machine else _share_out([seat.slot.gpus for seat in working])
        for local_rank, (seat, gpu) in enumerate(zip(working, gpus, strict=True)):
            share = max(1, cores // len(working))
            place = Placement(len(placed), world_size, local_rank, host, address, share, gpu)
            placed.append((seat, place))
    return placed


def _share_out(choices: list[list[str]]) -> list[str | None]:
    """For each slot, the first of its least used GPUs. dask-cuda lists a slot's own first."""
    users: Counter[str | None] = Counter()
    chosen: list[str | None] = [None] * len(choices)
    for slot in sorted(range(len(choices)), key=lambda slot: len(choices[slot])):
        chosen[slot] = min(choices[slot], key=users.__getitem__, default=None)
        users[chosen[slot]] += 1
    return chosen


def _listen(engine: Engine) -> socket.socket:
    host = engine.driver_host()
    if host != "127.0.0.1":
        host = os.environ.get("LEANFEED_DRIVER_HOST", host)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise InputError(
            f"The driver can't listen for workers at {host}: {error}. Set LEANFEED_DRIVER_HOST "
            "to an address of this machine that the workers can reach."
        ) from error


def _callers(
    listener: socket.socket, secret: bytes, tasks: Tasks, seconds: float
) -> Iterator[Channel]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if readable([listener], 0.1):
            if channel := Channel.admit(listener, secret):
                yield channel
        elif failure := tasks.failure():
            raise WorkerError(f"The workers could not be started: {failure}")
    raise WorkerError(
        f"The cluster did not start all workers within {seconds:g} s. "
        "Other work may be holding its slots: wait for that, use fewer workers, or raise timeout."
    )


def _dismiss(seats: list[Seat]) -> None:
    for seat in seats:
        with contextlib.suppress(OSError):
            seat.control.socket.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + _LEAVING_SECONDS
    for seat in seats:
        seat.exit_code(max(deadline - time.monotonic(), 0.01))
