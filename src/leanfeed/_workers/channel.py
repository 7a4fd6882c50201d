"""Messages over a socket. Arrays travel beside the pickle, so that neither end copies them."""

import contextlib
import hmac
import io
import marshal
import pickle
import socket
import struct
import threading
from types import CodeType
from typing import Any, Self

import cloudpickle

Parcel = list[bytes | bytearray | memoryview]
_COUNT = struct.Struct("<Q")
_HANDSHAKE_SECONDS = 2
# A machine that vanishes sends no goodbye. These notice in about half a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(thing),)
        return super().reducer_override(thing)


def wrap(message: object) -> Parcel:
    head = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(head, protocol=5, buffer_callback=buffers.append).dump(message)
    return [head.getvalue(), *(buffer.raw() for buffer in buffers)]


def unwrap(parcel: Parcel) -> Any:
    return pickle.loads(parcel[0], buffers=parcel[1:])


class Channel:
    """One end of a connection. Any thread may send; one at a time may receive."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._sending = threading.Lock()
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

    def send_parcel(self, parcel: Parcel) -> None:
        sizes = b"".join(map(_COUNT.pack, [len(parcel), *map(len, parcel)]))
        with self._sending:
            for piece in (sizes, *parcel):
                rest = memoryview(piece)
                while rest:  # sendall would apply the socket's timeout to the whole piece
                    rest = rest[self.socket.send(rest) :]

    def receive(self) -> Any:
        """The next message. Raises `EOFError` once the other end has gone."""
        return unwrap(self.receive_parcel())

    def receive_parcel(self) -> Parcel:
        (count,) = _COUNT.unpack(self._read(_COUNT.size))
        sizes = self._read(count * _COUNT.size)
        return [self._read(size) for (size,) in _COUNT.iter_unpack(sizes)]

    def close(self) -> None:
        self.socket.close()

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            try:
                count = self.socket.recv_into(rest)
            except OSError as error:
                raise EOFError(str(error)) from error
            if not count:
                raise EOFError("the connection was closed")
            rest = rest[count:]
        return data
