"""A quantity over time, in bounded memory."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import NamedTuple

_RESOLUTION = 60  # a bucket may be as wide as this fraction of its age
_START = attrgetter("start")
_END = attrgetter("end")


class Bucket(NamedTuple):
    """The least and the most that was read between two times."""

    start: float
    end: float
    low: int
    high: int


class Series:
    """Keeps recent readings one by one, and merges older ones: about a thousand for a week."""

    def __init__(self) -> None:
        self.buckets: list[Bucket] = []
        self._room = 256

    def add(self, time: float, value: int, high: int = 0) -> None:
        """Record a reading. `high` is a peak that was passed since the last one."""
        self.buckets.append(Bucket(time, time, value, max(value, high)))
        if len(self.buckets) > self._room:
            self._merge(time)
            self._room = len(self.buckets) + 128

    def between(self, start: float, end: float) -> list[Bucket]:
        """The buckets that touch a stretch of time, or else the last one before it."""
        first = bisect_left(self.buckets, start, key=_END)
        last = bisect_right(self.buckets, end, key=_START)
        return self.buckets[first:last] or self.buckets[max(last - 1, 0) : max(last, 1)]

    def lowest(self, start: float, end: float) -> int:
        """The least value in a stretch of time."""
        return min((bucket.low for bucket in self.between(start, end)), default=0)

    def highest(self, start: float, end: float) -> int:
        """The greatest value in a stretch of time."""
        return max((bucket.high for bucket in self.between(start, end)), default=0)

    def at(self, time: float) -> int:
        """The last value read by a time."""
        return self.lowest(time, time)

    def _merge(self, now: float) -> None:
        merged = self.buckets[:1]
        for bucket in self.buckets[1:]:
            last = merged[-1]
            if (bucket.end - last.start) * _RESOLUTION <= now - bucket.end:
                low, high = min(last.low, bucket.low), max(last.high, bucket.high)
                merged[-1] = Bucket(last.start, bucket.end, low, high)
            else:
                merged.append(bucket)
        self.buckets = merged
