"""The watcher process of a `with watch()` block. It sends lines of JSON to the job."""

import contextlib
import json
import os
import shlex
import sys

import psutil

from leanfeed._watching.command import stop_on_signals
from leanfeed._watching.options import Options
from leanfeed._watching.watcher import Watcher, print_to_stderr


def main(pid: int, printer: str, options: Options) -> None:
    """`printer` is "watcher", "job" or "nobody". Once the job is dead, the watcher stands in."""

    def show(text: str) -> None:
        if printer == "job" and os.getppid() == pid:
            _send(text=text)
        elif printer != "nobody":
            print_to_stderr(text)

    asked_to_stop = stop_on_signals()
    command = shlex.join(psutil.Process(pid).cmdline())
    watcher = Watcher(command, options, show, lambda found: _send(finding=found))
    _send(address=watcher.channel.address)
    watcher.follow(pid, asked_to_stop.is_set)
    watcher.finish()
    _send(findings=watcher.findings.all())


def _send(**message: object) -> None:
    line = json.dumps(message).encode() + b"\n"
    with contextlib.suppress(OSError), open(1, "wb", closefd=False) as job:
        job.write(line)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], Options(**json.loads(sys.argv[3])))
