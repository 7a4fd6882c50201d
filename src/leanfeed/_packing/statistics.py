"""Each column's count, range, mean and deviation, gathered as its rows are written."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from leanfeed._errors import quote
from leanfeed._kernels.statistics import add_rows
from leanfeed._packing.output import Statistics
from leanfeed._schema import Array

_MARKER = re.compile(r"-9+8?|9{2,}[89]|-[1-9]00+|-32768|-2147483648")
_MOST_NAMED = 8


class Moments:
    """Rows are added one by one, in order, so the figures can't depend on batch sizes."""

    def __init__(self, names: Sequence[str], dtype: np.dtype[Any]) -> None:
        self._names, self._rows = names, 0
        self._dtype = np.dtype(np.float32 if dtype in (np.float32, np.float16) else np.float64)
        self._sums = np.zeros((4, len(names)))
        self._extremes = np.full((4, len(names)), np.inf, self._dtype)
        self._extremes[2:] = -np.inf
        self._unseen = np.arange(len(names))

    def add(self, rows: Array) -> None:
        values = np.ascontiguousarray(rows, self._dtype).reshape(len(rows), len(self._names))
        if len(self._unseen) and len(values):
            # Measured from a column's first value, the squares lose nothing to a large mean.
            finite = np.isfinite(values[:, self._unseen])
            found = finite.any(axis=0)
            slots = self._unseen[found]
            self._sums[0, slots] = values[finite.argmax(axis=0)[found], slots]
            self._unseen = self._unseen[~found]
        add_rows(values, self._sums, self._extremes)
        self._rows += len(values)

    def statistics(self) -> Statistics:
        columns = zip(self._names, self._sums.T.tolist(), self._extremes.T.tolist(), strict=True)
        found: Statistics = {}
        for name, (origin, count, total, squares), (low, _, high, _) in columns:
            found[name] = {"count": int(count), "missing": self._rows - int(count)}
            if count and math.isfinite(low) and math.isfinite(high) and math.isfinite(squares):
                deviation = math.sqrt(max(squares / count - (total / count) ** 2, 0))
                found[name] |= {"min": low, "max": high, "mean": origin + total / count}
                found[name]["std"] = deviation
        return found

    def reports(self) -> Iterator[str]:
        suspects: dict[int, list[str]] = {}
        infinite = []
        for name, count, extremes in zip(
            self._names, self._sums[1], self._extremes.T.tolist(), strict=True
        ):
            if count and (math.isinf(extremes[0]) or math.isinf(extremes[2])):
                infinite.append(name)
            elif count and (marker := _likely_marker(*extremes)) is not None:
                suspects.setdefault(marker, []).append(name)
        if infinite:
            yield f"There are infinite values in {listed(infinite)}."
        for marker, names in suspects.items():
            entry = f"[{marker}]" if len(names) > 1 else f"{{{quote(names[0])}: [{marker}]}}"
            yield (
                f"The value {marker} lies far from all others in {listed(names)}, and was packed "
                f"as a number. If it marks a missing value, pass missing={entry}."
            )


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
        share, step = second["count"] / both["count"], second["mean"] - first["mean"]
        within = (1 - share) * first["std"] ** 2 + share * second["std"] ** 2
        both |= {"min": min(first["min"], second["min"]), "max": max(first["max"], second["max"])}
        both["mean"] = first["mean"] + share * step
        both["std"] = math.sqrt(within + share * (1 - share) * step**2)
    return both


def listed(names: Sequence[str]) -> str:
    """Column names for a message."""
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(map(quote, names[:_MOST_NAMED]))}{more}"
