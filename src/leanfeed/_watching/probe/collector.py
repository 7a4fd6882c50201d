"""The time that this process spends in garbage collection."""

from __future__ import annotations

import gc
import time
from collections import deque
from functools import partial
from itertools import accumulate

_starts: deque[tuple[int, int]] = deque([(-1, 0)], maxlen=1)
_stops: deque[tuple[int, int]] = deque([(-1, 0)], maxlen=1)
_seconds = 0.0


def _adds_the_clock_to(total: deque[tuple[int, int]]) -> property:
    sums = enumerate(accumulate(iter(time.perf_counter_ns, None)))
    return property(partial(next, map(total.append, sums)))


class _Clock:
    start = _adds_the_clock_to(_starts)
    stop = _adds_the_clock_to(_stops)


# The collector calls this with "start" or "stop". It is made of built-ins alone, because a Ctrl-C
# that lands in a callback written in Python is swallowed.
_CALLBACK = partial(getattr, _Clock())


def time_collections() -> None:
    """Start the clock."""
    if _CALLBACK not in gc.callbacks:
        gc.callbacks.append(_CALLBACK)


def stop_timing_collections() -> None:
    """Stop the clock."""
    if _CALLBACK in gc.callbacks:
        gc.callbacks.remove(_CALLBACK)


def collector_seconds() -> float:
    """Seconds in the collections that have ended since the clock started."""
    global _seconds
    started, start_sum = _starts[0]
    stopped, stop_sum = _stops[0]
    if started == stopped:
        _seconds = (stop_sum - start_sum) / 1e9
    return _seconds
