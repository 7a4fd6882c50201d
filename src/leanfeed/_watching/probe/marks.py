"""Steps and phases: from the user's marks, from Keras, and from leanfeed's own activities."""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from . import collector, hooks
from .activities import Activities
from .keras_passes import KerasPasses

if TYPE_CHECKING:
    from .frames import Stacks


class _Marks:
    steps = 0
    phase = ""
    epoch: int | None = None
    site: tuple[CodeType, int] | None = None


_marks = _Marks()
_keras = KerasPasses()
_activities = Activities()


def step(phase: str, epoch: int | None, caller: FrameType) -> None:
    """Count one step of the user's own loop."""
    _marks.steps += 1
    _marks.phase = phase
    _marks.epoch = epoch
    _marks.site = (caller.f_code, caller.f_lasti)


def attach() -> None:
    """Start listening, to whatever has been imported so far."""
    collector.time_collections()
    _keras.attach()
    _activities.attach()


def detach() -> None:
    """Leave the process as it was found."""
    collector.stop_timing_collections()
    hooks.remove_all()
    forget()


def forget() -> None:
    """Count from nothing again."""
    _marks.__dict__.clear()
    _keras.forget()
    _activities.forget()


def progress(stacks: Stacks) -> dict[str, Any]:
    """How far the job has come. While `in_pass`, a step is due, and nothing else is progress."""
    attach()
    sources = [_marked(stacks), _keras.progress(stacks), _activities.progress()]
    under_way = [source for source in sources if source.get("phase")]
    # A loader's worker pauses in mid-pass whenever its queue is full.
    worker = any(f.f_code.co_name == "_worker_loop" for stack in stacks.values() for f in stack)
    merged = {key: value for source in reversed(sources) for key, value in source.items()}
    return dict(
        merged,
        steps=next((source["steps"] for source in sources if source["steps"]), 0),
        ticks=sum(source["steps"] + source.get("other_ticks", 0) for source in sources),
        epoch=next((s["epoch"] for s in sources if s.get("epoch") is not None), None),
        phase=str(under_way[0]["phase"])[:100] if under_way else None,
        is_loader_worker=worker,
        in_pass=not worker and any(source.get("in_pass") for source in under_way),
    )


def _marked(stacks: Stacks) -> dict[str, Any]:
    if _marks.site is None:
        return {"steps": 0}
    code = _marks.site[0]
    loop = _enclosing_loop(*_marks.site)
    in_loop = any(f.f_code is code and f.f_lasti in loop for s in stacks.values() for f in s)
    left = bool(loop) and not in_loop
    phase = None if left else _marks.phase
    return {"steps": _marks.steps, "epoch": _marks.epoch, "phase": phase, "in_pass": in_loop}


@functools.lru_cache(maxsize=64)
def _enclosing_loop(code: CodeType, offset: int) -> range:
    """The offsets of the innermost loop around an instruction: a loop is a jump backwards."""
    jumps = [
        (instruction.argval, instruction.offset)
        for instruction in dis.get_instructions(code)
        if "JUMP" in instruction.opname and instruction.argval <= offset <= instruction.offset
    ]
    start, end = max(jumps, default=(0, -3))
    return range(start, end + 3)
