"""Folders on a local or mounted disk."""

import fcntl
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from leanfeed._files.folder import File, Folder, Offsets

LOCK = ".leanfeed-lock"
_SCRATCH = ".leanfeed-scratch-"


def cache_folder(purpose: str) -> Path:
    """A folder in the user's cache, which `LEANFEED_CACHE` can move."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("LEANFEED_CACHE") or Path(home, "leanfeed"), purpose).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock that dies with this process. Without `wait`, raise `BlockingIOError` if taken.

    The holder may remove or rename the lock's file; those who waited then lock the next one.
    """
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            try:
                if _is_at(file.fileno(), path):
                    yield
                    return
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing isn't enough if a child was forked


@contextmanager
def turn_at(path: Path) -> Iterator[None]:
    """Hold a lock, and leave no file behind unless this process is killed."""
    with locked(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


class LocalFile(File):
    def __init__(self, path: Path) -> None:
        # Without O_NONBLOCK, a pipe in a file's place would hang the open.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size

    def holding(self, starts: Offsets, stops: Offsets) -> AbstractContextManager[int]:
        return nullcontext(self._descriptor)


class LocalFolder(Folder):
    remote = False

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.location = str(self.path)

    def names(self, inside: str = "") -> list[str]:
        try:
            names = os.listdir(self.path / inside)
        except FileNotFoundError:
            return []
        return sorted(name for name in names if name != LOCK and not name.startswith(_SCRATCH))

    def stream(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")

    def open(self, name: str) -> File:
        return LocalFile(self.path / name)

    def size(self, name: str) -> int:
        return (self.path / name).stat().st_size

    def scratch(self) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path / f"{_SCRATCH}{os.urandom(8).hex()}"

    def put(self, scratch: Path, name: str) -> None:
        target = self.path / name
        target.parent.mkdir(exist_ok=True)
        _sync(scratch)
        scratch.replace(target)
        _sync(target.parent)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def editing(self) -> Iterator[Folder]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            with turn_at(self._beside("lock")):
                if not self.path.exists():  # or else the writer that we waited for made it
                    with self._creating() as unfinished:
                        yield unfinished
                    return
        with turn_at(self.path / LOCK):
            _clear_scratch(self.path)
            yield self
            _clear_scratch(self.path)  # a cluster's killed tasks leave theirs

    def abandoned(self) -> bool:
        stale = False
        for lock in filter(Path.exists, (self._beside("lock"), self.path / LOCK)):
            with suppress(OSError), locked(lock, wait=False):
                lock.unlink()
                stale = True
        return stale

    @contextmanager
    def _creating(self) -> Iterator[Folder]:
        unfinished = self._beside("unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        try:
            yield LocalFolder(unfinished)
            _clear_scratch(unfinished)
            unfinished.rename(self.path)
            _sync(self.path.parent)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)

    def _beside(self, role: str) -> Path:
        return self.path.with_name(f".{self.path.name}.leanfeed-{role}")


def _clear_scratch(folder: Path) -> None:
    for leftover in folder.glob(f"{_SCRATCH}*"):
        leftover.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # Some network file systems can't sync a folder.
        with suppress(OSError) if path.is_dir() else nullcontext():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
