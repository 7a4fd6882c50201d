"""Run by test_trust.py: stops a pack at seeded points, each in a fork, and checks what is left."""

import errno
import itertools
import os
import random
import resource
import shutil
import signal
import sys
import threading
from pathlib import Path

import leanfeed as lf
from leanfeed._store import open_store, writer

folder, mode, fault, points = Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4])
home, writer.PART_BYTES = folder / "home", 4000
store, sources = home / "store", {"old": range(300), "new": range(300, 1000)}
for name, rows in sources.items():
    lines = (f"{row},k{row % 7},{'ab'[row % 2]}\n" for row in rows)
    (folder / f"{name}.csv").write_text("n,kind,label\n" + "".join(lines))
before = None if mode == "create" else list(sources["old"])
after = [*(before if mode == "append" else []), *sources["new"]]
WRITING = {"write", "flush", "fsync", "mkdir", "replace", "rename"}
TOUCHING = WRITING | {"open", "close", "unlink", "rmdir", "flock", "seek"}


def pack():
    options = {} if mode == "create" else {mode: True}
    return lf.pack(folder / "new.csv", store, label="label", **options)


def reset():
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    if before:
        shutil.copytree(folder / "original", store)


def rows_in_store():
    if not store.exists():
        return None
    assert not list(open_store(store).damage())
    return lf.open(store).read()["x"].ravel().tolist()


def files():
    return sorted(path.relative_to(home) for path in home.rglob("*"))


def watch_calls(names, action):
    counter = itertools.count()

    def profile(frame, event, function):
        if event == "c_call" and function.__name__ in names:
            action(next(counter))

    threading.setprofile(profile), sys.setprofile(profile)
    return counter


def stopped_pack(point):
    def stop(call):
        if call == point and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if call == point:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if fault == "size limit":  # the kernel itself refuses the writes
        resource.setrlimit(resource.RLIMIT_FSIZE, (point, point))
    else:
        watch_calls(TOUCHING if fault == "kill" else WRITING, stop)
    try:
        pack()
    except lf.StoreError as error:
        return 10 if "Free some space" in str(error) else 11
    return 0


lf.pack(folder / "old.csv", folder / "original", label="label")
reset(), pack(), reset()
calls = watch_calls(TOUCHING if fault == "kill" else WRITING, id)
pack()
threading.setprofile(None), sys.setprofile(None)
clean, outcomes = files(), set()
reach = 4000 if fault == "size limit" else next(calls)
for point in random.Random(0).sample(range(reach), min(points, reach)):
    reset()
    if (child := os.fork()) == 0:
        code = 12
        try:
            code = stopped_pack(point)
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL if fault == "kill" else 10), (point, code)
    left = rows_in_store()
    assert left in (before, after), point
    outcomes.add((code != 0, left == after))
    pack()
    assert rows_in_store() == after and files() == clean, (point, set(files()) ^ set(clean))
assert (True, False) in outcomes
print(min(points, reach))
