"""What runs in a slot: it starts one worker, and ends it and its children when the driver goes.

The worker is a fresh process because Spark and Dask reuse theirs, and neither can interrupt a task
that hangs. Its memory is then its own, and no framework or process group is left behind.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from leanfeed._errors import WorkerError
from leanfeed._system import cores
from leanfeed._system.gpus import showing, visible_gpus
from leanfeed._workers.channel import Channel, readable
from leanfeed._workers.worker import main

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    f"from {main.__module__} import main; main(int(sys.argv.pop()))"
)


@dataclass(frozen=True)
class Slot:
    """What a keeper tells the driver about where it landed."""

    index: int
    host: str
    address: str
    cores: int
    machine_cores: int
    gpus: list[str]


def keep(
    driver: tuple[str, int],
    secret: bytes,
    index: int,
    slot_cores: int | None = None,
    gpus: list[str] | None = None,
) -> None:
    """Hold slot `index` for the driver. An engine passes what it knows of the slot's share."""
    try:
        control = Channel.dial(driver, secret)
        line = Channel.dial(driver, secret)
    except OSError as error:
        raise WorkerError(
            f"{socket.gethostname()} can't reach the driver at {driver[0]}, port {driver[1]}: "
            f"{error}. Set LEANFEED_DRIVER_HOST on the driver to an address of its own "
            "that the workers can reach."
        ) from error
    with control.socket, line.socket, contextlib.suppress(EOFError, ConnectionError):
        address = control.socket.getsockname()[0]
        share = slot_cores or cores()
        gpus = gpus or visible_gpus()
        control.send(Slot(index, socket.gethostname(), address, share, cores(), gpus))
        line.send(index)
        environment, gpu = control.receive()  # never comes to a slot that is only being held
        with _worker_process(line, (showing(gpu) if gpu else {}) | environment) as process:
            while process.poll() is None and not readable([control], 0.02):
                pass
        control.send(process.returncode)


@contextlib.contextmanager
def _worker_process(
    line: Channel, environment: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    # The shell leads a new process group, and kills that group once its input closes. So the
    # worker and its children go even if this process is killed, whatever they are stuck in.
    guard = ["/bin/sh", "-c", "trap '' HUP; read _; kill -9 0"]
    with subprocess.Popen(guard, stdin=subprocess.PIPE, process_group=0) as leader:
        descriptor = line.socket.fileno()
        process = subprocess.Popen(
            [sys.executable, "-c", _START, str(descriptor), json.dumps(sys.path, default=str)],
            stdin=subprocess.DEVNULL,
            env=os.environ | environment,
            pass_fds=[descriptor],
            process_group=leader.pid,
        )
        line.close()
        try:
            yield process
        finally:
            os.killpg(leader.pid, signal.SIGKILL)
            process.wait()
