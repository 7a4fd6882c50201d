"""What the file system under a folder can do. Mounted buckets can do little."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from leanfeed._errors import is_out_of_room
from leanfeed._system.kernel import read

SCRATCH = ".leanfeed-scratch-"

_SHARED = re.compile(rb"nfs|lustre|gpfs|beegfs|ceph|cifs|smb|afs|panfs|wekafs|fuse\.(?!.*overlay)")


class Abilities(NamedTuple):
    writes_anywhere: bool  # in a file, and not only from its start to its end
    renames: bool


def scratch_in(folder: Path, prefix: str = "") -> Path:
    return folder / f"{prefix}{SCRATCH}{os.urandom(8).hex()}"


def clear_scratch(folder: Path, prefix: str = "") -> None:
    for name in os.listdir(folder):
        if name.startswith(prefix + SCRATCH):
            _discard(folder / name)


def abilities_of(folder: Path, prefix: str = "") -> Abilities:
    """Found by trying. Raises `OSError` if no file can be made there at all."""

    def write_again(trial: Path, _: Path) -> None:
        with trial.open("r+b") as file:
            for at in (1, 0):
                file.seek(at)
                file.write(b"1")
                file.flush()

    make = partial(Path.write_bytes, data=b"0")
    return Abilities(*(_works(folder, prefix, make, it) for it in (write_again, Path.replace)))


def renames_folders(folder: Path, prefix: str) -> bool:
    return _works(folder, prefix, Path.mkdir, Path.rename)


def is_shared(folder: Path) -> bool:
    """Whether other machines may have a folder mounted too."""
    path = os.fsencode(os.path.realpath(folder)) + b"/"
    kind, longest = b"", 0
    for mount in map(bytes.split, read("/proc/self/mounts").splitlines()):
        point = mount[1].replace(rb"\040", b" ").rstrip(b"/") + b"/"
        if path.startswith(point) and len(point) >= longest:
            kind, longest = mount[2], len(point)
    return _SHARED.match(kind) is not None


def _works(
    folder: Path, prefix: str, make: Callable[[Path], object], use: Callable[[Path, Path], object]
) -> bool:
    for _ in range(3):
        trial, other = scratch_in(folder, prefix), scratch_in(folder, prefix)
        is_made = False
        try:
            make(trial)
            is_made = True
            use(trial, other)
            return True
        except OSError as error:  # each kind of mount has its own error for this
            if not is_made or is_out_of_room(error):
                raise
            if not isinstance(error, FileNotFoundError):  # then a writer took it for a leftover
                return False
        finally:
            _discard(trial)
            _discard(other)
    return False


def _discard(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink()
