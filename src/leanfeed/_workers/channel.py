"""Messages over a socket. Arrays travel beside the pickle, so that neither end copies them."""

import contextlib
import hmac
import selectors
import socket
import struct
import threading
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, Self, TypeVar

from leanfeed._workers.sending import Parcel, unwrap, wrap


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


Source = TypeVar("Source", bound=_HasDescriptor)

_MOST_DESCRIPTORS = 2
_COUNT = struct.Struct("<Q")
_HANDSHAKE_SECONDS = 2
# A machine that vanishes sends no goodbye. These notice in about half a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


def readable(sources: Iterable[Source], seconds: float) -> list[Source]:
    """Those that have something to read or have closed, as soon as any has, or after `seconds`."""
    with selectors.PollSelector() as selector:  # `select` refuses descriptors above 1023
        for source in sources:
            selector.register(source, selectors.EVENT_READ, source)
        return [key.data for key, _ in selector.select(seconds)]


class Channel:
    """One end of a connection. Any thread may send; one at a time may receive."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._sending = threading.Lock()
        if connection.family == socket.AF_UNIX:
            return
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    @classmethod
    def dial(cls, address: tuple[str, int], secret: bytes) -> Self:
        connection = socket.create_connection(address, timeout=20)
        connection.settimeout(None)
        connection.sendall(secret)
        return cls(connection)

    @classmethod
    def admit(cls, listener: socket.socket, secret: bytes) -> Self | None:
        """The next caller, if it knows the secret. Nothing is unpickled from one that doesn't."""
        connection, _ = listener.accept()
        connection.settimeout(_HANDSHAKE_SECONDS)
        with contextlib.suppress(OSError, EOFError):
            channel = cls(connection)
            if hmac.compare_digest(channel._read(len(secret)), secret):
                return channel
        connection.close()
        return None

    def send(self, message: object) -> None:
        self.send_parcel(wrap(message))

    def send_parcel(self, parcel: Parcel, descriptors: Sequence[int] = ()) -> None:
        """Only a Unix socket can take open files along, as `descriptors`."""
        sizes = b"".join(map(_COUNT.pack, [len(parcel), *map(len, parcel)]))
        start = [sizes, parcel[0]]  # in one call, so that a reader isn't woken only to wait
        with self._sending:
            if descriptors:
                sent = socket.send_fds(self.socket, start, descriptors)
            else:
                sent = self.socket.sendmsg(start)
            for piece in (sizes, *parcel):
                rest = memoryview(piece)[sent:]
                sent = max(sent - len(piece), 0)
                while rest:  # sendall would apply the socket's timeout to the whole piece
                    rest = rest[self.socket.send(rest) :]

    def receive(self) -> Any:
        """The next message. Raises `EOFError` once the other end has gone."""
        parcel, _ = self.receive_parcel()
        return unwrap(parcel)

    def receive_parcel(self) -> tuple[Parcel, list[int]]:
        """The next message unopened, and the descriptors that came with it."""
        start = b""
        descriptors: list[int] = []
        try:
            if self.socket.family == socket.AF_UNIX:  # gVisor garbles the answer for any other
                start, descriptors, *_ = socket.recv_fds(
                    self.socket, _COUNT.size, _MOST_DESCRIPTORS
                )
            (count,) = _COUNT.unpack(start + self._read(_COUNT.size - len(start)))
            sizes = self._read(count * _COUNT.size)
            return [self._read(size) for (size,) in _COUNT.iter_unpack(sizes)], descriptors
        except OSError as error:
            raise EOFError(str(error)) from error

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise EOFError("the connection was closed")
            rest = rest[count:]
        return data
