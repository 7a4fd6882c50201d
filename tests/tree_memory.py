"""The memory of a script and all its workers, read from outside through /proc."""

import contextlib
import os
import re
import select
import textwrap
from pathlib import Path

import psutil
from support import start_python

_EXITING = 0x4


def added_by_stages(code, *arguments, setup=""):
    """Watch a script from outside. At each `stage()` it starts a new reading of its process tree.

    Returns the most that each stage added, with shared pages counted once.
    """
    setup += "\ndef stage():\n    print(flush=True)\n    input()\n"
    peaks = []
    with start_python(setup + textwrap.dedent(code), *arguments) as process:
        root = psutil.Process(process.pid)
        while process.stdout.readline():
            readings = [_held(root)]
            print(file=process.stdin, flush=True)
            while not select.select([process.stdout], [], [], 0.01)[0]:
                readings.append(_held(root))
            readings.append(_held(root))
            before, *later = readings
            peaks.append(max(it for it in later if it is not None) - before)
    assert process.returncode == 0
    return peaks


def _held(root):
    """Heap and shared memory, or None once the script has ended.

    Library files are left out, since other programs share them.
    """
    while True:
        family = _family(root)
        try:
            held = _held_at_once(family)
        except (OSError, KeyError):  # one of them is ending
            if root.status() == psutil.STATUS_ZOMBIE:
                return None
            if len(family) == 1 and not _ends(root):
                raise
            continue
        if family == _family(root):  # else the shares of inherited pages moved
            return held


def _ends(process):
    """Whether a process is on its way out. Its memory goes before it turns into a zombie."""
    flags = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[6]
    return bool(int(flags) & _EXITING)


def _held_at_once(family):
    """Reading takes time, and what one process frees meanwhile may turn up again in the next."""
    files = _shared_files(family)
    rollups = {process: _sizes(process, "smaps_rollup") for process in family}
    heap = sum(
        rollup["Pss_Anon"] - max(rollup["Anonymous"] - _sizes(process, "status")["RssAnon"], 0)
        for process, rollup in rollups.items()
    )
    return heap + sum(min(size, files.get(key, 0)) for key, size in _shared_files(family).items())


def _shared_files(family):
    """Pss would miss a file that nobody maps, and count twice one that changes hands."""
    sizes = {}
    for process in family:
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(link).startswith(("/memfd:", "/dev/shm/")):
                    file = link.stat()
                    sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
    return sizes


def _family(root):
    return [root, *root.children(recursive=True)]


def _sizes(process, name):
    text = Path(f"/proc/{process.pid}/{name}").read_text()
    return {key: int(size) * 1024 for key, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
