"""A short, costly look at what is growing. It runs only when the watcher has seen a leak."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import tracemalloc
from collections import Counter
from typing import Any

from . import frames, heap

_DEPTH = 12
_MOST_OVERHEAD = 16_000_000
_PROBE = os.path.dirname(__file__)


class Trace:
    """Traces allocations for about `seconds`, with a census at the start, middle and end."""

    def __init__(self, seconds: float, stacks: frames.Stacks) -> None:
        self._seconds = seconds
        self._types = heap.count_types()
        self._censuses = [heap.census(stacks)]
        self._began = time.monotonic()
        self._ours = not tracemalloc.is_tracing()
        if self._ours:
            _start_tracemalloc()
        self._readings = [self._reading()]

    def advance(self, stacks: frames.Stacks, finish: bool) -> dict[str, object] | None:
        """Take a reading. Returns the result once there is one."""
        self._readings.append(self._reading())
        share = (time.monotonic() - self._began) / self._seconds
        full = self._readings[-1][2] - self._readings[0][2] > _MOST_OVERHEAD
        finish = finish or full or share >= 1
        if finish or (share >= 0.4 and len(self._censuses) == 1):
            self._censuses.append(heap.census(stacks))
        if not finish:
            return None
        seconds = time.monotonic() - self._began
        snapshot = tracemalloc.take_snapshot() if tracemalloc.is_tracing() else None
        self.close()
        lines = _allocating_lines(snapshot) if snapshot else []
        del snapshot  # or its tuples would be counted
        types = (heap.count_types() - self._types).most_common(5)
        return {
            "seconds": seconds,
            "readings": self._readings,
            "holders": _growing(self._censuses),
            "lines": lines,
            "types": [{"type": name, "count": count} for name, count in types if count >= 10],
        }

    def close(self) -> None:
        """Switch tracing off, unless the job had it on."""
        if self._ours:
            self._ours = False
            _stop_tracemalloc()

    def _reading(self) -> tuple[float, int, int]:
        """The time, the bytes traced, and the bytes that tracing itself takes."""
        traced = tracemalloc.get_traced_memory()[0]
        return time.monotonic(), traced, tracemalloc.get_tracemalloc_memory()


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


def _allocating_lines(snapshot: tracemalloc.Snapshot) -> list[dict[str, object]]:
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
    lines = sorted(sizes, key=lambda line: (blocks[line] < 4, -sizes[line]))[:5]
    return [dict(frames.call(*line), bytes=sizes[line], blocks=blocks[line]) for line in lines]


# Before Python 3.12.9 and 3.13.2, tracemalloc.stop() crashes the process if another thread is just
# then reporting an allocation that it made without the GIL (zlib, lzma and pandas do that).
_STOP_CAN_CRASH = sys.version_info < (3, 12, 9) or (3, 13) <= sys.version_info < (3, 13, 2)


def _start_tracemalloc() -> None:
    """Trace objects and arrays. Where stopping can crash, leave the GIL-free allocator out."""
    if not _STOP_CAN_CRASH:
        tracemalloc.start(_DEPTH)
        return
    with contextlib.suppress(ImportError):
        import ctypes

        raw_domain = 0
        allocator = (ctypes.c_void_p * 5)()
        put_back = ctypes.pythonapi.PyMem_SetAllocator
        ctypes.pythonapi.PyMem_GetAllocator(raw_domain, allocator)
        tracemalloc.start(_DEPTH)
        put_back(raw_domain, allocator)


def _stop_tracemalloc() -> None:
    """Stop, at a moment when no thread is in pandas, whose hash tables report by themselves."""
    while _STOP_CAN_CRASH and any(
        "/pandas/core/" in frame.f_code.co_filename for frame in sys._current_frames().values()
    ):
        time.sleep(0.005)
    tracemalloc.stop()
