"""Numbers, booleans and times as people spell them.

The kernels read the plain cells of a column. The general path, here, reads each distinct cell
that they leave, and is the definition of what a cell means.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leanfeed._kernels.numbers import parse_floats, parse_integers
from leanfeed._schema.cells import Cells
from leanfeed._schema.markers import NUMBER_MARKERS as NUMBER_MARKERS
from leanfeed._schema.markers import WORD_MARKERS as WORD_MARKERS

GAP = np.iinfo(np.int64).min  # a missing whole number or time

_SPACES = " \u00a0\u202f\u2009"
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {
    name[:size]: number
    for number, name in enumerate(_MONTHS.split(), start=1)
    for size in (3, 4, len(name))
}
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})"  # all digits
    r"|(\d{1,4})(?:st|nd|rd|th|\.)?[-/ ]?([a-z]{3,9})\.?,?[-/ ]?(\d{1,4})"  # 31 Jan 2024
    r"|([a-z]{3,9})\.?[-/ ](\d{1,2})(?:st|nd|rd|th)?,?[-/ ](\d{4}))"  # Jan 31, 2024
    r"(?:(?:t|,? +|:)(\d{1,2})[:.](\d\d)(?:[:.](\d\d)(?:[.,](\d{1,9}))?)? ?([ap]m)?"
    r" ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?)?",
    re.ASCII,
)
_EPOCH = date(1970, 1, 1).toordinal()


def has_leading_zero(text: str) -> bool:
    """Whether `text` is digits that would change if read as a number, as an id such as 007 does."""
    return len(text) > 1 and text[0] == "0" and text.isdigit()


@dataclass(frozen=True)
class Spelling:
    """How one source writes its values."""

    decimal: str = "."
    thousands: str = ""
    booleans: Mapping[str, int] = field(default_factory=lambda: {"true": 1, "false": 0})

    @classmethod
    def of(cls, decimal: str, thousands: str, booleans: Sequence[str]) -> "Spelling":
        """`booleans` are further words for true and false, or none."""
        words = dict(zip(map(str.lower, booleans), (1, 0), strict=False))
        return cls(decimal, thousands, {**cls().booleans, **words})

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        mark = f"[{_SPACES}]" if self.thousands == " " else re.escape(self.thousands)
        grouped = rf"[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}|" if mark else ""
        point = re.escape(self.decimal)
        return re.compile(
            rf"[-+]?(?:(?:(?:{grouped}\d+)(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d{{1,4}})?"
            r"|inf|infinity)",
            re.ASCII | re.IGNORECASE,
        )

    def plain(self, text: str) -> str | None:
        """A number as Python spells it, or None if `text` is none."""
        if not text.isascii():
            text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
        text = text.strip()
        if not self._pattern.fullmatch(text):
            return None
        if self.thousands:
            text = text.replace(self.thousands, "")
        return text.replace(self.decimal, ".")

    def number(self, text: str) -> float | None:
        plain = self.plain(text)
        return self.booleans.get(text.strip().lower()) if plain is None else float(plain)

    def whole(self, text: str) -> int | None:
        plain = self.plain(text)
        if plain is None:
            return self.booleans.get(text.strip().lower())
        number = Decimal(plain)
        return int(number) if GAP <= number <= ~GAP and number == int(number) else None


def nanoseconds(text: str, day_first: bool | None) -> int | None:
    """A date or time since 1970, in UTC if it names a zone; None if `text` is none.

    A date such as 01/02/2024 is read only if `day_first` says how.
    """
    found = _DATE.fullmatch(text.strip().lower()) if len(text) < 64 else None
    if not found:
        return None
    first, mark, middle, last, lead, name, tail, *rest = found.groups()
    if name and len(lead) == 4:
        year = lead
        month = _MONTH.get(name)
        day = tail
    elif name:
        year = tail
        month = _MONTH.get(name)
        day = lead
    elif rest[0]:
        year = rest[2]
        month = _MONTH.get(rest[0])
        day = rest[1]
    elif len(first) == 4:
        year = first
        month = int(middle)
        day = last
    elif day_first is None or (mark != "/" and len(last) == 2 and len(first + middle) < 4):
        return None  # 1.2.10 is a version
    else:
        year, month, day = (last, int(middle), first) if day_first else (last, int(first), middle)
    seconds = _seconds(*rest[3:6], *rest[7:])
    if len(year) not in (2, 4) or len(day) > 2 or seconds is None:
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) > 68 else 2000
    try:
        days = date(century + int(year), month or 0, int(day)).toordinal() - _EPOCH
    except ValueError:
        return None
    return (days * 86400 + seconds) * 10**9 + int((rest[6] or "").ljust(9, "0"))


def _seconds(*parts: str | None) -> int | None:
    half, sign = parts[3:5]
    hour, minute, second, zone_hours, zone_minutes = (int(p or 0) for p in parts[:3] + parts[5:])
    if hour > (12 if half else 23) or minute > 59 or second > 59 or zone_hours > 23:
        return None
    if half:
        hour = hour % 12 + (12 if half == "pm" else 0)
    zone = (zone_hours * 60 + zone_minutes) * (-1 if sign == "-" else 1)
    return (hour * 60 + minute - zone) * 60 + second


def read_floats(
    grid: Cells,
    columns: Sequence[int] | NDArray[Any],
    spelling: Spelling,
    markers: Collection[str],
    leading_zeros: bool = True,
) -> tuple[NDArray[np.float64], NDArray[np.bool_] | None]:
    """Columns of a grid as float64, NaN for missing, and a mask of unreadable cells if any are."""
    positions = np.asarray(columns, np.int64)
    values = np.empty((len(grid), len(positions)), np.float64)
    unknown = np.zeros(values.shape, np.bool_)
    point = ord(spelling.decimal)
    if not parse_floats(
        grid.text, grid.starts, grid.ends, positions, point, values, unknown.view(np.uint8)
    ):
        return values, None

    def read(text: str) -> float | None:
        return spelling.number(text) if leading_zeros or not has_leading_zero(text) else None

    rows, slots = np.divmod(np.flatnonzero(unknown), len(positions))
    left = grid[rows, positions[slots]]
    return values, _read_left(left, read, markers, np.nan, values, unknown)


def read_integers(
    cells: Cells, spelling: Spelling, markers: Collection[str]
) -> tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.bool_] | None]:
    """A column as int64, a mask of its gaps, and a mask of unreadable cells if any are."""
    values = np.empty(len(cells), np.int64)
    unknown = np.zeros(len(cells), np.bool_)
    gaps = cells.lengths == 0
    if not parse_integers(
        cells.text, cells.starts, cells.ends, False, values, unknown.view(np.uint8)
    ):
        return values, gaps, None
    left = cells[unknown]
    strings, codes = left.distinct()
    gaps[unknown] = np.array([_is_marker(string, markers) for string in strings])[codes]
    return values, gaps, _read_left(left, spelling.whole, markers, GAP, values, unknown)


def read_times(
    cells: Cells, day_first: bool | None, unit: str, markers: Collection[str]
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """A column as datetime64 in "us" or "ns", and a mask of unreadable cells if any are."""
    values = np.full(len(cells), GAP)
    unknown = np.zeros(len(cells), np.bool_)
    if unit == "us":
        parse_integers(cells.text, cells.starts, cells.ends, True, values, unknown.view(np.uint8))
    else:
        unknown = cells.lengths > 0

    def read(text: str) -> int | None:
        time = nanoseconds(text, day_first)
        if time is None:
            return None
        ticks, lost = divmod(time, 1000 if unit == "us" else 1)
        return ticks if GAP < ticks <= ~GAP and not lost else None

    bad = _read_left(cells[unknown], read, markers, GAP, values, unknown) if unknown.any() else None
    return values.view(f"datetime64[{unit}]"), bad


def _is_marker(text: str, markers: Collection[str]) -> bool:
    return not text.strip() or text.strip() in markers


def _read_left(
    left: Cells,
    read: Callable[[str], float | None],
    markers: Collection[str],
    gap: float,
    values: NDArray[Any],
    unknown: NDArray[np.bool_],
) -> NDArray[np.bool_] | None:
    """Fill in `values` where `unknown`, from those cells; `unknown` becomes the unreadable ones."""
    strings, codes = left.distinct()
    readings = [gap if _is_marker(string, markers) else read(string) for string in strings]
    places = np.flatnonzero(unknown)
    filled = np.array([gap if reading is None else reading for reading in readings], values.dtype)
    values.reshape(-1)[places] = filled[codes]
    if None not in readings:
        return None
    unknown.reshape(-1)[places] = np.array([reading is None for reading in readings])[codes]
    return unknown
