"""Make the page cache warm or cold for one folder, and keep it cold. Linux only."""

import contextlib
import os
import time
from pathlib import Path

ALLOWANCE = 64_000_000  # page cache that a cold run may hold


def _files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def size(folder):
    return sum(path.stat().st_size for path in _files(folder))


def fill(folder):
    buffer = bytearray(1 << 20)
    for path in _files(folder):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def evict(folder):
    for path in _files(folder):
        with path.open("rb") as file:
            os.fdatasync(file)  # dirty pages would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Unavailable(Exception):
    """This process may not make a memory control group."""


class Confinement:
    """A new control group inside the current one, with `ALLOWANCE` left for the page cache."""

    def __init__(self, private):
        parent, limit = _own_group()
        self._folder = parent / f"leanfeed-bench-{os.getpid()}"
        self._limit, self._private = self._folder / limit, -1
        try:
            self._folder.mkdir()
            self.make_room(private)
        except OSError as error:
            with contextlib.suppress(OSError):
                self._folder.rmdir()
            raise Unavailable(
                f"can't limit memory in a new group under {parent}: {error}"
            ) from None

    def make_room(self, private):
        """Raise the limit, if this much private memory would eat into the allowance."""
        if private > self._private:
            self._limit.write_text(str(private + ALLOWANCE))
            self._private = private

    def enter(self):
        (self._folder / "cgroup.procs").write_text(str(os.getpid()))

    def remove(self):
        for _ in range(500):
            with contextlib.suppress(OSError):  # it is busy while workers are still exiting
                return self._folder.rmdir()
            time.sleep(0.01)
        return self._folder.rmdir()


def _own_group():
    """This process's memory group, and the name of a limit's file in its version of cgroups."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = dict(line.split(":", 2)[1:] for line in lines)
    if "memory" in groups:
        return Path(f"/sys/fs/cgroup/memory{groups['memory']}"), "memory.limit_in_bytes"
    return Path(f"/sys/fs/cgroup{groups['']}"), "memory.max"
