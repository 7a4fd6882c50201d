"""Each process's own folder for temporary files, which others clear away once it is dead."""

import atexit
import fcntl
import os
import shutil
import socket
import tempfile
from contextlib import suppress
from io import BufferedRandom
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from leanfeed._files.local import LOCK, cache_folder, locked

_folders: dict[tuple[int, Path], Path] = {}


def scratch_folder() -> Path:
    """This process's folder. Its name also stands for the process, in `has_died`."""
    root = cache_folder("scratch")
    folder = _folders.get((os.getpid(), root))
    if folder is None or not folder.exists():
        with locked(root / LOCK):
            for other in root.iterdir():
                if not other.name.startswith(".") and not _is_held(other):
                    shutil.rmtree(other, ignore_errors=True)
            folder = root / f"{_machine(root)}-{os.urandom(8).hex()}"
            folder.mkdir()
            # The descriptor stays open, so the lock lasts exactly as long as the process.
            fcntl.flock(os.open(folder / LOCK, os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)
        _folders[os.getpid(), root] = folder
        atexit.register(_remove, folder, os.getpid())
    return folder


def scratch_path() -> Path:
    """A new name in this process's folder."""
    return scratch_folder() / os.urandom(8).hex()


def scratch_file() -> BufferedRandom:
    """A file without a name, which can't be left behind. The system's /tmp may lie in memory."""
    return tempfile.TemporaryFile(dir=scratch_folder())


def has_died(process: str) -> bool:
    """Whether a process is known to be dead, which it can be only if it ran on this machine."""
    own = scratch_folder()
    machine, _, _ = own.name.partition("-")
    return process.startswith(f"{machine}-") and not _is_held(own.parent / process)


def _machine(root: Path) -> str:
    with suppress(FileExistsError):
        (root / ".id").symlink_to(os.urandom(8).hex())  # a link is made whole or not at all
    return xxh3_64_hexdigest(f"{socket.gethostname()} {os.readlink(root / '.id')}".encode())


def _is_held(folder: Path) -> bool:
    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
