"""Working with more files than may be open at once. A macOS shell allows 256."""

import io
import os
import resource
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_SHARE = 0.7  # of the limit; the rest is for the user, and for what is open only for a moment


def can_keep(descriptor: int) -> bool:
    """Whether a new descriptor leaves enough for others. The lowest free number is always given."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit == resource.RLIM_INFINITY or descriptor < _SHARE * limit


def new_file(path: Path) -> io.BufferedRandom:
    """An empty file to write and read, of which there may be thousands. Its `fileno` may be -1."""
    file = path.open("w+b")
    if can_keep(file.fileno()):
        return file
    file.close()
    return io.BufferedRandom(_OpenedForEachUse(path))


class _OpenedForEachUse(io.RawIOBase):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._at = 0

    def fileno(self) -> int:
        return -1

    def readable(self) -> bool:
        return True

    writable = seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        end = self._path.stat().st_size if whence == os.SEEK_END else 0
        self._at = offset + (0, self._at, end)[whence]
        return self._at

    def write(self, data: "ReadableBuffer") -> int:
        with self._path.open("r+b", 0) as file:
            count = os.pwrite(file.fileno(), data, self._at)
        self._at += count
        return count

    def readinto(self, buffer: "WriteableBuffer") -> int:
        with self._path.open("rb", 0) as file:
            count = os.preadv(file.fileno(), [buffer], self._at)
        self._at += count
        return count
