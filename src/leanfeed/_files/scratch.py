"""Each process's own folder for temporary files, which others clear away once it is dead."""

import atexit
import fcntl
import os
import shutil
import tempfile
from io import BufferedRandom
from pathlib import Path

from leanfeed._files.home import unusable, work_folder
from leanfeed._files.locks import LOCK, flock, is_locked, locked
from leanfeed._files.owners import has_died, own_name

_folders: dict[tuple[int, Path], Path] = {}


def scratch_folder() -> Path:
    """This process's folder."""
    root = work_folder("scratch")
    folder = _folders.get((os.getpid(), root))
    if folder is None or not folder.exists():
        folder = root / f"{own_name()}.{os.urandom(4).hex()}"
        try:
            with locked(root / LOCK):
                for other in filter(_is_abandoned, root.iterdir()):
                    shutil.rmtree(other, ignore_errors=True)
                folder.mkdir()
                # The descriptor stays open, so the lock lasts as long as the process and its forks.
                flock(os.open(folder / LOCK, os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)
        except OSError as error:
            raise unusable(root, error) from error
        _folders[os.getpid(), root] = folder
        atexit.register(_remove, folder, os.getpid())
    return folder


def scratch_path() -> Path:
    """A new name in this process's folder."""
    return scratch_folder() / os.urandom(8).hex()


def scratch_file() -> BufferedRandom:
    """A file without a name, which can't be left behind. The system's /tmp may lie in memory."""
    return tempfile.TemporaryFile(dir=scratch_folder())


def _is_abandoned(folder: Path) -> bool:
    owner = folder.name.partition(".")[0]
    if not has_died(owner, unlocked=True):  # so that no other machine's lock is even tried
        return False
    is_held = is_locked(folder / LOCK)
    return has_died(owner) if is_held is None else not is_held


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
