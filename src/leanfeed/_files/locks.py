"""Locks that die with their process. They may hold on one machine only, or be missing."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LOCK = ".leanfeed-lock"

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


def flock(descriptor: int, operation: int) -> bool:
    """`fcntl.flock`, or False where the file system has no locks."""
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    return True


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold a lock, and say if it is a real one. Without `wait`, raise `BlockingIOError` if taken.

    The holder may remove or rename the lock's file; those who waited then lock the next one.
    """
    while True:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", 0) as file:
            is_real = flock(file.fileno(), fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            try:
                if _is_at(file.fileno(), path):
                    yield is_real
                    return
            finally:
                flock(file.fileno(), fcntl.LOCK_UN)  # closing isn't enough if a child was forked


@contextmanager
def turn_at(path: Path) -> Iterator[bool]:
    """Hold a lock, and leave no file behind unless this process is killed."""
    with locked(path) as is_real:
        try:
            yield is_real
        finally:
            path.unlink(missing_ok=True)


def has_locks(folder: Path) -> bool:
    with turn_at(folder / LOCK) as is_real:
        return is_real


def is_locked(path: Path) -> bool | None:
    """Whether a process on this machine holds a lock, or None where nothing tells."""
    try:
        with path.open("rb") as file:
            return False if flock(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB) else None
    except (BlockingIOError, PermissionError):
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
