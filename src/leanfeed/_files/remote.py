"""Folders and files at fsspec URLs."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from leanfeed._errors import StoreError, printable
from leanfeed._files import downloads
from leanfeed._files.fetching import REQUEST_BYTES, RangeJoiner, RemoteFile
from leanfeed._files.folder import File, Folder, replaced_while_read
from leanfeed._files.frames import Frames
from leanfeed._files.hub import HubVolume
from leanfeed._files.lease import CLAIM, WriterLease
from leanfeed._files.scratch import scratch_path
from leanfeed._files.volume import NEXT, UPLOAD, RemoteEntry, Volume, next_of
from leanfeed._files.web import Site

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCKS_AHEAD = 8
_BUFFER_BYTES = 1 << 16
_KINDS: dict[str, type[Volume]] = {"http": Site, "https": Site, "hf": HubVolume}
T = TypeVar("T")


def volume_at(url: str) -> Volume:
    return _KINDS.get(url.partition("://")[0], Volume)(url)


class RemoteFolder(Folder):
    remote = True

    def __init__(self, url: str, lease: WriterLease | None = None) -> None:
        self._volume = volume_at(url)
        self._joiner = RangeJoiner()
        self._lease = lease
        self.location = self._volume.url
        # They know what is on its way. Whoever reads them keeps them, and bounds how many.
        self._opened: WeakValueDictionary[str, File] = WeakValueDictionary()

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteFolder, (self.location,)

    def names(self, inside: str = "") -> list[str]:
        names = {it.removeprefix(NEXT) for it in self._volume.names(inside)}
        return sorted(it for it in names if not it.startswith((CLAIM, UPLOAD)) and "%2F" not in it)

    def stream(self, name: str) -> BinaryIO:
        if "/" not in name:  # parts never change
            self._volume.refresh()
        return self._wherever(name, lambda name: stream(self._volume, name, shared=False))

    def open(self, name: str, size: int | None = None, framing: Frames | None = None) -> File:
        if (file := self._opened.get(name)) is None:
            file = self._wherever(name, partial(self._open, size, framing))
        return self._opened.setdefault(name, file)

    def size(self, name: str) -> int:
        return self._wherever(name, self._volume.describe).size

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

    def is_writable(self) -> bool:
        trial = f"{UPLOAD}trial"
        try:
            self._volume.write(trial, b"")
            self._volume.describe(trial)  # a driver that can only read may drop it without a word
        except OSError:
            return False
        with suppress(OSError):
            self._volume.remove(trial)
        return True

    @contextmanager
    def editing(self) -> Iterator[Folder]:
        entered = False
        try:
            with WriterLease(self._volume) as lease:
                entered = True
                for name in self._volume.names():
                    if name.startswith(UPLOAD):
                        with suppress(PermissionError):
                            self._volume.remove(name)
                    elif name.startswith(NEXT):
                        self._volume.finish_replacing(name)
                yield RemoteFolder(self.location, lease)
        except FileNotFoundError as error:
            if entered:
                raise
            raise StoreError(
                f"{printable(self.location)} can't be written: {printable(error)}.\n"
                "Check the URL. A bucket must exist already."
            ) from error

    def _open(self, size: int | None, framing: Frames | None, name: str) -> File:
        volume = self._volume
        download = partial(volume.read, name)
        if not volume.has_ranges(name):
            found = volume.describe(name)
            whole = downloads.WholeFile(volume, name, found)
            if framing is None:
                return whole
            return RemoteFile(
                lambda a, b: whole.read(a, b - a), found, self._joiner, framing=framing
            )
        found = (
            volume.describe(name) if size is None else RemoteEntry(volume.url_of(name), size, name)
        )
        return RemoteFile(download, found, self._joiner, framing=framing)

    def _wherever(self, name: str, use: Callable[[str], T]) -> T:
        """Use a file, also in the moment when one that replaces it hasn't got its name yet."""
        try:
            return use(name)
        except FileNotFoundError:
            if not self._volume.renames or self._volume.is_read_whole:
                raise
        with suppress(FileNotFoundError):
            return use(next_of(name))
        return use(name)


def stream(volume: Volume, name: str, shared: bool) -> BinaryIO:
    """A seekable file. With `shared`, what this machine has of this version of it is used."""
    if shared and (file := downloads.reopened(volume.url_of(name))):
        return file
    found = volume.describe(name)
    if volume.is_read_whole:
        return downloads.opened(volume, name, found, keep=shared)
    if found.size <= REQUEST_BYTES:
        return io.BytesIO(volume.read(name))
    return io.BufferedReader(_RemoteStream(volume, name, found, shared), _BUFFER_BYTES)


class _RemoteStream(io.RawIOBase):
    """Fetches by the block, and well ahead wherever two blocks were read in a row."""

    def __init__(self, volume: Volume, name: str, found: RemoteEntry, shared: bool) -> None:
        self._volume = volume
        self._name = name
        self._found = found
        self._file = RemoteFile(partial(volume.read, name), found, RangeJoiner(), shared)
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
            raise replaced_while_read(self._found.url)
