"""Stacks read from outside by py-spy, for a process that has no probe or holds the GIL."""

import json
import os
import shutil
import subprocess
import sysconfig
from typing import Any, NamedTuple

from leanfeed._watching.probe import frames


class Dump(NamedTuple):
    """Stacks in the probe's form, or else the `problem` that kept them from being read."""

    stacks: list[dict[str, Any]]
    digest: int = 0
    doing: str | None = None
    problem: str | None = None


def dump(pid: int) -> Dump:
    """Read a process's stacks without pausing it."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    program = shutil.which("py-spy", path=path)
    if program is None:
        return Dump([], problem='py-spy is needed for them: pip install "leanfeed[watch]"')
    options = ["--json", "--locals", "--nonblocking", "--full-filenames"]
    try:
        command = [program, "dump", *options, "--pid", str(pid)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
            return Dump([], problem=f"py-spy said: {reason}")
        threads = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return Dump([], problem=f"py-spy failed: {error}")
    threads.sort(key=lambda t: t["os_thread_id"] != pid and t["thread_name"] != "MainThread")
    threads = [thread for thread in threads if thread["frames"] and not _is_probe(thread)]
    main = threads[0]["frames"] if threads else []
    doing = frames.activity([(frame["filename"], frame["name"]) for frame in main])
    return Dump([_stack(thread) for thread in threads], _digest(main), doing)


def _is_probe(thread: dict[str, Any]) -> bool:
    return bool(thread["frames"][-1]["filename"].endswith("probe/reporter.py"))


def _stack(thread: dict[str, Any]) -> dict[str, Any]:
    calls = [frames.call(f["filename"], f["line"], f["name"]) for f in reversed(thread["frames"])]
    return {"thread": thread["thread_name"] or str(thread["os_thread_id"]), "frames": calls}


def _digest(stack: list[dict[str, Any]]) -> int:
    """Changes when the user's code moves on. The values themselves go no further than here."""
    own = [frame for frame in stack if frames.is_users(frame["filename"])]
    values = [str(variable["repr"]) for frame in own for variable in frame["locals"] or ()]
    counters = [value for value in values if "." not in value]
    return hash((*counters, *((frame["filename"], frame["line"]) for frame in own)))
