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
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leanfeed._kernels.numbers import parse_floats, parse_integers
from leanfeed._schema.cells import Cells
from leanfeed._schema.fields import Array, DType
from leanfeed._schema.markers import NUMBER_MARKERS as NUMBER_MARKERS
from leanfeed._schema.markers import WORD_MARKERS as WORD_MARKERS
from leanfeed._schema.zones import UNIVERSAL, offset_name

GAP = np.iinfo(np.int64).min  # a missing whole number or time
MICROSECONDS = np.dtype("datetime64[us]")
NANOSECONDS = np.dtype("datetime64[ns]")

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
    r" ?(z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?)?",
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


class Moment(NamedTuple):
    nanoseconds: int  # since 1970, in UTC if it has a zone
    zone: str | None

    @property
    def is_far(self) -> bool:
        """Whether it lies beyond the years that 64 bits of nanoseconds reach."""
        return not GAP < self.nanoseconds <= ~GAP


def nanoseconds(text: str, day_first: bool | None) -> int | None:
    found = moment(text, day_first)
    return None if found is None else found.nanoseconds


def moment(text: str, day_first: bool | None) -> Moment | None:
    """A date or time, if `text` is one. 01/02/2024 is read only if `day_first` says how."""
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
    hour, minute, second, fraction, half, universal, sign, hours, minutes = rest[3:]
    seconds = _seconds(int(hour or 0), int(minute or 0), int(second or 0), half)
    if len(year) not in (2, 4) or len(day) > 2 or seconds is None or int(hours or 0) > 23:
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) > 68 else 2000
    try:
        days = date(century + int(year), month or 0, int(day)).toordinal() - _EPOCH
    except ValueError:
        return None
    offset = (int(hours or 0) * 60 + int(minutes or 0)) * (-1 if sign == "-" else 1)
    seconds += days * 86400 - offset * 60
    zone = offset_name(offset) if sign or universal else None
    return Moment(seconds * 10**9 + int((fraction or "").ljust(9, "0")), zone)


def _seconds(hour: int, minute: int, second: int, half: str | None) -> int | None:
    if hour > (12 if half else 23) or minute > 59 or second > 59:
        return None
    if half:
        hour = hour % 12 + (12 if half == "pm" else 0)
    return (hour * 60 + minute) * 60 + second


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


@dataclass(frozen=True)
class Times:
    """A column of times, with what each row was like before it took their unit."""

    values: Array
    zones: Array  # places in `names`, and -1 where the time is missing
    names: list[str | None]  # of zones, led by None
    cut: Array  # whether it had finer digits
    too_far: Array  # whether the unit doesn't reach it

    def __getitem__(self, rows: Array) -> "Times":
        zones = self.zones[rows]
        return Times(self.values[rows], zones, self.names, self.cut[rows], self.too_far[rows])

    @property
    def is_bare(self) -> Array:
        """Which times name no zone."""
        return np.asarray(self.zones == 0)

    @property
    def zones_named(self) -> set[str | None]:
        return {name for place, name in enumerate(self.names) if name and place in self.zones}


def read_times(
    cells: Cells, day_first: bool | None, dtype: DType, markers: Collection[str]
) -> tuple[Times, NDArray[np.bool_]]:
    """A column in microseconds or nanoseconds, and a mask of its unreadable cells."""
    ticks = np.full(len(cells), GAP)
    left = np.zeros(len(cells), np.bool_)
    zones = np.full(len(cells), -1, np.int16)
    if dtype == NANOSECONDS:
        left = cells.lengths > 0
    else:
        parse_integers(cells.text, cells.starts, cells.ends, True, ticks, left.view(np.uint8))
        plain = (ticks != GAP) & ~left
        zones[plain] = cells.text[cells.ends[plain] - 1] == ord("Z")
    names = {None: 0, UNIVERSAL: 1}
    cut, too_far, bad = np.zeros((3, len(cells)), np.bool_)

    def read(text: str) -> tuple[int, int, bool, bool, bool]:
        is_marker = _is_marker(text, markers)
        found = None if is_marker else moment(text, day_first)
        if found is None:
            return GAP, -1, False, False, not is_marker
        zone = names.setdefault(found.zone, len(names))
        if dtype != NANOSECONDS:
            return found.nanoseconds // 1000, zone, found.nanoseconds % 1000 > 0, False, False
        return GAP if found.is_far else found.nanoseconds, zone, False, found.is_far, False

    if left.any():
        strings, codes = cells[left].distinct()
        readings = np.array([read(text) for text in strings], np.int64)[codes]
        ticks[left], zones[left], cut[left], too_far[left], bad[left] = readings.T
    return Times(ticks.view(dtype), zones, list(names), cut, too_far), bad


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
