"""Dates and times, as datetime64 with NaT for missing. Those that have a zone are in UTC."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._columns.base import ColumnType, Recoder, unlike
from leanfeed._columns.packing.conversion import Conversion
from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.packing.output import AnyOutput, Output
from leanfeed._columns.packing.plans import AnyTarget, Target, Terms
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._errors import quote
from leanfeed._schema import Array, Column, DType, Field
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import GAP, MICROSECONDS, NANOSECONDS, Times, read_times
from leanfeed._schema.zones import UNIVERSAL, from_local, zone_of
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray

_BARE = RemarkKind(
    "Column {column} has times with a zone and without. The {count} without were taken to be in "
    "{about}.",
    adds_up=True,
)
_ZONED = RemarkKind(
    "Column {column} has times with a zone and without. The {count} with one were converted to "
    "UTC, and the others were left as they are.",
    adds_up=True,
)
_CUT = RemarkKind("{count} times of column {column} were cut to fit {about}.", adds_up=True)


@dataclass(frozen=True, kw_only=True)
class Time(ColumnType):
    """A time that names no zone is read in the column's, if that has one."""

    name = "time"
    kind = "time"
    is_time = True

    dtype: DType = MICROSECONDS
    ambiguous: str = ""  # a date that may be day first or month first, until that is settled

    def writer(self, targets: Sequence[Target[Time]], terms: Terms, room: Room) -> AnyOutput:
        return _Moments(targets, terms, room)

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        dtype = np.promote_types(
            self.dtype, MICROSECONDS
        )  # noon stays noon beside a column of days
        return _read(rows, replace(target, type=replace(self, dtype=dtype))).values

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        super().unite(other, name)
        if (self.zone is None) != (other.zone is None):
            zone = self.zone or other.zone
            raise unlike(name, f"has times in {zone} in one dataset, but without a zone in another")
        return self if self.zone == other.zone else replace(self, zone=UNIVERSAL), None

    def cells_to_arrow(self, values: Array) -> ArrowArray:
        import pyarrow as pa

        times = super().cells_to_arrow(values)
        return times.view(pa.timestamp(times.type.unit, self.zone))


def _read(rows: Conversion, target: AnyTarget) -> Times:
    """A column in the unit and zone of its type, unless its values show that those won't do."""
    column = target.type
    values = rows.column(target)
    if values is None:
        values = np.full(rows.batch.rows, GAP).view(column.dtype)
    if isinstance(values, Cells):
        times = _spelled(rows, target, values)
    elif isinstance(values, np.ndarray) and values.dtype.kind == "M":
        times = _typed(values, column.dtype)
    else:
        raise rows.mismatch(target, values)
    if rows.terms.can_restart:
        _reconsider(rows, target, times)
    rows.fault(times.too_far, target, f"a time that fits {column.dtype}", _too_far(rows))
    if column.zone and (bare := times.is_bare).any():
        moments = times.values.copy()
        moments[bare] = from_local(moments[bare], column.zone)
        return replace(times, values=moments)
    return times


def _spelled(rows: Conversion, target: AnyTarget, cells: Cells) -> Times:
    column = target.type
    unit = NANOSECONDS if column.dtype == NANOSECONDS else MICROSECONDS
    times, bad = read_times(cells, column.day_first, unit, column.all_markers)
    if unit != column.dtype:  # of a saved view
        cast = _typed(times.values, column.dtype)
        times = replace(times, values=cast.values, cut=times.cut | cast.cut, too_far=cast.too_far)
    if bad.any() and (bad := rows.without_gap_signs(bad, target)).any():
        if target.loose and not target.told:
            row = int(bad.argmax())
            word = quote(cells[row : row + 1].strings()[0])
            finding = Finding("category", remark=f"mixes times with words such as {word}")
            raise rows.surprise(row, target, finding, f"found {word}")
        remedy = "If that marks a missing value, pass missing=[{}]. Or check day_first=, "
        remedy += f'or pass types={{{quote(target.name)}: "text"}}.'
        rows.fault(bad, target, "a date or time", remedy)
    return times


def _typed(values: Array, dtype: DType) -> Times:
    times = values.astype(dtype, copy=False).view(dtype)
    is_present = values == values
    changed = never = np.zeros(len(values), np.bool_)
    if values.dtype != dtype:
        changed = (times.astype(values.dtype) != values) & is_present
    is_coarser = np.can_cast(dtype, values.dtype)
    zone = zone_of(values)
    zones = np.full(len(values), -1, np.int8)
    zones[is_present] = 1 if zone else 0
    cut, too_far = (changed, never) if is_coarser else (never, changed)
    return Times(times, zones, [None, zone], cut, too_far)


def _reconsider(rows: Conversion, target: AnyTarget, times: Times) -> None:
    """Start again for a finer unit, a wider one, or the first time that has a zone."""
    column = target.type
    now = Finding("time", column.dtype, day_first=column.day_first, zone=column.zone)
    now = replace(now, is_wide=target.is_wide)
    if column.dtype == NANOSECONDS and times.too_far.any():
        finding = replace(now, dtype=MICROSECONDS, is_wide=True)
        raise rows.surprise(int(times.too_far.argmax()), target, finding, "a time is far off")
    if times.cut.any() and not target.is_wide:
        finding = replace(now, dtype=NANOSECONDS)
        raise rows.surprise(int(times.cut.argmax()), target, finding, "a time has nanoseconds")
    if column.zone is None and (zoned := times.zones > 0).any():
        row = int(zoned.argmax())
        finding = replace(now, zone=times.names[times.zones[row]])
        raise rows.surprise(row, target, finding, "a time has a zone")


def _too_far(rows: Conversion) -> str:
    remedy = "Nanoseconds reach only from 1677 to 2262."
    if rows.terms.like:
        return f"{remedy} Pack all rows anew, in one call."
    return f"{remedy} Pack from a file, which can be read again in microseconds."


class _Moments(Output[Time, Times]):
    def start(self) -> None:
        self.field = Field(self.storable_dtype)
        self._zones: set[str | None] = set()
        self._bare = 0
        self._cut = 0

    def convert(self, rows: Conversion) -> Times:
        return _read(rows, self.target)

    def commit(self, values: Times) -> Array:
        self.count(values.values == values.values)
        self._zones |= values.zones_named
        self._bare += int(np.count_nonzero(values.is_bare))
        self._cut += int(np.count_nonzero(values.cut))
        return values.values

    @property
    def _zone(self) -> str | None:
        """A store to be like keeps its own. Several zones, or offsets, have UTC in common."""
        planned = self.type.zone
        if self.terms.like or not self._zones or (self._bare and planned is None):
            return planned
        return next(iter(self._zones)) if len(self._zones) == 1 else UNIVERSAL

    def columns(self) -> list[Column]:
        return [self.column(replace(self.type, zone=self._zone))]

    def remarks(self) -> Iterator[Remark]:
        name = self.target.name
        yield Remark(_CUT, name, self._cut, about=str(self.field.dtype))
        if self.type.zone:
            yield Remark(_BARE, name, self._bare, about=self.type.zone)
        elif self._zone is None:
            yield Remark(_ZONED, name, self.present - self._bare)
