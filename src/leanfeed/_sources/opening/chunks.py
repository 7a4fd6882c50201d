"""A stream whose bytes come from a generator."""

import io
from collections.abc import Iterator
from typing import Any


class Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._pending = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._pending.readinto(buffer):
            return size
        self._pending = io.BytesIO(self._pending.read() or next(self._chunks, b""))
        return self._pending.readinto(buffer)
