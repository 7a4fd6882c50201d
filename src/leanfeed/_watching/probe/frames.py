"""Where the job's threads are."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Stacks = dict[int, list[FrameType]]  # by thread, innermost frame first

_PROBE = os.path.dirname(__file__) + os.sep
_LEANFEED = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_LIBRARY = re.compile(r"^<frozen |/(site|dist)-packages/|/lib(64)?/python\d")
_COMPILER = re.compile(r"/torch/_(inductor|dynamo)/(compile_fx|convert_frame)|/cpp_extension\.py")
_COMPILING = re.compile(r"(^|_)compil(e|ation)($|_)|^trace_function$|^trace_to_jaxpr")
_DEEPEST = 200

_opened: set[int] = set()


@functools.lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    """Whether a file is the user's own, and not part of Python or of an installed library."""
    return not (file.startswith(_LEANFEED) or _LIBRARY.search(file))


def activity(calls: list[tuple[str, str]]) -> str | None:
    """What explains growth or a pause in a stack of (file, function), innermost first."""
    own = next((index for index, (file, _) in enumerate(calls) if is_users(file)), len(calls))
    outer = {_activity_of(*call) for call in calls[own:]} - {"importing"}  # imports can train
    found = outer | {_activity_of(*call) for call in calls[:own]}
    return next((name for name in ("compiling", "importing", "loading") if name in found), None)


@functools.lru_cache(maxsize=4096)
def _activity_of(file: str, function: str) -> str | None:
    if function == "_find_and_load":
        return "importing"
    if function == "__next__" and file.endswith("torch/utils/data/dataloader.py"):
        return "loading"
    if _COMPILER.search(file) or (_COMPILING.search(function) and "/re/" not in file):
        return "compiling"
    return None


def current() -> Stacks:
    """The job's stacks, the main thread's first, without the probe's own frames."""
    main = threading.main_thread().ident
    # No variable here may hold this very frame. That cycle would keep all the others alive until
    # the next collection, and with them whatever the job's functions had in hand.
    stacks = {thread: _stack(top) for thread, top in sys._current_frames().items()}
    return {t: stacks[t] for t in sorted(stacks, key=lambda t: t != main) if stacks[t]}


def _stack(frame: FrameType | None) -> list[FrameType]:
    stack: list[FrameType] = []
    while frame is not None and len(stack) < _DEEPEST:
        if frame.f_code.co_filename.startswith(_PROBE) and frame.f_code.co_name != "hooked":
            stack.clear()
        else:
            stack.append(frame)
        frame = frame.f_back
    return stack


def position(stacks: Stacks) -> dict[str, object]:
    """A summary of the stacks that is cheap enough for every report."""
    main = next(iter(stacks.values()), [])
    own = next((frame for frame in main if is_users(frame.f_code.co_filename)), None)
    return {
        "place": hash(tuple((id(f.f_code), f.f_lasti) for s in stacks.values() for f in s)),
        "line": own and f"{own.f_code.co_filename}:{own.f_lineno}",
        "doing": activity([(frame.f_code.co_filename, frame.f_code.co_name) for frame in main]),
    }


def describe(stacks: Stacks) -> list[dict[str, object]]:
    """Every thread's stack, outermost call first."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    return [
        {
            "thread": names.get(thread, str(thread)),
            "frames": [
                call(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
                for frame in reversed(stack)
            ],
        }
        for thread, stack in stacks.items()
    ]


def call(file: str, line: int | None, function: str = "") -> dict[str, object]:
    """One line of a stack, with its source text."""
    source = linecache.getline(file, line or 0).strip()[:200]
    return {"file": file, "line": line, "function": function, "source": source}


def variables(frame: FrameType) -> dict[str, Any]:
    """A copy of a running frame's variables."""
    _opened.add(id(frame))
    return dict(frame.f_locals)


def refresh_variables(stacks: Stacks) -> None:
    """Before Python 3.13, a frame keeps alive what was last read from it, until it's read again."""
    if _opened:
        still_running = [f for stack in stacks.values() for f in stack if id(f) in _opened]
        _opened.clear()
        for frame in still_running:
            variables(frame)


def digest_variables(stacks: Stacks) -> int:
    """A number that changes when the user's loops go round.

    Floats are left out, since a loop that only waits reads the clock. So are daemon threads, which
    beat on when the job hangs.
    """
    daemons = {thread.ident for thread in threading.enumerate() if thread.daemon}
    own = [
        frame
        for thread, stack in stacks.items()
        for frame in stack
        if thread not in daemons and is_users(frame.f_code.co_filename)
    ]
    return hash(tuple(_identity(value) for frame in own for value in variables(frame).values()))


def _identity(value: Any) -> int:
    kind = type(value)
    if kind in (list, dict, set):
        return len(value)
    return hash(value) if kind in (int, str) else 0 if kind is float else id(value)
