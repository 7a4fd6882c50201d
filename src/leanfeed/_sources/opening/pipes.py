"""Sources that can be read only once: standard input, named pipes and open files."""

import io
import os
import sys
from collections.abc import Iterator
from typing import IO, Any

from leanfeed._errors import InputError, printable
from leanfeed._files import scratch_file
from leanfeed._sources.opening.chunks import Chunks
from leanfeed._sources.opening.listing import open_file


class Once(io.RawIOBase):
    """A pipe that can be read from its start again, for as long as it is `recording`."""

    def __init__(self, stream: Any, name: str, owned: bool = False) -> None:
        self.name = name
        self.is_text = isinstance(stream.read(0), str)  # then it comes as UTF-8
        is_plain = hasattr(stream, "readinto") and not self.is_text
        self._stream = stream if is_plain else Chunks(_read_by_itself(stream, name))
        self._owned = owned
        self._record = scratch_file()
        self._recording = True
        self.count = 0

    def rewind(self, recording: bool) -> None:
        self._record.seek(0)
        self._recording = recording
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := self._record.readinto(buffer)):
            size = self._stream.readinto(buffer) or 0
            if self._recording:
                self._record.write(memoryview(buffer)[:size])
        self.count += size
        return size

    def tell(self) -> int:
        return self.count

    def discard(self) -> None:
        self._record.close()
        if self._owned:
            self._stream.close()


def pipe_of(source: object) -> Once | None:
    if isinstance(source, str) and source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError('The source "-" is standard input, but nothing is piped into it.')
        return Once(sys.stdin.buffer, "standard input")
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        is_pipe = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
        return Once(open_file(path), path, owned=True) if is_pipe else None
    if hasattr(source, "read") and any(hasattr(source, it) for it in ("readinto", "readline")):
        return Once(source, str(getattr(source, "name", "the stream")))
    return None


def _read_by_itself(stream: IO[str] | IO[bytes], name: str) -> Iterator[bytes]:
    """A text file's `buffer` knows neither its encoding nor what it has read ahead."""
    try:
        while piece := stream.read(1 << 16):
            yield piece.encode("utf-8", "surrogatepass") if isinstance(piece, str) else piece
    except UnicodeError as error:
        raise InputError(
            f"{printable(name)} is not in the encoding that it was opened with "
            f'({printable(error)}).\nOpen it with another, or with mode="rb", or pass its path.'
        ) from None
