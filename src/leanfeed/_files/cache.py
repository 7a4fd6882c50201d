"""The disk cache of remote bytes, which all of a user's processes on a machine share.

Each remote file has one sparse copy. After its bytes stands a stamp for each page: 0 while the
page is absent, else how many bytes the cache had ever taken in when the page came. So the oldest
pages can be dropped, down to a known total, without any list of what is there. A page is stamped
only once it is on the disk, and unstamped before it is dropped: a killed process leaves nothing
false behind.
"""

import ctypes
import fcntl
import os
import shutil
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from leanfeed._files.folder import Offsets
from leanfeed._files.home import work_folder
from leanfeed._files.locks import flock, has_locks, locked, turn_at
from leanfeed._files.mounts import is_shared
from leanfeed._files.owners import host_name
from leanfeed._system import parse_size

LIMIT_VARIABLE = "LEANFEED_CACHE_SIZE"

_usual_limit = 20 * 10**9
_KEPT = 0.75  # of the limit, after making room
_DISK_PAGE = 4096
_MOST_PAGES = 1 << 17
_STAMP = np.dtype("<i8")
_LEDGER = struct.Struct("<qq")  # all bytes so far, and the stamp up to which all are dropped
_WAIT_FOR_READERS = 2.0
_PUNCH_HOLE = 0x03  # FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE


