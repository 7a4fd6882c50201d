"""Where leanfeed keeps files of its own."""

import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from leanfeed._errors import StoreError, is_out_of_room, printable
from leanfeed._files.locks import has_locks
from leanfeed._files.mounts import abilities_of

_VARIABLE = "LEANFEED_CACHE"


def cache_folder(purpose: str) -> Path:
    """A folder in the user's cache, which `LEANFEED_CACHE` can move."""
    if chosen := os.environ.get(_VARIABLE):
        return _made(Path(chosen, purpose).absolute())
    with suppress(OSError, RuntimeError):  # a container's user may have no home, or can't write it
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = _made(Path(home, "leanfeed", purpose).absolute())
        if os.access(folder, os.W_OK):
            return folder
    return _made(_temporary() / purpose)


def work_folder(purpose: str, *, locks: bool = False) -> Path:
    """A `cache_folder`, or a temporary one if that is a mounted bucket or lacks needed `locks`."""
    folder = cache_folder(purpose)
    return folder if _serves(folder, locks) else _made(_temporary() / purpose)


def unusable(folder: Path, error: OSError) -> StoreError:
    return StoreError(
        f"leanfeed can't keep its files in {printable(folder)}: "
        f"{printable(error.strerror or error)}.\nSet {_VARIABLE} to a folder that you can write to."
    )


@cache
def _serves(folder: Path, locks: bool) -> bool:
    try:
        return all(abilities_of(folder)) and (not locks or has_locks(folder))
    except OSError as error:
        if is_out_of_room(error):  # whoever writes there says so better
            return True
        raise unusable(folder, error) from error


def _temporary() -> Path:
    """This user's own folder among the system's temporary files."""
    folder = Path(f"/tmp/leanfeed-{os.getuid()}")
    try:
        folder = Path(tempfile.gettempdir(), folder.name)
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
            raise PermissionError("it belongs to another user")
    except OSError as error:
        raise unusable(folder, error) from error
    return folder


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unusable(folder, error) from error
    return folder
