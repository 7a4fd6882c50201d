"""Each column's count, range, mean and deviation, gathered as its rows are written."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from leanfeed._columns.packing.output import Statistics
from leanfeed._columns.packing.remarks import Remark, RemarkKind, listed
from leanfeed._columns.settings import Options
from leanfeed._errors import quote
from leanfeed._schema import Array, DType
from leanfeed._statistics import Figures, Moments

_MARKER = re.compile(r"-9+8?|9{2,}[89]|-[1-9]00+|-32768|-2147483648")
_INFINITE = RemarkKind("There are infinite values in {about}.")
_CHANGED = RemarkKind("{about}.")
_SUSPECT = RemarkKind("The value {about}.")


class ColumnFigures:
    """The statistics of some columns of numbers, and what is odd about their values."""

    def __init__(self, names: Sequence[str], dtype: DType) -> None:
        self._names = names
        self._moments = Moments(len(names))
        self._dtype = np.float32 if dtype in (np.float32, np.float16) else np.float64

    def add(self, rows: Array) -> None:
        self._moments.add(np.asarray(rows, self._dtype).reshape(len(rows), len(self._names)))

    def statistics(self) -> Statistics:
        return {name: self._moments.of(n).to_json() for n, name in enumerate(self._names)}

    def is_binary(self, column: int) -> bool:
        """Whether a column has no value but 0 and 1."""
        extremes = self._moments.extremes(column)
        is_bounded = not self._moments.of(column).infinite
        return is_bounded and all(it in (0, 1) for it in extremes if np.isfinite(it))

    def remarks(self) -> Iterator[Remark]:
        suspects: dict[int, list[str]] = {}
        infinite = []
        for column, name in enumerate(self._names):
            low, next_low, high, next_high = self._moments.extremes(column)
            if self._moments.of(column).infinite:
                infinite.append(name)
            elif low <= high and (marker := _likely_marker(low, next_low, high, next_high)):
                suspects.setdefault(marker, []).append(name)
        if infinite:
            yield Remark(_INFINITE, about=listed(infinite))
        for marker, names in suspects.items():
            entry = f"[{marker}]" if len(names) > 1 else f"{{{quote(names[0])}: [{marker}]}}"
            about = (
                f"{marker} lies far from all others in {listed(names)}, and was packed as a "
                f"number. If it marks a missing value, pass missing={entry}"
            )
            yield Remark(_SUSPECT, about=about)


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


def merged(first: Mapping[str, Options], second: Mapping[str, Options]) -> Statistics:
    """The statistics of two runs of rows, taken together."""
    return {
        name: Figures(**first[name]).merge(Figures(**it)).to_json() if name in first else it
        for name, it in second.items()
    }


def changed_remark(changed: Mapping[str, float], dtype: str) -> Remark:
    """What to say of columns with a value that their float type couldn't hold."""

    def exact_type(value: float) -> str:
        return "int64" if abs(value) <= 2**63 else "text" if abs(value) < 1e20 else "float64"

    name, value = next(iter(changed.items()))
    some = list(changed.items())[:8]
    entries = ", ".join(f'{quote(name)}: "{exact_type(value)}"' for name, value in some)
    others = f" and of {len(changed) - 1:,} other columns" if len(changed) > 1 else ""
    shown = f"{value:.0f}" if abs(value) < 2**53 else f"about {value:.6g}"
    more = ", ..." if len(changed) > len(some) else ""
    about = (
        f"{dtype} changes large numbers of column {quote(name)}{others}, such as {shown}. "
        f"To keep them exact, pass types={{{entries}{more}}}"
    )
    return Remark(_CHANGED, name, about=about)
