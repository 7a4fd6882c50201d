"""Telling steady growth from a warm-up, a sawtooth and noise."""

from itertools import pairwise
from typing import NamedTuple

from leanfeed._system import MB
from leanfeed._watching.series import Series

LEAST_GROWTH = 16 * MB
_SHORTEST = 2.0
_LONG = 600.0  # growth over this many seconds counts, however long the job has run
_PARTS = 5


class Growth(NamedTuple):
    """Steady growth between two times."""

    start: float
    end: float
    per_second: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def bytes(self) -> int:
        return round(self.per_second * self.seconds)


def find_growth(series: Series, since: float, now: float) -> Growth | None:
    """The longest stretch up to `now` in which the floor of the series rose steadily."""
    run = span = now - since
    while span >= max(_SHORTEST, min(run / 4, _LONG / 2)):
        start = now - span
        part = span / _PARTS
        floors = [series.lowest(start + i * part, start + (i + 1) * part) for i in range(_PARTS)]
        rise = floors[-1] - floors[0]
        if _is_steady(floors):
            # A tooth of a sawtooth rises steadily too, but only to where it has been before.
            record = floors[-1] - series.highest(since, start) >= rise / 2
            if record or span >= min(0.65 * run, _LONG):
                # The first part may still hold the end of a warm-up.
                return Growth(start, now, (floors[-1] - floors[1]) / (span - 2 * part))
        span *= 0.82
    return None


def still_grows(series: Series, growth: Growth, now: float, share: float = 0.25) -> bool:
    """Whether the latest readings keep up a share of the pace."""
    width = max(0.3, growth.seconds / 10)
    rise = series.lowest(now - width, now) - series.lowest(now - 3 * width, now - 2 * width)
    return rise >= share * growth.per_second * 2 * width


def _is_steady(floors: list[int]) -> bool:
    rises = [later - earlier for earlier, later in pairwise(floors)]
    mean = sum(rises) / len(rises)
    large = sum(rises) >= max(LEAST_GROWTH, 0.02 * floors[0])
    keeps_pace = rises[-1] >= 0.5 * mean and sum(rises[-2:]) >= 0.65 * sum(rises[:2])
    return large and keeps_pace and min(rises) >= 0.3 * mean