class LocalCopy:
    """The pages of one remote file that are on this machine."""

    def __init__(self, path: Path, size: int, page: int) -> None:
        self.path = path
        self.size = size
        self.page = page
        self.pages = -(-size // self.page)

    @contextmanager
    def pinned(self) -> Iterator[int]:
        """A descriptor, from which no page is dropped meanwhile."""
        with self._opened(create=True) as descriptor:
            flock(descriptor, fcntl.LOCK_SH)
            yield descriptor

    def absent(self, descriptor: int, starts: Offsets, stops: Offsets) -> tuple[Offsets, Offsets]:
        """The byte ranges, in whole pages, that these ranges still lack."""
        stops = np.minimum(stops, self.size)
        firsts = starts[starts < stops] // self.page
        ends = -(-stops[starts < stops] // self.page)
        if not len(firsts):
            return firsts, ends
        low = int(firsts.min())
        count = int(ends.max() - firsts.min())
        steps = np.bincount(firsts - low, minlength=count + 1) - np.bincount(ends - low)
        wanted = np.cumsum(steps[:-1]) > 0
        firsts, ends = _runs(wanted & (self._stamps(descriptor, low, count) == 0))
        return (firsts + low) * self.page, np.minimum((ends + low) * self.page, self.size)

    def fill(self, descriptor: int, start: int, data: bytes, stamp: int) -> None:
        """Keep whole pages, from the byte `start` on."""
        _write(descriptor, data, start)
        os.fsync(descriptor)
        stamps = np.full(-(-len(data) // self.page), stamp, _STAMP)
        _write(descriptor, stamps.tobytes(), self._stamp_at(start // self.page))

    def keep_only(self, oldest: int, newest: int) -> None:
        """Drop the pages with other stamps, and whatever killed fills left."""
        with self._opened(create=False) as descriptor:
            if not _lock_out_readers(descriptor):
                return
            stamps = self._stamps(descriptor, 0, self.pages)
            kept = (stamps >= oldest) & (stamps <= newest)
            if not (kept.any() and self._drop(descriptor, stamps, kept)):
                self.path.unlink()

    def _drop(self, descriptor: int, stamps: NDArray[np.int64], kept: NDArray[np.bool_]) -> bool:
        firsts, ends = _runs(~kept & (stamps != 0))
        for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
            _write(descriptor, bytes((end - first) * _STAMP.itemsize), self._stamp_at(first))
        if len(firsts):
            os.fsync(descriptor)
        holes = zip(*(pages * self.page for pages in _runs(~kept)), strict=True)
        return all(_punch(descriptor, int(a), int(b)) for a, b in holes) or not len(firsts)

    def _stamps(self, descriptor: int, first: int, count: int) -> NDArray[np.int64]:
        size = count * _STAMP.itemsize
        written = os.pread(descriptor, size, self._stamp_at(first))
        return np.frombuffer(written.ljust(size, b"\0"), _STAMP)

    def _stamp_at(self, page: int) -> int:
        return self.pages * self.page + page * _STAMP.itemsize

    @contextmanager
    def _opened(self, create: bool) -> Iterator[int]:
        if create and not self.path.parent.exists():  # the user may clear the cache at any time
            self.path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)
        try:
            yield descriptor
        finally:
            flock(descriptor, fcntl.LOCK_UN)  # closing isn't enough if a child was forked
            os.close(descriptor)


class Cache:
    def __init__(self) -> None:
        self.folder, can_lock = _of_this_machine(work_folder("remote-2", locks=True))
        asked = os.environ.get(LIMIT_VARIABLE)
        self.limit = parse_size(asked, LIMIT_VARIABLE) if asked else self._default_limit()
        if not can_lock:  # then nothing can be shared, and every read goes past the cache
            self.limit = 0

    def copy_of(self, key: str, size: int, page: int = 0) -> LocalCopy:
        page = page or _DISK_PAGE * max(1, -(-size // (_MOST_PAGES * _DISK_PAGE)))
        return LocalCopy(self.folder / f"{key}.{size}.{page}.copy", size, page)

    def keep(self, copy: LocalCopy, start: int, data: bytes) -> None:
        """Make room for whole pages of a copy, and fill them."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            with locked(self.folder / "ledger"):
                stamp = self._admit(len(data))
                # Pinned within the turn, or the next to make room would overlook these pages.
                descriptor = stack.enter_context(copy.pinned())
            copy.fill(descriptor, start, data, stamp)

    def turn(self, name: str) -> AbstractContextManager[object]:
        """Wait for every other thread and process that is at work under this name."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return turn_at(self.folder / f"{name}.lock")

    def _admit(self, size: int) -> int:
        """Make room for `size` more bytes, and return their stamp."""
        size += 2 * _DISK_PAGE + size // 256  # with their stamps, and the file system's rounding
        newest, dropped = self._read_ledger()
        if not newest or newest + size - dropped > self.limit:
            dropped = max(0, min(newest, newest + size - int(self.limit * _KEPT)))
            for path in self.folder.glob("*.*.copy"):
                with suppress(FileNotFoundError):
                    LocalCopy(path, *map(int, path.name.split(".")[1:3])).keep_only(
                        dropped + 1, newest
                    )
            self._clear_locks()
        with open(os.open(self.folder / "ledger", os.O_WRONLY | os.O_CREAT), "wb", 0) as ledger:
            ledger.write(_LEDGER.pack(newest + size, dropped))
        return newest + 1  # that of their first byte, so that they go as soon as it is due

    def _clear_locks(self) -> None:
        for lock in self.folder.glob("*.lock"):  # those that nobody holds are killed processes'
            with suppress(BlockingIOError), locked(lock, wait=False):
                lock.unlink(missing_ok=True)

    def _read_ledger(self) -> tuple[int, int]:
        try:
            newest, dropped = _LEDGER.unpack((self.folder / "ledger").read_bytes())
        except (FileNotFoundError, struct.error):
            return 0, 0
        return (newest, dropped) if 0 <= dropped <= newest < 1 << 62 else (0, 0)

    def _default_limit(self) -> int:
        newest, dropped = self._read_ledger()
        self.folder.mkdir(parents=True, exist_ok=True)
        return min(_usual_limit, (shutil.disk_usage(self.folder).free + newest - dropped) // 2)


def limit_for(size: int) -> int:
    """Raise this process's default limit to `size`, as far as the disk allows. Gives the limit."""
    global _usual_limit
    _usual_limit = max(_usual_limit, size)
    return Cache().limit


@cache
def _of_this_machine(folder: Path) -> tuple[Path, bool]:
    """A folder that no other machine drops pages in, and whether it has locks."""
    folder = folder / host_name() if is_shared(folder) else folder
    folder.mkdir(exist_ok=True)
    return folder, has_locks(folder)


def _runs(flags: NDArray[np.bool_]) -> tuple[Offsets, Offsets]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def _write(descriptor: int, data: bytes, at: int) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, at)
        rest = rest[count:]
        at += count


def _lock_out_readers(descriptor: int) -> bool:
    # Not for ever: a reader may itself be waiting for room, for another of its files.
    deadline = time.monotonic() + _WAIT_FOR_READERS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.001)
    return False


def _punch(descriptor: int, start: int, stop: int) -> bool:
    """Give a range of a file back to the disk. Where that can't be done, the whole file goes."""
    if sys.platform != "linux":
        return False
    offsets = ctypes.c_int64(start), ctypes.c_int64(stop - start)
    return bool(ctypes.CDLL(None).fallocate(descriptor, _PUNCH_HOLE, *offsets) == 0)
