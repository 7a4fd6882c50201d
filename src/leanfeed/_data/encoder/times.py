"""The parts of a time, as numbers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leanfeed._schema import Array

_MONDAY = np.datetime64("1970-01-05")


def _since(times: Array, whole: str, unit: str) -> Array:
    """How many units each time lies after the start of its year, month, day or hour."""
    gone = times.astype(f"M8[{unit}]") - times.astype(f"M8[{whole}]")
    return np.asarray(gone).astype(np.int64)


def _phase(times: Array, period: str) -> Array:
    """How much of its year, week or day has gone."""
    if period == "year":
        years = times.astype("M8[Y]")
        start = years.astype("M8[D]")
        end = (years + np.timedelta64(1, "Y")).astype("M8[D]")
        return np.asarray((times - start) / (end - start))
    length = np.timedelta64(7 if period == "week" else 1, "D")
    return np.asarray((times - _MONDAY) % length / length)


def _wave(function: np.ufunc, period: str, times: Array) -> Array:
    return np.asarray(function(2 * np.pi * _phase(times, period)))


_CALENDAR: dict[str, Callable[[Array], Array]] = {
    "year": lambda times: times.astype("M8[Y]").astype(np.int64) + 1970,
    "month": lambda times: _since(times, "Y", "M") + 1,
    "day": lambda times: _since(times, "M", "D") + 1,
    "weekday": lambda times: (times.astype("M8[D]") - _MONDAY).astype(np.int64) % 7,
    "hour": lambda times: _since(times, "D", "h"),
    "minute": lambda times: _since(times, "h", "m"),
}
_CYCLES: dict[str, Callable[[Array], Array]] = {
    f"{period}_{function.__name__}": partial(_wave, function, period)
    for period in ("year", "week", "day")
    for function in (np.sin, np.cos)
}
PARTS = {"parts": _CALENDAR, "cyclic": _CYCLES}
PART_NAMES = _CALENDAR | _CYCLES


def part_of(times: Array, part: str) -> Array:
    """One part of each time as float32, with NaN where the time is missing."""
    missing = np.isnat(times)
    values = PART_NAMES[part](np.where(missing, np.zeros((), times.dtype), times))
    return np.where(missing, np.nan, values).astype(np.float32)
