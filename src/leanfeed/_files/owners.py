"""Names for processes, by which others can tell whether the owner of some files has died."""

import os
import socket
from contextlib import suppress

from xxhash import xxh3_64_hexdigest

from leanfeed._system.kernel import LINUX, read


def own_name() -> str:
    """This process's machine, number and time of birth. It has no dots."""
    return "-".join([*_whereabouts(), str(os.getpid()), _birth(os.getpid()) or ""])


def has_died(name: str, *, unlocked: bool = False) -> bool:
    """Whether a process is known to be dead. One on another machine never is.

    `unlocked` says that a lock which it would hold is free. That settles it for a process in
    another container of this machine, or from before a restart.
    """
    if name.count("-") != 4:
        return False
    host, kernel, namespace, pid, birth = name.split("-")
    own_host, own_kernel, own_namespace = _whereabouts()
    if (kernel, namespace) == (own_kernel, own_namespace) and pid.isdecimal() and birth:
        return _has_ended(int(pid), birth)
    return unlocked and (kernel == own_kernel or host == own_host)


def host_name() -> str:
    return _short(socket.gethostname().encode(errors="replace"))


def _whereabouts() -> tuple[str, str, str]:
    """The host, the running kernel, and the processes whose numbers can be looked up from here."""
    boot = read("/proc/sys/kernel/random/boot_id")
    namespace = b""
    with suppress(OSError):
        namespace = os.readlink(b"/proc/self/ns/pid")
    return host_name(), _short(boot) if boot else host_name(), _short(namespace)


def _has_ended(pid: int, birth: str) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except (PermissionError, OverflowError):
        return False  # another user's, whom /proc may hide
    return _birth(pid) not in (birth, None)


def _birth(pid: int) -> str | None:
    """What tells a process from a later one with its number. It is empty for a zombie."""
    if LINUX:
        fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        return None if len(fields) < 20 else "" if fields[0] == b"Z" else fields[19].decode()
    import psutil

    try:
        process = psutil.Process(pid)
        return "" if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time():.0f}"
    except psutil.Error:
        return None


def _short(text: bytes) -> str:
    return xxh3_64_hexdigest(text)[:10]
