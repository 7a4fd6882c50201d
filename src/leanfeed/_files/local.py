"""Folders on a local or mounted disk."""

import filecmp
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from leanfeed._errors import StoreError, is_out_of_room, printable
from leanfeed._files.descriptors import can_keep
from leanfeed._files.folder import File, Folder, Offsets, RefusalError, removed_while_read
from leanfeed._files.frames import Frames
from leanfeed._files.lease import CLAIM, WriterLease
from leanfeed._files.locks import LOCK, locked, turn_at
from leanfeed._files.mounts import (
    SCRATCH,
    Abilities,
    abilities_of,
    clear_scratch,
    renames_folders,
    scratch_in,
)
from leanfeed._files.scratch import scratch_path
from leanfeed._files.volume import RemoteEntry

_READING = os.O_RDONLY | os.O_NONBLOCK  # or a pipe in a file's place would hang the open


class LocalFile(File):
    """Where descriptors are running out, it is opened for each read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        descriptor = os.open(path, _READING)
        self.size = os.fstat(descriptor).st_size
        self._descriptor = descriptor if can_keep(descriptor) else None
        if self._descriptor is None:
            os.close(descriptor)
        else:
            weakref.finalize(self, os.close, descriptor)

    def holding(self, starts: Offsets, stops: Offsets) -> AbstractContextManager[int]:
        return self._opened() if self._descriptor is None else nullcontext(self._descriptor)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        try:
            descriptor = os.open(self._path, _READING)
        except FileNotFoundError as error:
            raise removed_while_read(str(self._path)) from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)


class LocalFolder(Folder):
    remote = False

    def __init__(self, path: str | Path, lease: WriterLease | None = None) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.location = str(self.path)
        self._lease = lease

    def __reduce__(self) -> tuple[object, ...]:
        return LocalFolder, (self.location,)

    def names(self, inside: str = "") -> list[str]:
        names = _names_in(self.path / inside)
        return sorted(name for name in names if not name.startswith((LOCK, CLAIM, SCRATCH)))

    def stream(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")

    def open(self, name: str, size: int | None = None, framing: Frames | None = None) -> File:
        file = LocalFile(self.path / name)
        if framing is None:
            return file
        from leanfeed._files.fetching import RangeJoiner, RemoteFile

        def read(start: int, stop: int) -> bytes:
            return file.read(start, stop - start)

        entry = RemoteEntry(str(self.path / name), file.size, name)
        return RemoteFile(read, entry, RangeJoiner(are_cheap=True), framing=framing)

    def size(self, name: str) -> int:
        return (self.path / name).stat().st_size

    def scratch(self) -> Path:
        with self._explaining():
            self.path.mkdir(parents=True, exist_ok=True)
            return scratch_in(self.path) if all(self._can) else scratch_path()

    def put(self, scratch: Path, name: str) -> None:
        target = self.path / name
        with self._explaining():
            if self._lease:
                self._lease.confirm()
            target.parent.mkdir(exist_ok=True)
            if scratch.parent == self.path:
                _sync(scratch)
                scratch.replace(target)
            else:
                self._copy_in(scratch, target)
                scratch.unlink()
            _sync(target.parent)

    def remove(self, name: str) -> None:
        with self._explaining():
            if self._lease:
                self._lease.confirm()
            (self.path / name).unlink(missing_ok=True)

    def is_writable(self) -> bool:
        with suppress(OSError):
            self.scratch()
            return True
        return False

    @contextmanager
    def editing(self) -> Iterator[Folder]:
        parent, prefix = self._aside
        with self._explaining():
            parent.mkdir(parents=True, exist_ok=True)
            is_made_aside = not self.path.exists() and renames_folders(parent, prefix)
        if is_made_aside:
            with self._turn(parent, prefix) as lease:
                if not self.path.exists():  # or else the writer that we waited for made it
                    with self._creating(lease) as unfinished:
                        yield unfinished
                    return
        with self._turn(self.path) as lease:
            yield LocalFolder(self.path, lease)
            clear_scratch(self.path)  # a cluster's killed tasks leave theirs

    def abandoned(self) -> bool:
        stale = False
        for folder, prefix in (self._aside, (self.path, "")):
            if (lock := folder / f"{prefix}{LOCK}").exists():
                with suppress(OSError), locked(lock, wait=False) as has_lock:
                    if not WriterLease(_FolderBoard(folder, prefix), has_lock).has_rivals():
                        lock.unlink()
                        stale = True
        return stale

    @property
    def _aside(self) -> tuple[Path, str]:
        """Where files lie while the folder is being made, and how their names start."""
        return self.path.parent, f".{self.path.name}"

    @cached_property
    def _can(self) -> Abilities:
        return abilities_of(self.path)

    @contextmanager
    def _turn(self, folder: Path, prefix: str = "") -> Iterator[WriterLease]:
        """A lock for the writers on this machine, and a claim for those that can't see it."""
        with ExitStack() as stack:
            with self._explaining():
                folder.mkdir(exist_ok=True)
                has_lock = abilities_of(folder, prefix).writes_anywhere and stack.enter_context(
                    turn_at(folder / f"{prefix}{LOCK}")
                )
                lease = stack.enter_context(WriterLease(_FolderBoard(folder, prefix), has_lock))
                clear_scratch(folder, prefix)
            yield lease

    @contextmanager
    def _creating(self, lease: WriterLease) -> Iterator[Folder]:
        unfinished = self.path.with_name(f".{self.path.name}.leanfeed-unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        try:
            with self._explaining():
                unfinished.mkdir()
            yield LocalFolder(unfinished, lease)
            with self._explaining():
                lease.confirm()
                clear_scratch(unfinished)
                unfinished.rename(self.path)
                _sync(self.path.parent)
        finally:
            with suppress(OSError):
                if lease.is_held():  # or else the folder is another writer's by now
                    shutil.rmtree(unfinished, ignore_errors=True)

    def _copy_in(self, source: Path, target: Path) -> None:
        if self._can.renames:
            copy = scratch_in(self.path)
            try:
                _copy(source, copy)
                copy.replace(target)
            finally:
                copy.unlink(missing_ok=True)
        elif not (target.exists() and filecmp.cmp(source, target, shallow=False)):
            _copy(source, target)  # such a mount shows a file only once it is closed

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, StoreError) or is_out_of_room(error):
                raise
            kind = RefusalError if isinstance(error, PermissionError) else StoreError
            raise kind(
                f"{printable(self.location)} can't be written: {printable(error)}.\n"
                "Choose a place where you may make, replace and delete files."
            ) from error


class _FolderBoard:
    """Claims in a folder. Those for a folder that is yet to be made there start with its name."""

    def __init__(self, folder: Path, prefix: str) -> None:
        self._folder = folder
        self._prefix = prefix
        self.url = str(folder / prefix.removeprefix("."))

    def names(self) -> list[str]:
        start = self._prefix
        return [it.removeprefix(start) for it in _names_in(self._folder) if it.startswith(start)]

    def read(self, name: str) -> bytes:
        try:
            return self._path_of(name).read_bytes()
        except PermissionError:  # it is being written to a mounted bucket, or is another user's
            return b""

    def write(self, name: str, data: bytes) -> None:
        self._path_of(name).write_bytes(data)

    def remove(self, name: str) -> None:
        self._path_of(name).unlink(missing_ok=True)

    def _path_of(self, name: str) -> Path:
        return self._folder / f"{self._prefix}{name}"


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as given, target.open("wb") as copy:
        shutil.copyfileobj(given, copy, 1 << 20)
        copy.flush()
        os.fsync(copy.fileno())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # Some network file systems can't sync a folder.
        with suppress(OSError) if path.is_dir() else nullcontext():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
