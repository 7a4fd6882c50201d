"""Each column's count, range, mean and deviation, gathered as its rows are written."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from leanfeed._errors import quote
from leanfeed._packing.writing.output import Statistics
from leanfeed._schema import Array
from leanfeed._statistics.tallies import Moments

_MARKER = re.compile(r"-9+8?|9{2,}[89]|-[1-9]00+|-32768|-2147483648")
_MOST_NAMED = 8


class ColumnFigures:
    """The statistics of some columns of numbers, and what is odd about their values."""

    def __init__(self, names: Sequence[str], dtype: np.dtype[Any]) -> None:
        self._names = names
        self._moments = Moments(len(names))
        self._dtype = np.float32 if dtype in (np.float32, np.float16) else np.float64

    def add(self, rows: Array) -> None:
        self._moments.add(np.asarray(rows, self._dtype).reshape(len(rows), len(self._names)))

    def statistics(self) -> Statistics:
        return {name: _finite(self._moments.of(n)) for n, name in enumerate(self._names)}

    def reports(self) -> Iterator[str]:
        suspects: dict[int, list[str]] = {}
        infinite = []
        for column, name in enumerate(self._names):
            low, next_low, high, next_high = self._moments.extremes(column)
            if low == -math.inf or high == math.inf:
                infinite.append(name)
            elif low <= high and (marker := _likely_marker(low, next_low, high, next_high)):
                suspects.setdefault(marker, []).append(name)
        if infinite:
            yield f"There are infinite values in {listed(infinite)}."
        for marker, names in suspects.items():
            entry = f"[{marker}]" if len(names) > 1 else f"{{{quote(names[0])}: [{marker}]}}"
            yield (
                f"The value {marker} lies far from all others in {listed(names)}, and was packed "
                f"as a number. If it marks a missing value, pass missing={entry}."
            )


def _finite(found: dict[str, float]) -> dict[str, float]:
    """Just the counts, if another figure is one that JSON can't hold."""
    if all(map(math.isfinite, found.values())):
        return found
    return {key: found[key] for key in ("count", "missing")}


def _likely_marker(low: float, next_low: float, high: float, next_high: float) -> int | None:
    """An extreme value that is spelled like a marker, and stands apart from the rest."""
    if not next_low <= next_high:  # there are fewer than three values
        return int(low) if low <= -99 and _is_spelled_so(low) and high >= 0 else None
    if low == -1 and next_low > 0 and high > 20:
        return -1
    if low < 0 and _is_spelled_so(low) and (next_low >= 0 or next_low - low > high - next_low):
        return int(low)
    if high > 0 and _is_spelled_so(high) and high - next_high > next_high - low:
        return int(high)
    return None


def _is_spelled_so(value: float) -> bool:
    return value.is_integer() and _MARKER.fullmatch(str(int(value))) is not None


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> Statistics:
    """The statistics of two runs of rows, taken together."""
    return {name: _merged(first[name], it) if name in first else it for name, it in second.items()}


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    both = {key: first[key] + second[key] for key in ("count", "missing")}
    if not first["count"] or not second["count"]:
        return (first if first["count"] else second) | both
    if "mean" in first and "mean" in second:
        share = second["count"] / both["count"]
        step = second["mean"] - first["mean"]
        within = (1 - share) * first["std"] ** 2 + share * second["std"] ** 2
        both |= {"min": min(first["min"], second["min"]), "max": max(first["max"], second["max"])}
        both["mean"] = first["mean"] + share * step
        both["std"] = math.sqrt(within + share * (1 - share) * step**2)
    return both


def listed(names: Sequence[str]) -> str:
    """Column names for a message."""
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(map(quote, names[:_MOST_NAMED]))}{more}"
