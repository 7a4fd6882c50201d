"""Exceptions, the warning, and the few helpers that word them."""

import errno
import importlib
import os
import sys
import warnings
from collections.abc import Iterable
from numbers import Integral
from types import FrameType
from typing import Any


class Error(Exception):
    """Base of every error that leanfeed raises on purpose."""

    __module__ = "leanfeed"


class InputError(Error, ValueError):
    """A source, an option or a saved state can't be used as it is."""

    __module__ = "leanfeed"


class BudgetError(Error, MemoryError):
    """The work doesn't fit in `memory`. `needed` is a budget that will do, in bytes."""

    __module__ = "leanfeed"

    def __init__(self, message: str, needed: int | None = None) -> None:
        super().__init__(message)
        self.needed = needed


class StoreError(Error, OSError):
    """A store is missing, damaged, too new, or can't be written."""

    __module__ = "leanfeed"


class WorkerError(Error, RuntimeError):
    """A worker raised, died or stalled. `peak_memory` is its last reading, in bytes."""

    __module__ = "leanfeed"

    def __init__(
        self,
        message: str,
        rank: int | None = None,
        traceback: str | None = None,
        peak_memory: int | None = None,
    ) -> None:
        super().__init__(message)
        self.rank = rank
        self.traceback = traceback
        self.peak_memory = peak_memory


class DataWarning(UserWarning):
    """Something was dropped, rounded or guessed, and the work went on."""

    __module__ = "leanfeed"


def is_out_of_room(error: BaseException) -> bool:
    """Whether a write failed for a full disk, a quota or a limit on a file's size."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def warn(message: str) -> None:
    """Issue a `DataWarning` that points at the user's own line."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, DataWarning, stacklevel=level)


def printable(text: object) -> str:
    """Spell out control characters, so that users' text can't steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def quote(text: object, limit: int = 80) -> str:
    """Users' text for a message: printable, in quotes, and cut to `limit` characters."""
    whole = str(text)
    return f'"{printable(whole[:limit])}{"..." if len(whole) > limit else ""}"'


def did_you_mean(name: object, choices: Iterable[str]) -> str | None:
    """A sentence that offers the choice nearest to `name`, if one is near."""
    import difflib

    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f"Did you mean {quote(by_lower_case[nearest[0]])}?" if nearest else None


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, or else lists the first few."""
    choices = list(dict.fromkeys(choices))
    if offer := did_you_mean(name, choices):
        return offer
    shown = [quote(choice) for choice in choices[:12]]
    more = len(choices) - len(shown)
    return f"Choose from {', '.join(shown)}{f' and {more:,} more' if more else ''}."


def too_new(what: str, version: object, known: int) -> str:
    """The refusal of something that a later release wrote."""
    return (
        f"{what} has format version {printable(version)}, but this leanfeed reads up to version "
        f"{known}.\nUpgrade leanfeed to use it."
    )


def whole_number(name: str, value: object, least: int = 0) -> int:
    """Check that the option `name` is an integer of at least `least`, and return it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. "
            f'Install it with: pip install "leanfeed[{extra}]"',
            name=error.name,
        ) from None
