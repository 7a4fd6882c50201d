"""Folders and files at fsspec URLs."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from leanfeed._errors import StoreError, printable
from leanfeed._files.fetching import REQUEST_BYTES, RangeJoiner, RemoteFile
from leanfeed._files.folder import File, Folder
from leanfeed._files.lease import CLAIM, WriterLease
from leanfeed._files.scratch import scratch_path
from leanfeed._files.volume import UPLOAD, RemoteEntry, Volume

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCKS_AHEAD = 8
_BUFFER_BYTES = 1 << 16


class RemoteFolder(Folder):
    remote = True

    def __init__(self, url: str, lease: WriterLease | None = None) -> None:
        self._volume = Volume(url)
        self._joiner = RangeJoiner()
        self._lease = lease
        self.location = self._volume.url
        self._opened: dict[str, File] = {}  # they hold no descriptor, and know what is on its way

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteFolder, (self.location,)

    def names(self, inside: str = "") -> list[str]:
        return [it for it in self._volume.names(inside) if not it.startswith((CLAIM, UPLOAD))]

    def stream(self, name: str) -> BinaryIO:
        return stream(self._volume, name, shared=False)

    def open(self, name: str) -> File:
        if name not in self._opened:
            file = RemoteFile(self._volume, name, self._volume.describe(name), self._joiner)
            self._opened.setdefault(name, file)
        return self._opened[name]

    def size(self, name: str) -> int:
        return self._volume.describe(name).size

    def scratch(self) -> Path:
        return scratch_path()

    def put(self, scratch: Path, name: str) -> None:
        if self._lease:
            self._lease.confirm()
        self._volume.upload(scratch, name)
        scratch.unlink()

    def remove(self, name: str) -> None:
        if self._lease:
            self._lease.confirm()
        self._opened.pop(name, None)
        self._volume.remove(name)

    @contextmanager
    def editing(self) -> Iterator[Folder]:
        entered = False
        try:
            with WriterLease(self._volume) as lease:
                entered = True
                for name in self._volume.names():
                    if name.startswith(UPLOAD):
                        self._volume.remove(name)
                yield RemoteFolder(self.location, lease)
        except FileNotFoundError as error:
            if entered:
                raise
            raise StoreError(
                f"{printable(self.location)} can't be written: {printable(error)}.\n"
                "Check the URL. A bucket must exist already."
            ) from error


def stream(volume: Volume, name: str, shared: bool) -> BinaryIO:
    """A seekable file. With `shared`, what the cache has of this version of it is used."""
    found = volume.describe(name)
    if volume.protocols & {"http", "https"}:  # a web server may know neither sizes nor ranges
        path = scratch_path()
        try:
            volume.download(name, path)
            return path.open("rb")
        finally:
            path.unlink(missing_ok=True)
    if found.size <= REQUEST_BYTES:
        return io.BytesIO(volume.read(name))
    return io.BufferedReader(_RemoteStream(volume, name, found, shared), _BUFFER_BYTES)


class _RemoteStream(io.RawIOBase):
    """Fetches by the block, and well ahead wherever two blocks were read in a row."""

    def __init__(self, volume: Volume, name: str, found: RemoteEntry, shared: bool) -> None:
        self._volume = volume
        self._name = name
        self._found = found
        self._file = RemoteFile(volume, name, found, RangeJoiner(), shared)
        self._visited: set[int] = set()
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._file.size)[whence]
        if at < 0:
            raise OSError("Can't seek to before the start of a file")
        self._at = at
        return at

    def readinto(self, buffer: "WriteableBuffer") -> int:
        block, inside = divmod(self._at, REQUEST_BYTES)
        into = memoryview(buffer)
        count = min(len(into), REQUEST_BYTES - inside, self._file.size - self._at)
        if count <= 0:
            return 0
        if block not in self._visited:
            self._visited.add(block)
            ahead = _BLOCKS_AHEAD if block - 1 in self._visited else 1
            starts = np.arange(block, block + ahead) * REQUEST_BYTES
            self._file.expect(starts, starts + REQUEST_BYTES)
        with self._file.holding(np.array([self._at]), np.array([self._at + count])) as descriptor:
            count = os.preadv(descriptor, [into[:count]], self._at)
        self._at += count
        return count

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        del self._file  # which cancels what was to be read ahead
        if len(self._visited) > 1 and self._volume.describe(self._name) != self._found:
            raise StoreError(
                f"{printable(self._found.url)} was replaced while it was being read.\n"
                "Try again once whatever writes it has finished."
            )
