"""What the user asked of a watcher, checked before the job starts."""

import math
import os
from dataclasses import dataclass
from numbers import Real

from leanfeed._errors import InputError, quote

DEFAULT_STALL = 120.0

File = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Options:
    """Paths are absolute, since the job may change its folder."""

    report: str | None = None
    json: str | None = None
    stall: float = DEFAULT_STALL
    name: str | None = None


def check_options(report: File, json: File, stall: float, name: str | None = None) -> Options:
    """Refuse now what would otherwise lose the findings of a long run."""
    paths = _writable("report", report), _writable("json", json)
    if paths[0] is not None and paths[0] == paths[1]:
        raise InputError(f"report and json both name {quote(report)}. Give each its own file.")
    return Options(*paths, check_seconds("stall", stall), name and str(name))


def check_seconds(option: str, seconds: float) -> float:
    """Check that an option is a length of time."""
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < seconds <= math.inf:
        raise InputError(f"{option} must be a positive number of seconds, not {seconds!r}.")
    return float(seconds)


def _writable(option: str, file: File) -> str | None:
    if file is None:
        return None
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"{option} must be the path of a file to write, not {file!r}.")
    path = os.path.abspath(os.path.expanduser(file))
    folder = os.path.dirname(path)
    if os.path.isdir(path):
        raise InputError(f"{option}={quote(file)} is a folder. Name a file in it.")
    if not os.path.isdir(folder) or not os.access(
        path if os.path.exists(path) else folder, os.W_OK
    ):
        raise InputError(
            f"{option}={quote(file)} can't be written. Choose a folder that exists and is writable."
        )
    return path
