"""A short look at what is growing. It runs only when the watcher has seen a leak."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import tracemalloc
from collections import Counter
from functools import partial
from operator import methodcaller
from typing import Any

from . import frames, heap, keepers

_DEPTH = 12
_MOST_OVERHEAD = 16_000_000
_SLOWDOWN = 20  # of a call that does little but make objects; 35 has been seen
_PROBE = os.path.dirname(__file__)
_RAW, _MEMORY, _OBJECTS = range(3)  # Python's allocators


class Trace:
    """Takes a census at the start, middle and end of about `seconds`, and traces allocations.

    Tracing objects can all but stop a job, so it ends once the job has computed for `allowance`
    seconds. It can't be ended during a native call that holds the GIL. So if the job makes such
    calls of `longest_call` seconds, and one could use up the allowance, only arrays are traced.
    """

    def __init__(
        self, seconds: float, allowance: float, longest_call: float, stacks: frames.Stacks
    ) -> None:
        self._seconds = seconds
        self._allowance = allowance
        self._needs = _SLOWDOWN * longest_call
        self._types = heap.count_types()
        self._censuses = [heap.census(stacks)]
        self._began = time.monotonic()
        self._lines: list[dict[str, Any]] | None = None
        self._spent = 0.0
        self._computed = time.process_time()
        self._ours = not tracemalloc.is_tracing()
        self._has_objects = not self._ours or self._needs <= allowance
        self._is_costly = self.is_slowing = self._ours and self._has_objects
        if self._ours:
            _start_tracemalloc(self._has_objects)
        self._readings = [self._reading()]
        self._traced_readings = 1

    def advance(self, stacks: frames.Stacks, finish: bool) -> dict[str, object] | None:
        """Take a reading. Returns the result once there is one."""
        self._readings.append(self._reading())
        share = (time.monotonic() - self._began) / self._seconds
        finish = finish or share >= 1
        if self._lines is None:
            self._traced_readings += 1
            full = self._readings[-1][2] - self._readings[0][2] > _MOST_OVERHEAD
            if self._has_used_its_allowance() or full or finish:
                snapshot = tracemalloc.take_snapshot() if tracemalloc.is_tracing() else None
                self.close()
                self._lines = _allocating_lines(snapshot) if snapshot else []
                del snapshot  # or its tuples would be counted
        if finish or (share >= 0.4 and len(self._censuses) == 1):
            self._censuses.append(heap.census(stacks))
        if not finish:
            return None
        seconds = time.monotonic() - self._began
        types = (heap.count_types() - self._types).most_common(5)
        holders = _growing(self._censuses)
        lines = self._lines or []
        for holder in holders:
            holder["lines"] = keepers.lines_adding_to(holder["name"], stacks, lines)
        return {
            "seconds": seconds,
            "readings": self._readings,
            "traced_readings": self._traced_readings,
            "needs": None if self._has_objects else self._needs,
            "holders": holders,
            "lines": lines[:5],
            "types": [{"type": name, "count": count} for name, count in types if count >= 10],
        }

    def close(self) -> None:
        """Switch tracing off, unless the job had it on."""
        self.is_slowing = False
        if self._ours:
            self._ours = False
            _stop_tracemalloc()

    def _has_used_its_allowance(self) -> bool:
        waited = self._readings[-1][0] - self._readings[-2][0]
        before, self._computed = self._computed, time.process_time()
        busy = min(self._computed - before, waited)
        self._spent += busy
        self.is_slowing = self._is_costly and busy > waited / 4
        return self._is_costly and self._spent >= self._allowance

    def _reading(self) -> tuple[float, int, int, int]:
        """The time, the bytes traced, those that tracing itself takes, and the small objects."""
        traced = tracemalloc.get_traced_memory()[0]
        overhead = tracemalloc.get_tracemalloc_memory()
        return time.monotonic(), traced, overhead, sys.getallocatedblocks()


def _growing(censuses: list[dict[str, heap.Weight]]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for name, last in censuses[-1].items():
        first = censuses[0].get(name, last)
        lengths = [census.get(name, last).length for census in censuses]
        huge_graph = last.item == "graph node" and last.length >= heap.LARGEST_GRAPH
        if huge_graph or lengths == sorted(set(lengths)):
            new = (last.length - first.length) / last.length
            sizes = {"bytes": int(last.bytes * new), "tensor_bytes": int(last.tensor_bytes * new)}
            found.append(dict(last._asdict(), name=name, added=last.length - first.length, **sizes))
    found.sort(key=lambda holder: -(holder["bytes"] + holder["tensor_bytes"]))
    return found[:3] + [holder for holder in found[3:] if holder["has_graph"]][:2]


def _allocating_lines(snapshot: tracemalloc.Snapshot) -> list[dict[str, Any]]:
    """Where the blocks that are still alive came from, as the user's innermost line."""
    sizes: Counter[tuple[str, int]] = Counter()
    blocks: Counter[tuple[str, int]] = Counter()
    for group in snapshot.statistics("traceback"):
        calls = [(frame.filename, frame.lineno) for frame in reversed(group.traceback)]
        if calls and not calls[0][0].startswith(_PROBE) and not calls[-1][0].startswith(_PROBE):
            line = next((call for call in calls if frames.is_users(call[0])), calls[0])
            sizes[line] += group.size
            blocks[line] += group.count
    # A line with a block or two has made the current batch, and has not piled anything up.
    lines = sorted(sizes, key=lambda line: (blocks[line] < 4, -sizes[line]))[:50]
    return [dict(frames.call(*line), bytes=sizes[line], blocks=blocks[line]) for line in lines]


# Before Python 3.12.9 and 3.13.2, tracemalloc.stop() crashes the process if another thread is just
# then reporting an allocation that it made without the GIL (zlib, lzma and pandas do that).
_STOP_CAN_CRASH = sys.version_info < (3, 12, 9) or (3, 13) <= sys.version_info < (3, 13, 2)


def _start_tracemalloc(objects: bool = True) -> None:
    """Trace arrays, and `objects`. Where stopping can crash, leave the GIL-free allocator out."""
    left_out = [_RAW] * _STOP_CAN_CRASH if objects else [_RAW, _MEMORY, _OBJECTS]
    if not left_out:
        tracemalloc.start(_DEPTH)
        return
    with contextlib.suppress(ImportError):
        import ctypes

        allocators = [(ctypes.c_void_p * 5)() for _ in left_out]
        put_back = ctypes.pythonapi.PyMem_SetAllocator
        for domain, allocator in zip(left_out, allocators):  # noqa: B905
            ctypes.pythonapi.PyMem_GetAllocator(domain, allocator)
        # In one native call, so that the job can't begin a long one while objects are traced.
        steps = [partial(put_back, *it) for it in zip(left_out, allocators)]  # noqa: B905
        list(map(methodcaller("__call__"), [partial(tracemalloc.start, _DEPTH), *steps]))


def _stop_tracemalloc() -> None:
    """Stop, at a moment when no thread is in pandas, whose hash tables report by themselves."""
    while _STOP_CAN_CRASH and any(
        "/pandas/core/" in frame.f_code.co_filename for frame in sys._current_frames().values()
    ):
        time.sleep(0.005)
    tracemalloc.stop()
